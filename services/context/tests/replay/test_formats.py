"""Each reader finds the requests that were really sent, and any other file is refused."""

import json
import random
import re
from itertools import product

import pytest

from ibex_context.billing.usage import Usage
from ibex_context.errors import CommandError
from ibex_context.replay.formats import LogReader
from tests.support.blocks import MARK
from tests.support.conversations import Call, Step, body_of
from tests.support.logs import ClaudeLog, as_lines, claudes_usage, codex_rows
from tests.support.provider_rules import APIS

STEPS = [Step("On.", [Call(f"c{n}", f"ok {n}")]) for n in range(20)]
USAGE = claudes_usage(100, 20)


def read(rows, reader=None, warn=pytest.fail):
    text = rows if isinstance(rows, str) else as_lines(rows)
    reader = reader or LogReader()
    return [*reader.read("log", text.splitlines(keepends=True), warn), *reader.finish()]


def sizes(recordings):
    return [[len(request.items) for request in one.requests] for one in recordings]


@pytest.mark.parametrize("api", APIS)
def test_successive_bodies_are_one_conversation_and_their_api_is_worked_out(api):
    (found,) = read(body_of(api, "TASK", STEPS[:n], system=f"At {n}.") for n in range(1, 21))
    assert (found.api.name, len(found.requests)) == (api, 20)


def test_bodies_may_be_interleaved_repeated_and_branched_and_move_their_breakpoint():
    def body(task, steps):
        made = body_of("anthropic_messages", task, steps)
        made["messages"][-1]["content"][-1]["cache_control"] = MARK
        return made

    branch = [*STEPS[:2], STEPS[9]]
    rows = [body(task, STEPS[:n]) for n in (1, 2, 3, 3) for task in "AB"] + [body("A", branch)]
    assert sizes(read(rows)) == [[3, 5, 7, 7], [3, 5, 7, 7], [7]]


def test_they_may_come_in_any_order_and_files_and_end_in_a_note_that_changes():
    reader = LogReader()
    for count in reversed(range(20)):
        body = body_of("openai_chat", "TASK", STEPS[:count])
        body["messages"].append({"role": "user", "content": f"It is {count} o'clock."})
        assert reader.read(f"file {count}", [json.dumps(body)], pytest.fail) == ()
    (found,) = reader.finish()
    assert (found.name, sizes([found])) == ("file 0", [list(range(2, 42, 2))])
    assert b"tool_calls" in found.requests[3].answer[0]


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "kimi-k2"])
@pytest.mark.parametrize("api", ["openai_chat", "anthropic_messages"])
def test_a_first_body_that_two_apis_could_have_sent_takes_that_of_the_rest(api, model):
    first = {"model": model, "messages": [{"role": "user", "content": "TASK"}]}
    (found,) = read([first, *(body_of(api, "TASK", STEPS[:n], model=model) for n in (1, 2))])
    assert (found.api.name, len(found.requests)) == (api, 3)


@pytest.mark.parametrize("order", [list, reversed])
def test_one_task_on_two_models_is_two_conversations(order):
    runs = [("anthropic_messages", "claude-sonnet-4-6"), ("openai_chat", "gpt-4o")]
    found = read(
        body_of(api, "TASK", STEPS[:n], model=model) for api, model in order(runs) for n in range(3)
    )
    told = [[(one.api.name, request.model) for request in one.requests] for one in found]
    assert told == [[run] * 3 for run in order(runs)]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("seed", range(3))
def test_one_task_under_several_system_prompts_is_a_conversation_for_each(api, seed):
    order = list(product(range(4), range(3)))
    random.Random(seed).shuffle(order)
    bodies = (
        body_of(api, "TASK", STEPS[3 * run :][:steps], system=f"Agent {run}.")
        for run, steps in order
    )
    prompts = [
        [re.search(rb"Agent (\d)", one.body(request).encoded())[1] for request in one.requests]
        for one in read(bodies)
    ]
    assert sorted(prompts) == [[b"%d" % run] * 3 for run in range(4)]


def call(steps, *notes, **fields):
    """`steps` has a digit for each."""
    body = body_of("openai_chat", "TASK", [STEPS[int(n)] for n in steps], **fields)
    body["messages"] += ({"role": "user", "content": note} for note in notes)
    return body


def run(steps, **fields):
    return [call(steps[:n], **fields) for n in range(len(steps) + 1)]


