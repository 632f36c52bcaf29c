"""What PrepareChat's trimming keeps for the agent, and what it leaves in place of the rest."""

import json
import random
import re
from itertools import pairwise

import pytest

from ibex_context import ContextError
from tests.support.blocks import exchange, result, say, text, use, words
from tests.support.conversations import Call, Step, body_of, png, user
from tests.support.provider_rules import APIS, ARRAY, problems

CHAT, RESPONSES, ANTHROPIC, GEMINI, CONVERSE = APIS


def work(count, size=200, tool="read", label="R"):
    calls = (Call(f"{label}{n}", f"{label}{n}: {words(size)}", name=tool) for n in range(count))
    return [Step(calls=[call]) for call in calls]


def actions(done):
    return {edit.action for edit in done.edits}


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def fit(prepare, api):
    """Gives the reply, and its body as text."""

    def run(steps, limit, task="TASK", **options):
        done = prepare(body_of(api, task, steps), api, max_input_tokens=limit, **options)
        assert problems(api, done.body) == []
        assert (done.tokens_used > limit) == ("over_limit" in done.warnings)
        return done, json.dumps(done.body, ensure_ascii=False)

    return run


SKILL = Step(calls=[Call("s", f"Skill {words(1500)} END", {"n": 1}, "load_skill")])
KEEP = {"keep_tools": ["load_*"], "keep_latest_tools": ["todo"]}


def test_a_skill_and_the_newest_to_do_list_outlast_all_else(fit):
    steps = [SKILL, *work(3, 100, "todo", "T"), *work(150, 600)]
    assert not re.search("Skill|T2:", fit(steps, 6000)[1])
    done, sent = fit(steps, 6000, **KEEP)
    assert SKILL.calls[0].result in sent
    assert re.findall(r"T\d:", sent) == ["T2:"]
    assert ("dropped" in actions(done), done.warnings) == (True, [])


def test_only_a_star_is_special_in_a_tools_name(fit):
    steps = [SKILL, *work(20, 600)]
    assert "Skill" not in fit(steps, 6000, keep_tools=["load_skil?", "load.skill", "[l]*"])[1]


def test_kept_results_go_last_oldest_first_and_with_the_warning(fit):
    done, sent = fit([*work(9, 500, "load_doc", "K"), *work(5)], 4000, **KEEP)
    kept = re.findall(r"K(\d):", sent)
    assert 4 <= len(kept) < 9
    assert kept == list("012345678")[-len(kept) :]
    assert ("R0:" in sent, done.warnings) == (False, ["kept_result_removed"])


def test_results_in_one_step_are_cleared_one_by_one(fit):
    calls = [Call("a", f"A: {words(300)}"), SKILL.calls[0], Call("b", f"B: {words(300)}")]
    _, sent = fit([Step(calls=calls), *work(12, 600)], 8000, **KEEP)
    assert ("A:" in sent, "Skill" in sent, "B:" in sent) == (False, True, False)


@pytest.mark.parametrize(("spared", "whole"), [(1, 2), (6, 6)])
def test_keep_results_says_how_many_are_spared(prepare, spared, whole):
    body = body_of(CHAT, "TASK", work(7, 1000))
    done = prepare(body, max_input_tokens=7000, keep_results=spared, max_memory_tokens=500)
    assert whole <= len(re.findall(r"R\d:", str(done.body))) <= whole + 1


def test_at_a_full_limit_a_newest_step_of_under_half_stays_whole(fit):
    file = f"START {words(2200)} END"
    for count in range(1, 5):
        reads = [Step(calls=[Call(f"f{n}", f"{n} {file}")]) for n in range(count)]
        assert f"{count - 1} {file}" in fit([*work(60), *reads], 8000)[1]
    assert file in fit([*work(60), Step(calls=[Call("w", "ok", {"text": file})])], 8000)[1]


def test_a_placeholder_gives_the_names_that_were_mentioned_most(fit):
    found = f"See src/export/job.py: batchSize, gift_card_7815, batchSize. {words(900)}\nrun_2 12"
    _, sent = fit([Step(calls=[Call("c", found)]), *work(9, 900)], 8000)
    names = re.search(r"mentioned: (.*?)\. It ended", sent)[1]
    assert names.split() == ["batchSize", "src/export/job.py", "gift_card_7815", "run_2"]


def test_a_placeholders_names_take_about_a_tenth_of_its_result(prepare):
    found = " ".join(f"order_{n}" for n in range(300))
    done = prepare(body_of(CHAT, "T", [Step(calls=[Call("c", found)]), *work(9, 900)]), **LIMIT)
    names = done.body["messages"][2]["content"].partition("mentioned: ")[2].partition(". It")[0]
    assert 0.09 < len(names) / len(found) <= 0.1


