"""Whole sessions against the stand-in provider, which checks thinking as Claude does."""

import json
from itertools import chain

import pytest

from ibex_context import ContextAssembler, ScoredMemory
from tests.support.blocks import MEMORIES, exchange, result, say, text, use, words
from tests.support.claude_state import BINDING_BETA, signature, thinking_kept
from tests.support.conversations import png, user
from tests.support.provider import Provider

API, MODEL = "anthropic_messages", "claude-opus-5-5"
PROFILE = "arn:aws:bedrock:us-east-1:1:application-inference-profile/a1"


def session(prepare, requests, steps, *, answer=lambda _: words(300), fields=(), **options):
    """For each call: whether we changed its history, and how many thoughts the model read."""
    provider, messages, calls, before = Provider(1_000_000, steps=1), [], [], []
    for number in range(requests * steps):
        request, step = divmod(number, steps)
        if step == 0:
            messages.append(say("user", f"Request {request}."))
        body = {"model": MODEL, "max_tokens": 1024, "messages": messages, **dict(fields)}
        given = {name: one(request) if callable(one) else one for name, one in options.items()}
        done = prepare(body, API, **{"directive": "Be brief.", "nonce": None} | given)
        sent = json.dumps(done.body | {"model": MODEL}).encode()
        status, _, reply = provider.answer("/v1/messages", done.headers, sent)
        assert status == 200, reply
        # The provider has had nothing to drop: we have removed every block that does not match.
        assert provider.thinking_kept[-1] == sent.count(b'"signature"')
        history = [signature({"messages": [one]}) for one in done.body["messages"]]
        calls.append((history[: len(before)] != before, provider.thinking_kept[-1]))
        before, thought = history, json.loads(reply)["content"][0]
        if step == steps - 1:
            messages.append(say("assistant", [thought, text("Done.")]))
        else:
            messages.append(say("assistant", [thought, use(f"c{number}")]))
            messages.append(say("user", [result(f"c{number}", answer(number))]))
    return calls


def assert_only_changes_cost_thinking(calls):
    """The model reads every thought since the last change."""
    since = 0
    for number, (changed, kept) in enumerate(calls[1:], 1):
        since = 0 if changed else since + 1
        assert kept == since, number


def changing(request):
    return [ScoredMemory("m", f"Memory {request}.")]


def test_memories_that_move_cost_only_the_earlier_turns_thinking(prepare):
    calls = session(prepare, 3, 4, memories=changing)
    assert [kept for _, kept in calls] == [0, 1, 2, 3] * 3


def test_memories_that_a_lost_journal_had_cost_only_the_earlier_turns_thinking():
    def prepare(body, api, **options):
        return ContextAssembler().prepare(body, api=api, **options | {"nonce": "N"})

    calls = session(prepare, 3, 3, memories=changing, user_id="ana")
    assert [kept for _, kept in calls] == [0, 1, 2] * 3


def new_each_turn(request):
    return [ScoredMemory(f"m{request}", f"Memory {request}.")] * (request % 3 != 1)


@pytest.mark.parametrize("directive", ["", "Be brief."])
@pytest.mark.parametrize("thinking", ["adaptive", "between_tools"])
def test_with_an_owner_every_earlier_thought_is_read_through_ten_turns(
    prepare, directive, thinking
):
    options = {"user_id": "ana", "directive": directive, "memories": new_each_turn}
    calls = session(prepare, 10, 3, fields={"thinking": {"type": thinking}}, **options)
    assert calls == [(False, number) for number in range(30)]


@pytest.mark.parametrize("thinking", ["adaptive", "between_tools"])
@pytest.mark.parametrize(
    "options",
    [
        {"directive": lambda request: "D" * (request == 0)},
        {"directive": lambda request: "D" * (request > 0)},
        {"directive": "", "memories": lambda request: MEMORIES * (request == 0)},
    ],
    ids=["directive goes", "directive comes", "memories of no owner go"],
)
def test_a_change_of_ours_costs_only_the_thinking_before_it(prepare, options, thinking):
    calls = session(prepare, 3, 2, fields={"thinking": {"type": thinking}}, **options)
    assert [kept for _, kept in calls] == [0, 1, 0, 1, 2, 3]


