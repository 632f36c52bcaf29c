"""What agents' features need of an edit: each of these was once a 400, or a corrupted request."""

import json

import pytest

from ibex_context import ContextError
from tests.support.blocks import MARK, MEMORIES, M, exchange, has, result, say, text, use, words
from tests.support.provider_rules import ARRAY, TYPED_APIS, problems

CHAT, RESPONSES, ANTHROPIC = TYPED_APIS
HI, WITH_MEMORIES = say("user", "Hi"), say("user", f"Hi\n\n{M}")
CONTINUE = {"thread": {"type": "continue", "previous_message_id": "msg_1"}}
THINKING = say(
    "assistant", [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, text("A")]
)


def busy(count, size=300):
    return [item for n in range(count) for item in exchange(f"c{n}", words(size))]


@pytest.mark.parametrize("mode", ["system_first", "system_append"])
@pytest.mark.parametrize("placement", ["end", "turn", "system"])
@pytest.mark.parametrize("messages", [[], [say("system", "Now.")], [HI, say("system", "Now.")]])
def test_a_thread_that_goes_on_gets_no_system_prompt_and_no_message(
    prepare, mode, placement, messages
):
    body = {"messages": messages, "cache_control": MARK, **CONTINUE}
    options = {"mode": mode, "memory_placement": placement, "hoist_system": True}
    done = prepare(body, ANTHROPIC, directive="D", memories=MEMORIES, merge_system=True, **options)
    placed = HI in messages and placement != "system"
    assert done.body == body | {"messages": [WITH_MEMORIES, *messages[1:]] if placed else messages}
    assert not done.directive_present
    assert "directive_on_provider" in done.warnings
    assert ("memories_not_placed" in done.warnings) != placed
    assert (done.memories_used[0].exclusion == "included") == placed


def test_a_new_thread_keeps_the_settings_that_its_next_request_will_have(prepare):
    settings = {
        "thread": {"type": "create"},
        "cache_control": MARK,
        "thinking": {"type": "adaptive"},
    }
    body = {"model": "claude-opus-5-5", "messages": [HI, THINKING, HI], **settings}
    done = prepare(body, ANTHROPIC, directive="D", memories=MEMORIES, memory_placement="end")
    assert done.body == body | {
        "system": "D",
        "messages": [HI, say("assistant", [text("A")]), WITH_MEMORIES],
    }
    assert (done.headers, done.warnings) == ({}, ["thinking_may_be_dropped"])


def for_code(api, data):
    if api == ANTHROPIC:
        caller = {"type": "code_execution_20260120", "tool_id": "s"}
        calls = [use("s", "server_tool_use", name="code_execution"), use("c", caller=caller)]
        return [say("assistant", calls), say("user", [result("c", data)])]
    call = {"call_id": "c", "caller": {"type": "program", "caller_id": "p"}}
    return [
        {"type": "program", "id": "p1", "call_id": "p", "code": "f()", "fingerprint": "x"},
        {"type": "function_call", "name": "f", "arguments": "{}", **call},
        {"type": "function_call_output", "output": data, **call},
    ]


@pytest.mark.parametrize("api", [ANTHROPIC, RESPONSES])
def test_a_result_that_code_reads_is_neither_touched_nor_counted(prepare, api):
    options = {"memories": MEMORIES, "max_input_tokens": 1000, "cache_breakpoints": True}
    options["memory_placement"] = "end"
    sizes = set()
    for rows in (1, 5000):
        items = for_code(api, json.dumps([{"a": "<ibex_memory>"}] * rows))
        done = prepare({ARRAY[api]: [HI, *items]}, api, **options)
        assert done.body[ARRAY[api]][1:] == items
        assert has(done.body[ARRAY[api]][0], M) or done.body[ARRAY[api]][0] == WITH_MEMORIES
        sizes.add(done.tokens_used)
    assert len(sizes) == 1


@pytest.mark.parametrize(
    ("api", "fields"),
    [(ANTHROPIC, {"container": "c1", **CONTINUE}), (RESPONSES, {"previous_response_id": "r"})],
)
def test_with_no_place_for_them_memories_are_left_out(prepare, api, fields):
    body = {ARRAY[api]: for_code(api, "[1]")[-1:], **fields}
    done = prepare(body, api, memories=MEMORIES)
    assert (done.changed, done.memory_tokens, done.memories_used[0].exclusion) == (
        False,
        0,
        "budget",
    )
    assert "memories_not_placed" in done.warnings


