from copy import deepcopy
from dataclasses import fields, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ibex_context import ContentPart, ContextError, Message, inject
from tests.support import strategies

D = "Reply in French."
PREFIX = f"[DIRECTIVE]: {D}\n\n"
MODES = ["system_first", "system_append", "user_prepend"]
DIRECTIVE = Message("system", D)
SYSTEM, DEVELOPER = Message("system", "Be brief."), Message(" Developer", "Be kind.")
USER, ASSISTANT = Message("user", "Hi"), Message("assistant", "Hello")
CACHED = ContentPart("text", "House rules.", '{"cache_control":{"type":"ephemeral"}}')
IMAGE, RESULT = ContentPart("image_url", "", '{"url":"x"}'), ContentPart("tool_result", "42")


@pytest.mark.parametrize(
    ("mode", "messages", "expected"),
    [
        ("system_first", [SYSTEM, USER], [DIRECTIVE, SYSTEM, USER]),
        ("system_first", [], [DIRECTIVE]),
        ("", [SYSTEM], [DIRECTIVE, SYSTEM]),
        ("sideways", [SYSTEM], [DIRECTIVE, SYSTEM]),
        (" System_Append ", [SYSTEM, DEVELOPER, USER], [SYSTEM, DEVELOPER, DIRECTIVE, USER]),
        ("system_append", [USER, SYSTEM], [DIRECTIVE, USER, SYSTEM]),
        ("system_append", [SYSTEM], [SYSTEM, DIRECTIVE]),
        ("user_prepend", [SYSTEM, USER, USER], [SYSTEM, Message("user", PREFIX + "Hi"), USER]),
        ("user_prepend", [Message("user")], [Message("user", PREFIX)]),
        ("user_prepend", [SYSTEM, ASSISTANT], [SYSTEM, ASSISTANT]),
    ],
)
def test_modes(mode, messages, expected):
    assert inject(messages, D, mode) == expected


def test_user_prepend_keeps_every_other_field():
    marked = {field.name: f"its {field.name}" for field in fields(Message)}
    message = Message(**marked | {"role": "user", "parts": ()})
    assert inject([message], "D", "user_prepend") == [
        replace(message, content="[DIRECTIVE]: D\n\nits content")
    ]


def test_a_directive_goes_in_untrimmed():
    assert inject([], " a\n") == [Message("system", " a\n")]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("blank", ["", " \n"])
def test_a_blank_directive_gives_a_copy(mode, blank):
    messages = [SYSTEM, DEVELOPER, USER]
    result = inject(messages, blank, mode, merge_system=True)
    assert result == messages
    assert result is not messages


@pytest.mark.parametrize(
    ("parts", "at"), [([IMAGE], 0), ([RESULT, RESULT, IMAGE, RESULT], 2), ([RESULT], 1)]
)
def test_user_prepend_adds_a_part_after_leading_tool_results(parts, at):
    [message] = inject([Message("user", parts=parts)], D, "user_prepend")
    assert message == Message("user", parts=(*parts[:at], ContentPart("text", PREFIX), *parts[at:]))


@pytest.mark.parametrize(
    ("mode", "text"),
    [
        ("system_first", f"{D}\n\nBe brief.\n\nBe kind."),
        ("system_append", f"Be brief.\n\nBe kind.\n\n{D}"),
    ],
)
def test_merge_joins_the_leading_block(mode, text):
    messages = [SYSTEM, Message("system"), DEVELOPER, USER, SYSTEM]
    assert inject(messages, D, mode, merge_system=True) == [Message("system", text), USER, SYSTEM]


def test_merge_keeps_parts_names_and_extras():
    messages = [Message("system", parts=[CACHED], name="ops"), replace(SYSTEM, extra_json="{}")]
    assert inject(messages, D, "system_append", merge_system=True) == [
        Message(
            "system",
            parts=(CACHED, ContentPart("text", f"Be brief.\n\n{D}")),
            name="ops",
            extra_json="{}",
        )
    ]


@pytest.mark.parametrize("field", ["name", "extra_json"])
def test_merge_refuses_to_choose_between_values(field):
    messages = [replace(SYSTEM, **{field: "1"}), replace(SYSTEM, **{field: "2"})]
    with pytest.raises(ContextError, match=field):
        inject(messages, D, merge_system=True)


def test_merge_has_no_effect_on_user_prepend():
    assert inject([SYSTEM, DEVELOPER], D, "user_prepend", merge_system=True) == [SYSTEM, DEVELOPER]


@pytest.mark.parametrize(
    ("mode", "messages"),
    [
        ("system_first", [SYSTEM, DIRECTIVE]),
        ("system_first", [Message("system", D + " Or not.")]),
        ("system_first", [Message("system", D + "\nOr not.")]),
        ("system_first", [Message("user", D)]),
        ("system_first", [Message("system", parts=[ContentPart("image_url", D)])]),
        ("system_append", [DIRECTIVE, SYSTEM]),
        ("system_append", [Message("system", "Never " + D)]),
        ("system_append", [USER, DIRECTIVE]),
        ("user_prepend", [Message("user", PREFIX[:-1] + "Or not.")]),
        ("user_prepend", [USER, Message("user", PREFIX)]),
    ],
)
def test_a_near_miss_is_not_skipped(mode, messages):
    assert inject(messages, D, mode, skip_if_present=True) == inject(messages, D, mode) != messages


@given(strategies.conversations, st.sampled_from(MODES))
def test_no_message_is_lost_reordered_or_changed(messages, mode):
    original = deepcopy(messages)
    result = inject(messages, D, mode)
    assert messages == original
    assert result is not messages
    if mode != "user_prepend":
        result.remove(DIRECTIVE)
        assert result == messages
        return
    first_user = [i for i, m in enumerate(messages) if m.role.strip().lower() == "user"][:1]
    assert [i for i, (a, b) in enumerate(zip(result, messages, strict=True)) if a != b] == (
        first_user
    )
    for index in first_user:
        new, old = result[index], messages[index]
        assert replace(new, content=old.content, parts=old.parts) == old
        assert [part for part in new.parts if part.text != PREFIX] == list(old.parts)
        assert new.content == (old.content if old.parts else PREFIX + (old.content or ""))


@given(strategies.conversations, strategies.texts, st.sampled_from(MODES), st.booleans())
def test_a_retry_never_doubles_the_directive(messages, directive, mode, merge):
    messages = [replace(message, name="", tool_call_id="") for message in messages]
    once = inject(messages, directive, mode, merge_system=merge)
    assert inject(once, directive, mode, merge_system=merge, skip_if_present=True) == once


@pytest.mark.parametrize(
    ("directive", "mode", "expected"),
    [
        (D, "system_append", [SYSTEM, DEVELOPER, DIRECTIVE, USER, ASSISTANT]),
        (D, "user_prepend", [SYSTEM, DEVELOPER, Message("user", PREFIX + "Hi"), ASSISTANT]),
        ("", "system_first", [SYSTEM, DEVELOPER, USER, ASSISTANT]),
    ],
)
def test_hoisting_comes_before_the_directive(directive, mode, expected):
    messages = [SYSTEM, USER, DEVELOPER, ASSISTANT]
    assert inject(messages, directive, mode, hoist_system=True) == expected


def test_a_retry_still_hoists_and_merges():
    options = {"merge_system": True, "skip_if_present": True, "hoist_system": True}
    assert inject([DIRECTIVE, USER, SYSTEM], D, "system_append", **options) == [
        Message("system", f"{D}\n\nBe brief."),
        USER,
    ]