@pytest.mark.parametrize("memories", [(), changing], ids=["no memories", "changing memories"])
@pytest.mark.parametrize("limit", [5000, 12_000])
def test_each_cut_costs_the_thinking_before_it_once(prepare, memories, limit):
    calls = session(prepare, 4, 30, memories=memories, max_input_tokens=limit)
    assert_only_changes_cost_thinking(calls)
    assert 6 < sum(changed for changed, _ in calls) < 40


def test_a_result_that_is_clipped_as_it_arrives_costs_none(prepare):
    calls = session(
        prepare, 1, 6, answer=lambda step: words(9000 if step == 2 else 9), max_input_tokens=8000
    )
    assert [kept for _, kept in calls] == list(range(6))


def test_thinking_outlasts_a_step_that_needed_last_resorts(prepare):
    options = {"max_input_tokens": 4000, "fields": {"system": words(1500)}}
    calls = session(prepare, 1, 8, answer=lambda step: words(1200 if step == 2 else 9), **options)
    assert calls[-1][1] >= 3


def test_each_batch_of_images_that_goes_costs_the_thinking_before_it_once(prepare):
    images = user(API, "A", image=png(8, 8))["content"][1:] * 50
    calls = session(prepare, 1, 20, answer=lambda _: images)
    assert_only_changes_cost_thinking(calls)
    assert sum(changed for changed, _ in calls) == 2


@pytest.mark.parametrize("thinking", [{}, {"thinking": {"type": "adaptive"}}])
@pytest.mark.parametrize("model", ["smart", "claude-best", PROFILE])
def test_a_name_that_hides_the_model_is_no_different(prepare, model, thinking):
    calls = session(prepare, 3, 4, memories=changing, fields={"model": model, **thinking})
    assert [kept for _, kept in calls] == [0, 1, 2, 3] * 3


THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
HI = say("user", "Hi")
IN_A_LOOP = [HI, say("assistant", [THOUGHT, use("c")]), say("user", [result("c", "4")])]


def test_thinking_from_before_we_were_there_is_valid_under_an_alias(prepare):
    done = prepare({"model": "smart", "messages": IN_A_LOOP}, API, memories=MEMORIES)
    assert thinking_kept(done.body | {"model": MODEL}, done.headers["anthropic-beta"]) == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [HI]},
        {"messages": [HI, say("assistant", [THOUGHT, text("A")]), HI]},
        {"messages": IN_A_LOOP, "thinking": {"type": "enabled", "budget_tokens": 2000}},
    ],
    ids=["no thinking", "thinking turned off", "a budget"],
)
@pytest.mark.parametrize("model", ["smart", "claude-best"])
def test_an_alias_of_an_older_claude_gets_no_setting_that_it_would_refuse(prepare, model, fields):
    done = prepare({"model": model, **fields}, API, directive="D")
    assert (done.body.get("thinking"), done.headers) == (fields.get("thinking"), {})


@pytest.mark.parametrize("model", ["kimi-k2-thinking", "claude-sonnet-4-6"])
def test_a_model_that_does_not_bind_keeps_all_of_its_thinking(prepare, model):
    body = {"model": model, "messages": [HI, say("assistant", [THOUGHT, text("A")]), HI]}
    done = prepare(body, API, memories=MEMORIES)
    assert (done.body["messages"][1], done.headers) == (body["messages"][1], {})


def test_a_paused_turn_and_its_resumption_get_the_same_settings(prepare):
    paused, resumed = (
        prepare({"model": MODEL, "messages": messages}, API, directive="D")
        for messages in ([HI], [HI, say("assistant", [THOUGHT, text("So far")])])
    )
    assert paused.body | {"messages": 0} == resumed.body | {"messages": 0}
    assert paused.headers == resumed.headers == {"anthropic-beta": BINDING_BETA}
    assert paused.warnings == []


def test_results_that_were_cleared_early_stay_so_once_the_model_thinks(prepare):
    steps = [exchange(f"c{n}", words(900)) for n in range(60)]
    steps[30][0]["content"].insert(0, THOUGHT)
    first, last = (
        prepare(
            {"model": MODEL, "messages": [HI, *chain(*steps[:count])]}, API, clear_above_tokens=1
        )
        for count in (30, 60)
    )
    assert first.edits == last.edits != []
    assert THOUGHT in last.body["messages"][61]["content"]