OTHER = {"model": "gpt-5"}
JOINS = {
    "openings that nothing continues": (
        [*run(""), *run("12"), *run(""), *run("34")],
        [[1], [2, 3, 4], [5], [6, 7, 8]],
    ),
    "openings that are logged last": (
        [call("1"), call("2"), call(""), call("")],
        [[3, 1], [4, 2]],
    ),
    "runs with one first step": (
        [*run("12", system="A"), *run("13", system="B"), *run("14", system="B")],
        [[1, 2, 3], [4, 5, 6], [7, 8, 9]],
    ),
    "two models whose prompts change": (
        [call(""), call("", **OTHER), call("1", system="A"), call("2", system="B", **OTHER)],
        [[1, 3], [2, 4]],
    ),
    "a change of model": ([call(""), call("1", **OTHER)], [[1, 2]]),
    "retries with other parameters": (
        [*run("1"), call("1", stream=True), call("1", **OTHER), call("1"), call("12")],
        [[1, 2, 3, 4, 5, 6]],
    ),
    "a retry on another model": ([*run("1"), call("1", **OTHER), call("12")], [[1, 2, 3, 4]]),
    "a branch beside another's opening": (
        [call("", system="A"), *run("1"), call("2")],
        [[1], [2, 3], [4]],
    ),
    "a whole body before one with a note": (
        [call("1"), call("1", "Note."), call("1"), call("12")],
        [[1, 2], [3, 4]],
    ),
}


@pytest.mark.parametrize(("bodies", "expected"), JOINS.values(), ids=JOINS)
def test_a_body_goes_on_from_the_one_that_is_most_like_it(bodies, expected):
    found = read({"body": body, "time": at} for at, body in enumerate(bodies, 1))
    assert [[request.time for request in one.requests] for one in found] == expected


@pytest.mark.parametrize(("usage", "expected"), [(None, [1, 3, 5]), (USAGE, [5])])
def test_a_lone_body_stands_for_its_earlier_requests_unless_it_has_usage(usage, expected):
    (found,) = read([{"body": body_of("openai_chat", "TASK", STEPS[:2]), "usage": usage}])
    assert (sizes([found]), found.worked_out) == ([expected], len(expected) - 1)


def test_bodies_of_two_apis_are_not_joined():
    found = read(body_of(api, "TASK", STEPS[:n]) for n, api in enumerate(APIS, 1))
    assert [len(one.requests) for one in found] == [2, 3, 4, 5, 6]


def test_a_proxys_reads_and_failed_calls_are_passed_over():
    body, usage = body_of("openai_chat", "TASK"), {"prompt_tokens": 9}
    rows = [{"url": "/v1/models", "body": None}, {"body": body, "response": {"status": 500}}]
    (found,) = read([*rows, {"body": body, "response": {"body": {"usage": usage}}}])
    assert [request.usage for request in found.requests] == [Usage(9, 0, 0)]


@pytest.mark.parametrize("as_sent", [json.dumps, dict])
def test_a_wrapper_gives_the_model_in_its_url_and_other_calls_are_passed_over(as_sent):
    url, body = "https://host/v1beta/models/gemini-2.5-pro", body_of("gemini", "TASK", STEPS[:2])
    body.pop("model", None)
    rows = [
        {"url": f"{url}:{verb}", "body": as_sent(body)}
        for verb in ("countTokens", "generateContent")
    ]
    (found,) = read(rows)
    assert [request.model for request in found.requests] == ["gemini-2.5-pro"] * 3


@pytest.mark.parametrize(
    "row",
    [
        {"resourceSpans": [{"scopeSpans": []}]},
        {"name": "chat", "trace_id": "1", "input": "s3cr3t", "attributes": {"model": "gpt-4o"}},
        {"sessionId": "gemini", "messages": [{"type": "user", "content": "s3cr3t"}]},
        {"id": "gemini", "type": "user", "content": [{"text": "s3cr3t"}]},
        {"info": {"id": "opencode"}, "messages": [{"info": {"role": "user"}, "parts": []}]},
    ],
)
@pytest.mark.parametrize("api", [None, "openai_responses"])
def test_any_other_file_is_refused_with_the_list(row, api):
    with pytest.raises(CommandError, match=r"^log: is in no known format.*Codex's rollouts$"):
        read([row, row], LogReader(api))


