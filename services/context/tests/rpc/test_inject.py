from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ibex.context.v1 import context_pb2 as pb
from ibex_context import ContextError, inject
from tests.support import strategies
from tests.support.servers import refusal

D = "Reply in French."
DIRECTIVE = {"role": "system", "content": D}
SYSTEM, USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}
UNKNOWN_FIELD = b"\xfa\x3e\x03new"  # number 1007, three bytes


def wire(messages):
    return [pb.Message(**message) for message in messages]


def test_a_tool_loop_comes_back_whole(server):
    call = {
        "id": "c1",
        "name": "get_order",
        "arguments": '{"order": 9007199254740993, "qty": 3}',
        "extra_json": '{"extra_content":{"google":{"thought_signature":"c2ln"}}}',
    }
    messages = [
        USER,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": ""},
        {"role": "any role at all"},
    ]
    reply = server.inject(messages=messages, directive=D)
    assert list(reply.messages) == wire([DIRECTIVE, *messages])
    assert [m.HasField("content") for m in reply.messages] == [True, True, False, True, False]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"messages": [USER], "mode": "?"}, ("system_first", True, True)),
        ({"messages": [USER], "mode": " System_Append "}, ("system_append", True, True)),
        ({"messages": [SYSTEM], "mode": "user_prepend"}, ("user_prepend", False, False)),
        ({"messages": [DIRECTIVE], "skip_if_present": True}, ("system_first", False, True)),
        ({"messages": [DIRECTIVE]}, ("system_first", True, True)),
        ({"messages": [{"role": "system"}], "directive": ""}, ("system_first", False, False)),
    ],
)
def test_the_reply_says_what_happened(server, fields, expected):
    reply = server.inject(**{"directive": D, **fields})
    assert (reply.mode, reply.applied, reply.directive_present) == expected


@pytest.mark.parametrize("mode", ["system_first", "system_append", "user_prepend"])
@pytest.mark.parametrize("merge", [False, True])
def test_unknown_fields_survive_even_in_the_edited_message(server, mode, merge):
    messages = wire(
        {"role": role, "parts": [{"type": "text", "text": "x"}], "tool_calls": [{"id": "c"}]}
        for role in ("developer", "user", "assistant")
    )
    for message in messages:
        for piece in (message, message.parts[0], message.tool_calls[0]):
            piece.MergeFromString(UNKNOWN_FIELD)
    reply = server.inject(messages=messages, directive=D, mode=mode, merge_system=merge)
    assert reply.applied
    assert reply.SerializeToString().count(UNKNOWN_FIELD) == 9


def test_content_with_parts_is_refused_wherever_it_is(server):
    both = {**USER, "parts": [{"type": "text"}]}
    _, reason, _, details = refusal(server.inject, messages=[USER, USER, both], directive=D)
    assert (reason, details) == ("INVALID_FIELD", {"field": "messages[2].content"})


@given(
    strategies.conversations,
    st.sampled_from(["system_first", "system_append", "user_prepend"]),
    st.fixed_dictionaries({"merge_system": st.booleans(), "skip_if_present": st.booleans()}),
)
def test_the_rpc_agrees_with_the_function(server, messages, mode, options):
    fields = {"messages": wire(map(asdict, messages)), "directive": D, "mode": mode, **options}
    try:
        expected = inject(messages, D, mode, **options)
    except ContextError as error:
        expected = error
    if isinstance(expected, ContextError):
        assert refusal(server.inject, **fields)[1:3] == (expected.reason, expected.message)
    else:
        assert list(server.inject(**fields).messages) == wire(map(asdict, expected))
