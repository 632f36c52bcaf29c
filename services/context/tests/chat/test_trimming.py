"""Stable trimming, on each API of PrepareChat and in AssembleContext."""

import json
from itertools import pairwise, product
from os.path import commonprefix

import pytest

from ibex_context import ContextError, ScoredMemory
from ibex_context.client.prompts import to_prompt_message
from ibex_context.rpc.mapping import read_message
from tests.support.blocks import words
from tests.support.conversations import MODELS, Call, Step, body_of
from tests.support.prompt_caches import PromptCache
from tests.support.provider_rules import APIS, TYPED_APIS, items_of, problems

ANTHROPIC = "anthropic_messages"
LIMIT = 6964  # gpt-4's


def work(count, size=200, first=0):
    return [
        Step(calls=[Call(f"c{n}", f"R{n}: {words(size)}")]) for n in range(first, first + count)
    ]


def plain(items):
    return [read_message(to_prompt_message(item, "m")) for item in items]


@pytest.fixture(
    params=[*product(["prepare"], APIS), *product(["assemble"], TYPED_APIS)], ids="-".join
)
def trimmed(request, prepare, assemble):
    """Gives the text that the model would see, and the action for each edited message."""
    rpc, api = request.param

    def run(task, steps, limit=LIMIT):
        body = body_of(api, task, steps, model="gpt-4")
        if rpc == "prepare":
            result = prepare(body, api, max_input_tokens=limit)
            assert problems(api, result.body | {"model": MODELS[api]}) == []
            text = json.dumps(result.body, ensure_ascii=False)
        else:
            messages = plain(items_of(api, body))
            result = assemble(
                recent_messages=messages, model="gpt-4", trimming="stable", max_context_tokens=limit
            )
            text = result.assembled_context
        assert result.tokens_used <= limit
        return text, [edit.action for edit in result.edits]

    return run


def test_a_long_reply_is_clipped_and_the_task_stays(trimmed):
    text, actions = trimmed("TASK", [Step(f"START {words(7000)} END", user="continue")])
    assert actions == ["clipped"]
    assert all(word in text for word in ("TASK", "START", "clipped", "END", "continue"))
    assert 1500 < text.count("word") < LIMIT / 4


def test_an_old_large_result_is_clipped_and_the_rest_stays(trimmed):
    chat = [Step(f"answer{n}.", user=f"question{n}.") for n in range(12)]
    text, actions = trimmed("TASK", [*chat, *work(1, 10_000), Step("Done.", user="And now?")])
    assert actions == ["clipped"]
    assert all(f"answer{n}." in text and f"question{n}." in text for n in range(12))


def test_a_huge_newest_result_is_clipped(trimmed):
    text, actions = trimmed("TASK", work(1, 48_000))
    assert (actions, "R0: word" in text) == (["clipped"], True)


def test_more_large_results_than_fit_are_all_clipped(trimmed):
    calls = [Call(f"c{n}", f"R{n}: {words(1500)} E{n}") for n in range(8)]
    text, actions = trimmed("TASK", [Step(calls=calls)])
    assert set(actions) == {"clipped"}
    assert all(f"R{n}: word" in text and f"word E{n}" in text for n in range(8))


def test_an_agent_whose_observations_are_user_messages_keeps_its_task(trimmed):
    text, actions = trimmed(
        "TASK", [Step(f"ls {n}", user=f"O{n}: {words(300)}") for n in range(60)]
    )
    assert set(actions) == {"dropped"}
    assert ("TASK" in text, "O0:" in text, "O59:" in text) == (True, False, True)
    assert text.count("left out") == 1


def test_results_are_cleared_before_any_step_is_dropped_and_the_newest_three_are_spared(trimmed):
    text, actions = trimmed("TASK", work(6, 1300))
    assert actions == ["cleared"] * 3
    assert [f"R{n}:" in text for n in range(6)] == [False] * 3 + [True] * 3


def test_words_beside_a_tool_result_are_kept(trimmed):
    stop = Step(calls=[Call("s", "ok")], user="STOP, never touch prod")
    text, actions = trimmed("TASK", [*work(5), stop, *work(400, 20, first=5)])
    assert ("dropped" in actions, "TASK" in text, "STOP, never touch prod" in text) == (True,) * 3


def test_a_conversation_that_fits_is_not_trimmed(trimmed):
    assert trimmed("TASK", work(1, 6000))[1] == []


def test_the_newest_user_message_is_never_clipped(trimmed):
    with pytest.raises(ContextError) as caught:
        trimmed("TASK", [Step("Yes?", user=words(7000))])
    assert caught.value.reason == "BUDGET_TOO_SMALL"
    needed = int(caught.value.details["tokens_needed"])
    assert trimmed("TASK", [Step("Yes?", user=words(7000))], needed)[1] == []


@pytest.mark.parametrize("policy", ["stable", "oldest_first"])
def test_a_server_tools_call_and_its_later_result_stay_together(assemble, prepare, policy):
    body = body_of(ANTHROPIC, "TASK", work(8, 40))
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"q": "x"}}
    body["messages"][3]["content"].insert(0, search)
    found = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
    body["messages"][5]["content"].insert(0, found)
    counts = set()
    for limit in range(250, 900, 5):
        string = assemble(
            recent_messages=plain(body["messages"]), trimming=policy, max_context_tokens=limit
        )
        counts.add(string.assembled_context.count("[s1]"))
        assert problems(ANTHROPIC, prepare(body, ANTHROPIC, max_input_tokens=limit).body) == []
    assert counts == {0, 2}