def test_a_programs_steps_stay_while_it_runs(prepare):
    program, call, output = for_code(RESPONSES, "1")
    items = [HI, *(say(role, words(200)) for role in ["assistant", "user"] * 5), program]
    for n in range(400):
        items += [call | {"call_id": f"c{n}"}, output | {"call_id": f"c{n}"}]
    done = prepare({"input": items}, RESPONSES, max_input_tokens=3600)
    assert done.edits
    assert done.body["input"][-801:] == items[-801:]


@pytest.mark.parametrize("kind", ["browser_state", "hologram"])
def test_a_result_with_an_opaque_block_is_untouched(prepare, kind):
    state = [{"type": kind, "tabs": [{"tab_id": "t", "title": words(150), "url": "u"}]}]
    steps = [exchange(f"b{n}", state, toolset_name="browser") for n in range(20)]
    body = {"messages": [HI, *(item for step in steps for item in step)]}
    done = prepare(body, ANTHROPIC, memories=MEMORIES, max_input_tokens=2000)
    assert {edit.action for edit in done.edits} == {"dropped"}
    assert done.body["messages"][0]["content"].endswith(M)
    assert all(message in body["messages"] for message in done.body["messages"][1:])


@pytest.mark.parametrize("api", TYPED_APIS)
def test_an_unknown_type_is_charged_but_never_clipped(prepare, api):
    part = {"type": "hologram", "text": words(2000), "content": [text(words(2000))]}
    items = [HI, say("assistant", [part]), HI]
    with pytest.raises(ContextError) as caught:
        prepare({ARRAY[api]: items}, api, max_input_tokens=3000)
    assert int(caught.value.details["tokens_needed"]) > 4000


HEADER = text("x-anthropic-billing-header: cc_version=2;")


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize(
    ("system", "rest"),
    [([HEADER, text("S")], ["D", "S"]), ([HEADER], ["D"]), (HEADER["text"] + "\nS", ["D\n\nS"])],
)
def test_the_billing_header_stays_first_in_its_own_block(prepare, system, rest, merge):
    options = {"directive": "D", "merge_system": merge}
    done = prepare({"system": system, "messages": [HI]}, ANTHROPIC, **options)
    assert done.body["system"] == [HEADER, *map(text, rest)]
    again = prepare(done.body, ANTHROPIC, skip_if_present=True, **options)
    assert (again.changed, again.directive_present) == (False, True)


def test_the_billing_header_stays_first_in_a_chat_body(prepare):
    done = prepare({"messages": [say("system", [HEADER]), HI]}, directive="D")
    assert done.body["messages"] == [say("system", [HEADER, text("D")]), HI]


def found(source, size=5):
    return [
        {"type": "search_result", "source": source, "title": "T", "content": [text(words(size))]}
    ]


def test_no_text_follows_results_while_a_server_tool_is_waiting(prepare):
    calls = say("assistant", [use("s", "server_tool_use", name="web_search"), use("c")])
    body = {"messages": [HI, calls, say("user", [result("c", found("a"))])]}
    done = prepare(body, ANTHROPIC, memories=MEMORIES)
    assert done.body["messages"] == [WITH_MEMORIES, *body["messages"][1:]]
    assert problems(ANTHROPIC, done.body) == []


def test_no_citation_outlives_its_search_result(prepare):
    messages = [HI]
    for n in range(8):
        place = {"search_result_index": n, "start_block_index": 0, "end_block_index": 1}
        cited = {"type": "search_result_location", "source": f"s{n}", "title": "T", **place}
        answer = text("So.", citations=[cited | {"cited_text": "word"}])
        messages += [*exchange(f"c{n}", found(f"s{n}", 300)), say("assistant", [answer]), HI]
    assert problems(ANTHROPIC, {"messages": messages}) == []
    assert problems(ANTHROPIC, {"messages": messages[:1] + messages[5:]})
    for limit in range(600, 4000, 200):
        done = prepare({"messages": messages}, ANTHROPIC, max_input_tokens=limit)
        assert problems(ANTHROPIC, done.body) == []
        assert ("citations" in json.dumps(done.body)) == (not done.edits)