def test_claude_code_joins_the_rows_of_a_response_and_the_results_of_its_calls():
    log = ClaudeLog()
    log.user("TASK")
    log.answer(USAGE, ({}, "one"), ({}, "two \ud83d"))
    log.answer(None, model="<synthetic>")
    log.user("Go on")
    log.answer(USAGE)
    (found,) = read([{"type": "summary", "leafUuid": "x"}, *log.rows])
    assert [one.usage for one in found.requests] == [Usage(122, 100, 20)] * 2
    messages = json.loads(found.body(found.requests[-1]).encoded())["messages"]
    assert [len(message["content"]) for message in messages] == [1, 3, 2, 1, 1]


def test_claude_code_follows_a_rewind_a_summary_and_sub_agents():
    log, helpers = ClaudeLog(), [ClaudeLog(name, isSidechain=True) for name in "ab"]
    log.user("TASK")
    first = log.answer(USAGE)
    for fields in ({}, {}, {"parentUuid": first}, {"isCompactSummary": True}):
        log.user("Next", **fields)
        log.answer(USAGE)
    for helper in helpers:
        helper.user("Help")
        helper.answer(USAGE, ({}, "one"))
        helper.answer(USAGE)
    interleaved = [row for pair in zip(*(one.rows for one in helpers), strict=True) for row in pair]
    found = read([*log.rows[:2], *interleaved, *log.rows[2:]])
    assert sizes(found) == [[1, 3, 5, 3], [1], [1, 3], [1, 3]]
    assert [(one.name, bool(one.opening)) for one in found[:2]] == [("log", False), ("log", True)]


def test_a_resumed_session_is_billed_once_and_a_torn_line_is_only_warned_of():
    log, reader, warnings = ClaudeLog(), LogReader(), []
    for _ in range(3):
        log.user("Next")
        log.answer(USAGE)
    assert sizes(read(log.rows[:4], reader)) == [[1, 3]]
    assert sizes(read(as_lines(log.rows) + '{"type": "us', reader, warnings.append)) == [[5]]
    assert [line[:32] for line in warnings] == ["log, line 7: is not valid JSON a"]


@pytest.mark.parametrize("usage_first", [True, False])
def test_codex_gives_each_usage_to_its_own_request_once(usage_first):
    reader = LogReader("openai_chat")
    (found,) = read(codex_rows(3, usage_first=usage_first), reader)
    assert sizes([found]) == [[1, 3, 5]]
    assert found.requests[1].usage == Usage(11_000, 9000, 0)
    assert all(b'"function_call"' in one.answer[0] for one in found.requests)
    (fork,) = read(codex_rows(5, usage_first=usage_first), reader)
    assert sizes([fork]) == [[7, 9]]


def test_codex_starts_again_after_a_compaction_and_needs_no_usage():
    rows = codex_rows(3)
    rows.insert(-5, {"type": "compacted", "payload": {"message": "So far…"}})
    assert sizes(read(rows)) == [[1, 3], [1]]
    assert sizes(read(row for row in codex_rows(3) if row["type"] != "event_msg")) == [[1, 3, 5, 7]]


def payload(steps, **fields):
    usage = {"prompt_tokens": 900, "prompt_tokens_details": {"cached_tokens": 800}}
    messages = body_of("openai_chat", "TASK", STEPS[:steps])["messages"]
    row = {"call_type": "acompletion", "model": "gpt-4o", "custom_llm_provider": "azure"}
    return row | {"messages": messages, "response": {"usage": usage}} | fields


def test_litellm_passes_over_calls_that_were_not_billed_as_chat():
    others = [{"status": "failure"}, {"cache_hit": True}, {"call_type": "x"}, {"messages": None}]
    (found,) = read([payload(1), *(payload(2, **one) for one in others), payload(2)])
    assert [(r.model, r.usage) for r in found.requests] == [
        ("azure/gpt-4o", Usage(900, 800, 0))
    ] * 2


def test_litellm_without_messages_names_the_setting():
    with pytest.raises(CommandError, match="turn_off_message_logging"):
        read([payload(0, messages=[{"role": "user", "content": "redacted-by-litellm"}])])