LIMIT = {"max_input_tokens": 8000}


def test_a_clip_marker_says_how_much_went_and_that_a_call_did_not_have_it(prepare):
    long = words(9000)
    done = prepare(body_of(CHAT, "T", [Step(calls=[Call("c", long, {"text": long})])]), **LIMIT)
    _, call, answer = done.body["messages"]
    start, gone, end = re.split(r"\n\[… clipped (\d+) characters .*\]\n", answer["content"])
    assert len(start) + int(gone) + len(end) == len(long)
    assert ["not in the original" in str(one) for one in (call, answer)] == [True, False]


def test_system_messages_go_with_their_steps_only_when_nothing_else_makes_room(prepare):
    def sent(count):
        messages = [say("system", "FIRST"), say("user", "TASK")]
        for n, step in enumerate(work(count, 100)):
            messages += body_of(CHAT, "", [step])["messages"][1:]
            messages.append(say("system", f"S{n}: {words(90)}"))
        return str(prepare({"model": "gpt-4o", "messages": messages}, **LIMIT).body)

    assert len(re.findall(r"S\d+:", sent(60))) == 60
    assert [word in sent(120) for word in ("FIRST", "S0:", "S119:")] == [True, False, True]


def test_a_system_message_that_adds_tools_stays(prepare):
    adds = {"type": "additional_tools", "role": "developer", "tools": []}
    body = body_of(RESPONSES, "TASK", work(1))
    body["input"].append(adds)
    for n in range(100):
        body["input"] += [
            say("assistant", "ok"),
            say("user", "go"),
            say("system", f"{n} {words(90)}"),
        ]
    assert adds in prepare(body, RESPONSES, max_input_tokens=3000).body["input"]


def test_results_of_the_providers_own_tools_are_cleared_too(prepare):
    call = {"type": "mcp_call", "name": "f", "server_label": "s", "arguments": "{}"}
    calls = [call | {"id": f"m{n}", "output": f"R{n}: {words(2000)}"} for n in range(60)]
    body = {"model": "gpt-5.6", "input": [say("user", "TASK"), *calls, say("user", "thanks")]}
    items = prepare(body, RESPONSES, max_input_tokens=20_000).body["input"]
    assert (len(items), items[-2]) == (62, calls[-1])
    assert "cleared" in items[1]["output"]

    ran = [use("s", "mcp_tool_use"), result("s", [text(words(900))], "mcp_tool_result")]
    body = body_of(ANTHROPIC, "TASK", work(9, 900))
    body["messages"][1]["content"][:0] = ran
    assert "cleared" in str(prepare(body, ANTHROPIC, **LIMIT).body["messages"][1]["content"][1])


def test_parallel_calls_with_more_arguments_than_fit_are_clipped(fit):
    calls = [Call(f"c{n}", "ok", {"text": words(1500)}) for n in range(8)]
    assert actions(fit([Step(calls=calls)], 10_000)[0]) == {"clipped"}


@pytest.mark.parametrize("api", [RESPONSES, ANTHROPIC])
def test_what_loads_a_tool_stays_while_a_call_to_it_does(prepare, api):
    loads = exchange("s", [{"type": "tool_reference", "tool_name": "found"}])
    if api == RESPONSES:
        tools = [{"type": "function", "name": "found"}]
        loads = [
            {"type": "tool_search_call", "call_id": "s", "arguments": {}},
            {"type": "tool_search_output", "call_id": "s", "tools": tools},
        ]

    def is_loaded(later):
        body = body_of(api, "TASK", [*work(40, 300, "found", "F"), *later])
        body[ARRAY[api]][1:1] = loads
        done = prepare(body, api, max_input_tokens=2000)
        assert "dropped" in actions(done)
        return loads[1] in done.body[ARRAY[api]]

    assert (is_loaded([]), is_loaded(work(60))) == (True, False)


def test_with_best_effort_a_task_of_many_messages_is_trimmed_in_batches(prepare, api):
    def sent(count, **options):
        items = [user(api, f"U{n}: {words(40)}") for n in range(count)]
        body = body_of(api, "") | {ARRAY[api]: items}
        return prepare(body, api, max_input_tokens=10_000, **options)

    with pytest.raises(ContextError, match="need"):
        sent(400)
    results = [sent(count, best_effort=True) for count in range(400, 420)]
    assert all(done.tokens_used <= 10_000 and not done.warnings for done in results)
    assert [f"U{n}:" in str(results[0].body) for n in (0, 1, 399)] == [True, False, True]
    arrays = [done.body[ARRAY[api]] for done in results]
    assert sum(new[: len(old)] != old for old, new in pairwise(arrays)) <= 1