@pytest.mark.parametrize("api", APIS)
def test_most_tokens_come_from_the_cache_at_a_full_window(prepare, api):
    cache, steps, usages = PromptCache(api, MODELS[api]), work(100, 300), []
    for turn in range(1, 101):
        memories = [ScoredMemory(f"m{turn}", words(10 + turn * 37 % 200, f"fact{turn}"))]
        body = body_of(api, "TASK", steps[:turn], system="Be brief.", tools=3)
        result = prepare(
            body,
            api,
            memories=memories,
            memory_placement="end",
            nonce=None,
            max_input_tokens=15_000,
            cache_breakpoints=True,
        )
        usage = cache.send(result.body)
        usages += [usage] * bool(result.edits)
    assert len(usages) > 50
    assert sum(usage.read for usage in usages) > 0.75 * sum(usage.total for usage in usages)


def test_three_quarters_of_a_string_repeat_the_last_one_at_a_full_window(assemble):
    steps = [
        Step(f"Answer {n}. {words(60)}", user=f"Question {n}. {words(40)}") for n in range(170)
    ]
    strings = []
    for turn in range(70, 171):
        result = assemble(
            directive="Be brief.",
            recent_messages=plain(body_of("openai_chat", "TASK", steps[:turn])["messages"]),
            memories=[ScoredMemory(f"m{turn}", words(5 + turn % 30))],
            tool_schemas=['{"name": "search"}'],
            model="gpt-4",
            trimming="stable",
        )
        assert result.messages_dropped
        strings.append(result.assembled_context)
    shares = [len(commonprefix(pair)) / len(pair[1]) for pair in pairwise(strings)]
    assert sum(shares) / 100 >= 0.75
    assert sum(share < 0.75 for share in shares) <= 6  # the turns on which the cut moves


def test_the_memories_size_never_moves_the_cut(prepare):
    body = body_of("openai_chat", "TASK", work(60))
    cuts = [
        prepare(body, max_input_tokens=5000, memories=[ScoredMemory("m", words(size))]).edits
        for size in (1, 400, 4000)
    ]
    assert cuts[0] == cuts[1] == cuts[2] != []


def test_large_arguments_are_clipped_to_valid_json_with_their_keys(prepare):
    arguments = {"path": "a.py", "text": f"START {words(9000)} END", "mode": 420}
    body = body_of("openai_chat", "TASK", [Step(calls=[Call("c", "ok", arguments)])])
    [call] = prepare(body, max_input_tokens=2000).body["messages"][1]["tool_calls"]
    clipped = json.loads(call["function"]["arguments"])
    assert clipped | {"text": ""} == arguments | {"text": ""}
    assert (clipped["text"][:5], clipped["text"][-3:]) == ("START", "END")


def test_a_clipped_task_keeps_the_directive_that_was_put_in_it(prepare):
    directive = words(400, "rule")
    body = body_of("openai_chat", words(9000), [Step("Yes.", user="Go on.")])
    result = prepare(body, directive=directive, mode="user_prepend", max_input_tokens=1000)
    assert result.body["messages"][0]["content"].startswith(f"[DIRECTIVE]: {directive}\n\nword")


@pytest.mark.parametrize("field", [{"previous_response_id": "r1"}, {"conversation": {"id": "c"}}])
def test_history_at_the_provider_is_not_trimmed(prepare, field):
    body = body_of("openai_responses", "TASK", work(20), **field)
    result = prepare(body, "openai_responses", max_input_tokens=100)
    assert (result.changed, result.warnings) == (False, ["history_on_provider"])


def test_large_results_do_not_move_the_cut_on_every_turn(prepare):
    steps = work(40, 4500)
    bodies = (body_of("openai_chat", "TASK", steps[:turn]) for turn in range(5, 41))
    arrays = [prepare(body, max_input_tokens=8000).body["messages"] for body in bodies]
    assert sum(new[: len(old)] != old for old, new in pairwise(arrays)) <= 9


def test_many_small_parts_are_clipped_as_one_text(prepare, assemble):
    parts = [{"type": "text", "text": f"P{n} {words(9)}"} for n in range(2000)]
    body = body_of(ANTHROPIC, "TASK", [Step("a", user="Go on."), *work(1)])
    body["messages"][1]["content"] = body["messages"][-1]["content"][0]["content"] = parts
    prepared = json.dumps(prepare(body, ANTHROPIC, max_input_tokens=4000).body)
    fields = {"recent_messages": plain(body["messages"]), "max_context_tokens": 4000}
    for text in (prepared, assemble(**fields, trimming="stable").assembled_context):
        assert [text.count(f"P{n} ") for n in (0, 1000, 1999)] == [2, 0, 2]


def test_a_few_texts_among_many_parts_are_clipped_as_one_text(prepare):
    body = body_of(ANTHROPIC, "TASK", work(1))
    texts = [{"type": "text", "text": text} for text in [words(300)] * 8 + [""]]
    body["messages"][-1]["content"][0]["content"] = texts
    assert prepare(body, ANTHROPIC, max_input_tokens=250).tokens_used <= 250


def test_a_prefill_does_not_make_the_newest_result_old(prepare):
    body = body_of("openai_chat", "TASK", work(1, 400), system=words(1600))
    body["messages"].append({"role": "assistant", "content": "{"})
    assert [edit.action for edit in prepare(body, max_input_tokens=2000).edits] == ["clipped"]


def test_caching_stays_on_when_the_only_breakpoint_is_dropped(prepare):
    body = body_of(ANTHROPIC, "TASK", [Step(words(99), user="Go on.") for _ in range(30)])
    body["messages"][1]["content"][0]["cache_control"] = {"type": "ephemeral"}
    assert "cache_control" in str(
        prepare(body, ANTHROPIC, max_input_tokens=1000).body["messages"][-1]
    )
