"""The window is left to whoever already manages it, and a summary sees the whole history."""

import pytest

from ibex_context import ContextError
from tests.support.blocks import MEMORIES, say, words
from tests.support.conversations import Call, Step, body_of
from tests.support.provider_rules import unmarked

CHAT, RESPONSES, ANTHROPIC = "openai_chat", "openai_responses", "anthropic_messages"
CLEAR_THINKING = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
COMPACT = "Your task is to create a detailed summary of the conversation."


def reads(count, size=1000):
    return [Step("On.", [Call(f"c{n}", words(size))]) for n in range(count)]


def test_past_max_input_tokens_a_client_that_compacts_is_refused(prepare):
    options = {"on_overflow": "refuse", "best_effort": True, "memories": MEMORIES}
    body = body_of(CHAT, "Go.", reads(9))
    size = prepare(body).tokens_used  # the memories give way, and are never the cause
    assert prepare(body, max_input_tokens=size, **options).edits == []
    with pytest.raises(ContextError) as caught:
        prepare(body, max_input_tokens=size - 1, **options)
    assert caught.value.reason == "BUDGET_TOO_SMALL"
    assert caught.value.details["tokens_needed"] == str(size)


def test_a_misspelt_choice_is_refused(prepare):
    with pytest.raises(ContextError, match="on_overflow: must be trim or refuse"):
        prepare(body_of(CHAT, "Hi"), on_overflow="reject")


@pytest.mark.parametrize(
    ("api", "fields", "options"),
    [
        (CHAT, {}, {"on_overflow": "refuse"}),
        (ANTHROPIC, {"context_management": {"edits": [{"type": "compact_20260112"}]}}, {}),
        (ANTHROPIC, {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}, {}),
        (RESPONSES, {"context_management": [{"type": "compaction"}]}, {}),
        (RESPONSES, {"truncation": "auto"}, {}),
    ],
)
def test_at_the_models_own_window_the_provider_decides(prepare, api, fields, options):
    plain = body_of(api, "Go.", reads(12), model="gpt-4")
    assert prepare(plain, api).edits
    assert not prepare(plain | fields, api, **options).changed
    assert prepare(plain | fields, api, max_input_tokens=5000).edits


def test_claude_from_4_5_needs_no_room_for_its_reply(prepare):
    body = body_of(ANTHROPIC, "Go.", reads(113), max_tokens=64_000)
    assert not prepare(body, ANTHROPIC, model="claude-sonnet-4-5").changed
    assert prepare(body, ANTHROPIC, model="claude-3-7-sonnet").edits


@pytest.mark.parametrize(
    ("api", "last", "fields"),
    [
        (ANTHROPIC, [say("user", COMPACT)], {}),
        (ANTHROPIC, [], {"compaction": {"type": "summarize"}}),
        (RESPONSES, [{"type": "compaction_trigger"}], {}),
    ],
)
@pytest.mark.parametrize("on_overflow", ["trim", "refuse"])
def test_a_request_for_a_summary_extends_the_last_call_and_is_never_refused(
    prepare, api, last, fields, on_overflow
):
    options = {"directive": "D", "clear_above_tokens": 1, "on_overflow": on_overflow}
    array, limit = "input" if api == RESPONSES else "messages", 5000 * (on_overflow == "trim")
    before = prepare(body_of(api, "Go.", reads(30)), api, max_input_tokens=limit, **options)
    body = body_of(api, "Go.", [*reads(30), Step("Read.", [Call("more", words(6000))])], **fields)
    body[array] += last
    result = prepare(body, api, max_input_tokens=5000, **options)
    count = len(before.body[array])
    assert result.edits == before.edits != []
    assert unmarked(result.body[array][:count]) == unmarked(before.body[array])
    assert words(6000) in str(result.body)


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"model": "gpt-4"}, {"directive": words(1200)}),
        ({"model": "gpt-4", "max_tokens": 2000}, {}),
        ({"model": "acme"}, {"max_input_tokens": 5000}),
    ],
)
def test_but_one_that_the_provider_may_refuse_is_trimmed(prepare, fields, options):
    body = body_of(CHAT, "Go.", reads(7), model="gpt-4")
    body["messages"].append(say("user", COMPACT))
    assert not prepare(body).changed
    assert prepare(body | fields, **options).edits


def test_an_earlier_request_for_a_summary_changes_nothing(prepare):
    assert prepare(body_of(CHAT, COMPACT, reads(12)), max_input_tokens=5000).edits


@pytest.mark.parametrize(("thinking", "is_skipped"), [("", False), ("Hm.", True)])
def test_clearing_thinking_does_not_stop_early_clearing(prepare, thinking, is_skipped):
    steps = [Step("Hi.", user="Go.", thinking=thinking), *reads(40)]
    body = body_of(ANTHROPIC, "Go.", steps, model="claude-opus-5-5")
    result = prepare(body | {"context_management": CLEAR_THINKING}, ANTHROPIC, clear_above_tokens=1)
    assert (not result.edits, "clearing_skipped" in result.warnings) == (is_skipped, is_skipped)