def test_with_best_effort_a_paste_over_the_limit_is_sent_whole_with_little_else(fit):
    paste = f"PASTE {words(6600)} END"
    done, sent = fit([*work(60), Step(words(900), user=paste)], 6000, words(900), best_effort=True)
    assert (paste in sent, done.warnings) == (True, ["over_limit"])
    assert sent.count("word") < 6600 + 150


def test_small_changes_in_the_replys_size_do_not_move_the_cut(prepare):
    def moves(spread):
        rng, steps, arrays = random.Random(0), work(150, 900), []
        for count in range(100, 151):
            reply = 4096 + rng.randint(-spread, spread)
            body = body_of(CHAT, "TASK", steps[:count], model="gpt-4-32k", max_tokens=reply)
            done = prepare(body)
            assert done.token_limit == 32_768 - reply
            arrays.append(done.body["messages"])
        return sum(new[: len(old)] != old for old, new in pairwise(arrays))

    assert 0 < moves(500) == moves(0) <= 6


def test_dropped_messages_stay_dropped_when_old_reasoning_stops_counting(prepare):
    steps = []
    for n in range(40):
        steps += [Step(calls=[Call(f"c{n}_{i}", "ok")], thinking="Hm.") for i in range(3)]
        steps.append(Step(words(100), user=f"Q{n}"))
    dropped = set()
    for count in range(1, len(steps)):
        body = body_of(RESPONSES, "TASK", steps[:count], model="gpt-5")
        done = prepare(body, RESPONSES, max_input_tokens=2000)
        now = {edit.index for edit in done.edits if edit.action == "dropped"}
        assert now >= dropped
        dropped = now
    assert dropped


@pytest.mark.parametrize("api", [CHAT, ANTHROPIC, CONVERSE])
def test_the_oldest_images_go_in_batches_when_there_are_more_than_claude_takes(prepare, api):
    def images(count, model="claude-haiku-4-5"):
        shots = [Step("Next?", user=f"S{n}", image=png(8, 8 + n)) for n in range(count)]
        done = prepare(body_of(api, "TASK", shots, model=model), api)
        assert problems(api, done.body) == []
        left = [n for n in range(count) if png(8, 8 + n) in str(done.body)]
        assert [edit.action for edit in done.edits] == ["cleared"] * (count - len(left))
        return left[0], len(left)

    assert [images(100), images(105), images(106)] == [(0, 100), (40, 65), (40, 66)]
    assert images(105, "claude-opus-5-5") == (0, 105)


@pytest.mark.parametrize(
    "option", [{"keep_tools": "read"}, {"keep_results": -1}, {"clear_above_tokens": -1}]
)
def test_a_bad_option_is_refused_by_name(prepare, option):
    with pytest.raises(ContextError, match=next(iter(option))):
        prepare({"messages": []}, **option)


def test_kept_results_that_fill_the_limit_go_in_batches_and_never_come_back(fit, api):
    steps = work(60, 300, "load_doc", "K")
    arrays = [fit(steps[:count], 8000, **KEEP)[0].body[ARRAY[api]] for count in range(35, 61)]
    assert sum(new[: len(old)] != old for old, new in pairwise(arrays)) <= 10


def test_a_large_call_beside_a_kept_one_is_clipped(prepare):
    calls = [Call("t", "ok", {"list": "Tidy up."}, "todo"), Call("w", "ok", {"text": words(9000)})]
    done = prepare(body_of(CHAT, "TASK", [Step(calls=calls), *work(2)]), **LIMIT, **KEEP)
    assert ("Tidy up." in str(done.body), actions(done), done.warnings) == (True, {"clipped"}, [])


def test_a_kept_result_that_could_never_fit_is_clipped_and_costs_nothing_else(fit):
    done, _ = fit([*work(1, 9000, "load_doc", "K"), *work(2)], 8000, **KEEP)
    assert (actions(done), done.warnings) == ({"clipped"}, ["kept_result_removed"])


def test_a_kept_result_stays_when_the_one_beside_it_is_given_up(fit):
    steps = work(8, 500, "Skill")
    steps[0].calls.append(Call("t", f"To do: {words(200)} END", name="TodoWrite"))
    _, sent = fit(steps, 3000, keep_tools=["Skill"], keep_latest_tools=["TodoWrite"])
    assert "R0: word" not in sent
    assert steps[0].calls[1].result in sent