def test_memories_in_the_system_prompt_are_the_same_however_full_the_window_is(prepare):
    memories = [ScoredMemory(f"m{n}", words(150)) for n in range(20)]
    options = {"memories": memories, "memory_placement": "system", "max_input_tokens": 6000}
    calls = session(prepare, 1, 30, **options)
    assert_only_changes_cost_thinking(calls)
    assert calls[8][1] == 8


def test_a_system_message_that_is_hoisted_costs_only_the_thinking_before_it(prepare):
    later = [say("system", "Use euros."), *exchange("d", "5")]
    later[1]["content"].insert(0, THOUGHT)
    body = {"model": MODEL, "messages": [*IN_A_LOOP, *later]}
    done = prepare(body, API, directive="D", hoist_system=True)
    assert [THOUGHT in one["content"] for one in done.body["messages"][1::2]] == [False, True]


@pytest.mark.parametrize("size", range(1000, 2600, 200))
def test_no_stale_thinking_follows_a_step_that_crowded_the_memories_out(prepare, size):
    def answer(step):
        return words(size if step == 2 else 9)

    options = {"memories": [ScoredMemory("m", words(200))], "max_input_tokens": 4000}
    calls = session(prepare, 1, 8, answer=answer, fields={"system": words(1500)}, **options)
    assert calls[-1][1] >= 3


def test_on_converse_a_message_of_only_stale_thinking_keeps_the_roles_alternating(prepare):
    thought = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "c2ln"}}}
    hi = say("user", [{"text": "Hi"}])
    body = {"messages": [hi, say("assistant", [thought]), hi]}
    done = prepare(body, "bedrock_converse", model=MODEL, memories=MEMORIES)
    assert done.body["messages"][1] == say("assistant", [{"text": "[No reply]"}])


def answered(prepare, messages, memory, thinking, **options):
    """The messages with the model's next step, and how many thoughts it read."""
    body = {"model": MODEL, "max_tokens": 9, "messages": messages, "thinking": thinking}
    done = prepare(body, API, memories=[ScoredMemory(memory, f"Note {memory}.")], **options)
    provider, sent = Provider(10_000, steps=1), json.dumps(done.body).encode()
    status, _, reply = provider.answer("/v1/messages", {"anthropic-beta": BINDING_BETA}, sent)
    assert status == 200, reply
    step = [json.loads(reply)["content"][0], use(call := f"c{len(messages)}")]
    step = [say("assistant", step), say("user", [result(call, "ok")])]
    return messages + step, provider.thinking_kept[-1]


@pytest.mark.parametrize(
    ("user_id", "kind", "kept"),
    [("ana", "between_tools", 0), ("ana", "adaptive", 0), ("", "adaptive", 1)],
)
def test_a_second_conversation_with_the_same_opening_fails_no_call(prepare, user_id, kind, kept):
    first, _ = answered(prepare, [HI], "a", {"type": kind}, user_id=user_id)
    answered(prepare, [HI], "b", {"type": kind}, user_id=user_id)
    assert answered(prepare, first, "a", {"type": kind}, user_id=user_id)[1] == kept


STRICT = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}}


def test_memories_that_move_fail_no_call_when_two_conversations_open_alike(prepare):
    messages, _ = answered(prepare, [HI], "a", STRICT)
    answered(prepare, [HI], "b", STRICT)
    reply = say("assistant", [messages[1]["content"][0], text("Done.")])
    assert answered(prepare, [HI, reply, say("user", "Again.")], "c", STRICT)[1] == 0


def test_forget_fails_no_call_of_a_client_that_wants_an_error_for_a_mismatch(prepare, library):
    messages, _ = answered(prepare, [HI], "a", STRICT, user_id="ana")
    messages += [say("assistant", "Done."), say("user", "Again.")]
    messages, _ = answered(prepare, messages, "b", STRICT, user_id="ana")
    library.forget(user_id="ana")
    assert answered(prepare, messages, "b", STRICT, user_id="ana")[1] == 0
