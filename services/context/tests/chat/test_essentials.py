"""No budget can cost a body its directive, its opening system text or its newest request."""

import json

import pytest

from ibex_context import ContextError, Message
from tests.support.blocks import say, text, words
from tests.support.conversations import Step, body_of
from tests.support.provider_rules import APIS, ARRAY

DIRECTIVE, SYSTEM = "Never restart a node.", "You are the help desk."


def after_a_greeting(api):
    steps = [Step("Hi!", user=words(1100)), Step("ok", user="Thanks")]
    body = body_of(api, "Unsent.", steps, system=SYSTEM)
    return body | {ARRAY[api]: [item for item in body[ARRAY[api]] if "Unsent." not in str(item)]}


@pytest.mark.parametrize("mode", ["system_first", "system_append", "user_prepend"])
@pytest.mark.parametrize("api", APIS)
def test_they_outlast_trimming_when_the_assistant_speaks_first(prepare, api, mode):
    done = prepare(
        after_a_greeting(api), api, directive=DIRECTIVE, mode=mode, max_input_tokens=1000
    )
    assert [json.dumps(done.body).count(one) for one in (DIRECTIVE, SYSTEM, "Thanks")] == [1, 1, 1]
    assert done.directive_present
    assert done.edits


def test_they_outlast_trimming_after_a_compaction(prepare):
    summary = say("assistant", [{"type": "compaction", "content": "So far."}, text("Go on.")])
    messages = [say("user", "Hi"), summary, say("user", words(1100))]
    body = {"system": SYSTEM, "messages": [*messages, say("assistant", "ok"), say("user", "Ta")]}
    done = prepare(body, "anthropic_messages", directive=DIRECTIVE, max_input_tokens=1000)
    assert done.body["system"] == f"{DIRECTIVE}\n\n{SYSTEM}"
    assert done.edits


@pytest.mark.parametrize("api", APIS)
def test_a_limit_too_small_for_them_is_refused(prepare, api):
    with pytest.raises(ContextError, match="allows 300 tokens"):
        prepare(after_a_greeting(api), api, directive=words(400), max_input_tokens=300)


def test_a_string_keeps_its_opening_system_message_too(assemble):
    said = [("assistant", "Hi!"), ("user", words(1100)), ("assistant", "ok"), ("user", "Thanks")]
    messages = [Message("system", SYSTEM), *(Message(*pair) for pair in said)]
    done = assemble(recent_messages=messages, trimming="stable", max_context_tokens=1000)
    assert done.assembled_context.startswith(f"system: {SYSTEM}\n")
    assert done.edits
