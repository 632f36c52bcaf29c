"""Claude's rules follow it into whichever API carries it."""

import json

import pytest

from tests.support.blocks import LONG_MARK, MARK, MEMORIES, M, say, text
from tests.support.claude_state import BINDING_BETA
from tests.support.conversations import Call, Step, body_of
from tests.support.provider_rules import ARRAY, TYPED_APIS, problems

CHAT, RESPONSES, ANTHROPIC = TYPED_APIS
CLAUDE, HI = "anthropic/claude-opus-5-5", say("user", "Hi")
THOUGHT = {"type": "thinking", "thinking": "Hm. " * 50, "signature": "c2ln"}
TURNS = {
    CHAT: [say("assistant", "A", thinking_blocks=[THOUGHT], reasoning_content=THOUGHT["thinking"])],
    RESPONSES: [{"type": "reasoning", "encrypted_content": "Hm."}, say("assistant", "A")],
    ANTHROPIC: [say("assistant", [THOUGHT]), say("assistant", [THOUGHT, text("A")])],
}


def thoughtful(api, **fields):
    return {"model": CLAUDE, ARRAY[api]: [HI, *TURNS[api], HI], **fields}


def test_a_chat_body_asks_the_provider_to_drop_stale_thinking(prepare):
    done = prepare(thoughtful(CHAT), memories=MEMORIES)
    assert done.body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert (done.headers, done.warnings) == (
        {"anthropic-beta": BINDING_BETA},
        ["thinking_may_be_dropped"],
    )


@pytest.mark.parametrize("api", TYPED_APIS)
@pytest.mark.parametrize("kind", ["disabled", "between_tools"])
def test_where_it_cannot_be_asked_the_thinking_is_removed(prepare, api, kind):
    body = thoughtful(api, thinking={"type": kind})
    assert not prepare(body, api).changed
    done = prepare(body, api, memories=MEMORIES)
    assert done.body[ARRAY[api]][1:-1] == [
        say("assistant", [text("A")] if api == ANTHROPIC else "A")
    ]
    assert (done.body["thinking"], done.headers) == (body["thinking"], {})
    assert done.warnings == ["thinking_may_be_dropped"]
    assert done.tokens_used == prepare(done.body, api).tokens_before


def test_thinking_that_comes_in_two_forms_is_counted_once(prepare):
    once = thoughtful(CHAT) | {
        "messages": [HI, say("assistant", "A", thinking_blocks=[THOUGHT]), HI]
    }
    assert prepare(thoughtful(CHAT)).tokens_used == prepare(once).tokens_used


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [HI], "cache_control": LONG_MARK},
        {"messages": [HI | {"cache_control": LONG_MARK}]},
        {"messages": [say("user", [text("Hi", cache_control=LONG_MARK)])]},
    ],
)
def test_a_mark_on_a_request_ends_up_ahead_of_the_memories(prepare, fields):
    expected = [say("user", [text("Hi", cache_control=LONG_MARK), text(M)])]
    done = prepare({"model": CLAUDE, **fields}, memories=MEMORIES, memory_placement="end")
    assert done.body == {"model": CLAUDE, "messages": expected}


@pytest.mark.parametrize(
    "last", [{"cache_control": MARK}, {"content": [text("4", cache_control=MARK)]}]
)
@pytest.mark.parametrize("calls", [1, 2])
def test_a_mark_on_the_last_result_moves_to_what_comes_before_it(prepare, last, calls):
    body = body_of(
        CHAT, "Hi", [Step(calls=[Call(f"c{n}", "4") for n in range(calls)])], model=CLAUDE
    )
    body["messages"][-1] |= last
    done = prepare(body, memories=MEMORIES, memory_placement="end").body
    before = done["messages"][-2]
    assert before.get("tool_calls", [before])[-1]["cache_control"] == MARK
    assert json.dumps(done).count("cache_control") == 1
    assert problems(CHAT, done, check_types=False) == []


@pytest.mark.parametrize(
    ("api", "model", "marks", "warns"),
    [
        (CHAT, CLAUDE, 2, False),
        (RESPONSES, CLAUDE, 0, True),
        (CHAT, "gpt-4o", 0, False),
        (CHAT, "gpt-5.6", 0, False),
    ],
)
def test_asking_for_breakpoints(prepare, api, model, marks, warns):
    done = prepare(body_of(api, "Hi", system="S", model=model), api, cache_breakpoints=True)
    assert json.dumps(done.body).count("cache_control") == marks
    assert done.warnings == ["breakpoints_not_applied"] * warns


def test_thinking_that_the_client_turned_off_stays_off(prepare):
    thought = say("assistant", "A", thinking_blocks=[{"type": "thinking", "signature": "c2ln"}])
    messages = [say("user", "Q"), thought, say("user", "R")]
    body = {"model": "claude-opus-5-5", "reasoning_effort": "none", "messages": messages}
    done = prepare(body, memories=MEMORIES)
    assert "thinking" not in json.dumps(done.body)


def test_a_mark_that_covers_the_memories_and_cannot_move_gets_the_warning(prepare):
    body = {"model": "claude-opus-5-5", "input": "Hi", "cache_control": MARK}
    assert prepare(body, RESPONSES).warnings == []
    assert prepare(body, RESPONSES, memories=MEMORIES).warnings == ["breakpoints_not_applied"]