def test_codex_counts_a_childs_copies_of_its_parents_usage_once():
    reader, child = LogReader(), codex_rows(4, session="child")
    child[0]["payload"]["forked_from_id"] = "one"
    assert sizes(read(codex_rows(3), reader) + read(child, reader)) == [[1, 3, 5], [7]]
    assert sizes(read(child[1:], reader)) == []  # with no session of its own
    assert sizes(read(codex_rows(3, session="alike"), reader)) == [[1, 3, 5]]


def test_codex_bills_a_turn_that_is_rolled_back_and_then_leaves_it_out():
    first, again = codex_rows(3), codex_rows(5)
    undo = {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}}
    rows = [*first, first[2], *again[-10:-5], undo, first[2], *again[-5:]]
    assert sizes(read(rows)) == [[1, 3, 5, 8, 8]]


def talk(name, count, **fields):
    log = ClaudeLog(name, **fields)
    log.user("TASK")
    for step in range(count):
        log.answer(claudes_usage(100 * step, 20), ({}, "ok"))
    return log.rows


def test_claude_code_tells_responses_apart_by_their_usage_and_not_by_request_ids():
    relayed = talk("a", 6)
    for row in relayed:
        row["message"]["id"] = "the same"
    assert sizes(read(relayed)) == [[1, 3, 5, 7, 9, 11]]
    reader = LogReader()
    assert sizes(read(talk("b", 4, requestId="old"), reader)) == [[1, 3, 5, 7]]
    assert sizes(read(talk("b", 5, requestId="new"), reader)) == [[9]]


def test_claude_code_counts_a_sub_agent_that_is_only_in_progress_rows_once():
    own, reader = talk("helper", 2, isSidechain=True), LogReader()
    progress = [{"type": "progress", "data": {"agentId": "h", "message": row}} for row in own]
    assert sizes(read([*talk("main", 1), *progress], reader)) == [[1], [1, 3]]
    assert read(own, reader) == []


def test_logs_that_were_joined_are_two_conversations():
    assert sizes(read(talk("a", 2) + talk("b", 3))) == [[1, 3], [1, 3, 5]]
    assert sizes(read(codex_rows(2) + codex_rows(3, session="two"))) == [[1, 3], [1, 3, 5]]


def test_sessions_whose_rows_are_interleaved_are_told_apart():
    a, b = talk("a", 3), talk("b", 3)
    assert sizes(read(a[:3] + b[:3] + a[3:] + b[3:])) == [[1, 3, 5]] * 2


def test_a_log_may_open_with_a_few_lines_of_something_else():
    warnings = []
    assert sizes(read("one\ntwo\n" + as_lines(talk("a", 2)), warn=warnings.append)) == [[1, 3]]
    assert len(warnings) == 2


def claude_codes(usage):
    (log := ClaudeLog()).user("TASK")
    for one in (USAGE, usage, usage):
        log.answer(one, ({}, "ok"))
    return log.rows


def codexs(usage):
    count = {"type": "token_count", "info": {"last_token_usage": usage}}
    return [*codex_rows(1), *[{"type": "event_msg", "payload": count}] * 2]


def wrapped(usage):
    bodies = (body_of("openai_chat", "TASK", STEPS[:n]) for n in (1, 2, 3))
    return [{"body": b, "usage": u} for b, u in zip(bodies, (USAGE, usage, usage), strict=True)]


def litellms(usage):
    return [payload(1), *(payload(n, response={"usage": usage}) for n in (2, 3))]


@pytest.mark.parametrize("rows_with", [claude_codes, codexs, wrapped, litellms])
@pytest.mark.parametrize(
    ("usage", "causes"),
    [
        (None, []),
        ({"input_tokens": 0, "output_tokens": 0}, []),
        ({"output_tokens": 9}, ["usage: has no count of input tokens, in any provider's spelling"]),
        ("SECRET", ["usage: must be a JSON object, not a string"]),
        (
            {"input_tokens": "9"},
            ["usage.input_tokens: must be a whole number, from 0 to a billion"],
        ),
        (
            {"input_tokens": 9, "cached_input_tokens": 10},
            ["usage: has more cached tokens than input tokens"],
        ),
    ],
)
def test_damaged_usage_is_named_once_and_absent_usage_is_not(rows_with, usage, causes):
    (found,) = read(rows_with(usage), warn=(warnings := []).append)
    said = "log: left out damaged usage, so the figures may be wrong: "
    assert warnings == [said + cause for cause in causes]
    assert sum(bool(one.usage) for one in found.requests) == 1