@pytest.mark.parametrize(
    ("on_call", "on_output"),
    [
        ({"environment": {"type": "container_reference", "container_id": "c"}}, {}),
        ({}, {"id": "o"}),
    ],
)
def test_one_responses_items_go_together(prepare, on_call, on_output):
    items = [HI]
    for n in range(12):
        chunk = {"stdout": words(30), "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
        said = [text(words(60), "output_text", annotations=[])]
        call = {"id": f"sh{n}", "call_id": f"c{n}", "action": {"commands": [words(90)]}}
        items += [
            {"type": "reasoning", "id": f"rs_sh{n}", "summary": []},
            {"type": "shell_call", **call, **on_call},
            {"type": "shell_call_output", "call_id": f"c{n}", "output": [chunk], **on_output},
            say("assistant", said, type="message", id=f"msg_rs_sh{n}", status="completed"),
            HI,
        ]
    assert problems(RESPONSES, {"input": [HI, *items[4:]]})
    for limit in range(500, 2500, 50):
        done = prepare({"input": items}, RESPONSES, max_input_tokens=limit)
        assert problems(RESPONSES, done.body) == []


def test_a_local_shells_steps_are_dropped_one_by_one(prepare):
    call = {
        "type": "shell_call",
        "action": {"commands": [words(90)]},
        "environment": {"type": "local"},
    }
    output = {"type": "shell_call_output", "id": "o", "output": [{"stdout": "ok"}]}
    items = [item | {"call_id": f"c{n}"} for n in range(30) for item in (call, output)]
    assert prepare({"input": [HI, *items]}, RESPONSES, max_input_tokens=1000).edits


def test_a_tool_that_is_called_stays_loaded(prepare):
    reference = {"type": "tool_reference", "tool_name": "f"}
    tool = {"name": "f", "input_schema": {}, "defer_loading": True}
    body = {"messages": [HI, *exchange("load", [reference]), *busy(60)], "tools": [tool]}
    done = prepare(body, ANTHROPIC, max_input_tokens=2500)
    assert "dropped" in {edit.action for edit in done.edits}
    assert has(done.body, reference)


SUMMARY = say("assistant", [{"type": "compaction", "content": "So far."}, text("Next?")])


def test_what_a_summary_has_replaced_is_neither_counted_nor_edited(prepare):
    old, live = [say("user", "<ibex_memory>"), *busy(40)], [SUMMARY, HI, *exchange("n", words(300))]
    options = {
        "directive": "D",
        "mode": "user_prepend",
        "memories": MEMORIES,
        "memory_placement": "end",
        "max_input_tokens": 900,
    }
    whole, alone = (prepare({"messages": m}, ANTHROPIC, **options) for m in (old + live, live))
    assert whole.body["messages"] == old + alone.body["messages"]
    assert alone.body["messages"][1] == say("user", "[DIRECTIVE]: D\n\nHi")
    assert (whole.tokens_used, whole.edits) == (alone.tokens_used, [])
    failed = say("assistant", [{"type": "compaction", "content": None}])
    assert prepare({"messages": [*old, failed, HI]}, ANTHROPIC).tokens_used > 12_000


def test_the_directive_is_not_present_in_what_the_provider_ignores(prepare):
    messages = [say("user", "[DIRECTIVE]: D\n\nHi"), SUMMARY]
    options = {"directive": "D", "mode": "user_prepend", "skip_if_present": True}
    assert not prepare({"messages": messages}, ANTHROPIC, **options).directive_present
    beside = say("user", [SUMMARY["content"][0], text("Hi")])
    done = prepare({"messages": [beside]}, ANTHROPIC, **options)
    assert done.body["messages"][0]["content"][1] == text("[DIRECTIVE]: D\n\n")


def test_a_system_message_costs_nothing_once_it_has_expired(prepare):
    notice, later = (
        say("system", words(500), clear_at="next_user_message"),
        [say("assistant", "A"), HI],
    )

    def cost(*messages):
        return prepare({"messages": messages}, ANTHROPIC).tokens_used

    assert cost(HI, notice) > 500
    assert cost(HI, notice, *later) == cost(HI, *later)
