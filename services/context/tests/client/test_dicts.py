from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types import chat

from ibex.context.v1 import context_pb2 as pb
from ibex_context import ContextFormatter, FormatRequest
from ibex_context.client.dicts import from_proto, to_proto
from ibex_context.client.prompts import to_prompt_message
from ibex_context.rpc.mapping import read_message

text = st.text(st.characters(codec="utf-8"), max_size=4)
scalars = st.none() | st.booleans() | st.integers(-(2**80), 2**80) | st.floats(allow_nan=False)
values = st.recursive(
    scalars | text,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(text, inner, max_size=2),
    max_leaves=4,
)


def objects(**known):
    unknown = st.dictionaries(text.filter(lambda key: key not in known), values, max_size=2)
    return st.builds(dict.__or__, st.fixed_dictionaries({}, optional=known), unknown)


loose = text | values
parts = objects(
    type=st.sampled_from(["text", "image_url", "tool_use", "tool_result"]) | loose,
    text=loose,
    content=loose | st.lists(objects(type=st.just("text") | loose, text=loose), max_size=2),
    input=values,
)
calls = objects(
    id=loose,
    type=st.sampled_from(["function", "custom"]) | loose,
    function=objects(name=loose, arguments=loose) | values,
    custom=objects(name=loose, input=loose) | values,
)
messages = objects(
    role=loose,
    content=st.none() | text | st.lists(parts | text, max_size=3),
    tool_calls=st.none() | st.lists(calls, max_size=2),
    function_call=objects(name=loose, arguments=loose) | values,
    tool_call_id=loose,
    name=loose,
)


def round_trip(message):
    return from_proto(pb.Message.FromString(to_proto(message, "m").SerializeToString()))


def rendered(message):
    request = FormatRequest(recent_messages=[read_message(to_prompt_message(message, "m"))])
    return ContextFormatter().format(request).assembled_context


@given(st.lists(messages, max_size=3))
def test_generated_conversations_come_back_the_same(conversation):
    original = deepcopy(conversation)
    for back, sent in zip(map(round_trip, conversation), original, strict=True):
        assert back in (sent, {"content": None} | sent)
    assert conversation == original


FUNCTION = {"name": "get_order", "arguments": '{"order": 9007199254740993}'}
REPLY = chat.ChatCompletionMessage(
    role="assistant",
    tool_calls=[
        chat.ChatCompletionMessageFunctionToolCall(
            id="c1", type="function", function=FUNCTION, extra_content={"signature": "c2ln"}
        ),
        chat.ChatCompletionMessageCustomToolCall(
            id="c2", type="custom", custom={"name": "sql", "input": "SELECT 1"}
        ),
    ],
)
OPENAI_MESSAGES = [
    chat.ChatCompletionDeveloperMessageParam(role="developer", content="Be brief.", name="ops"),
    chat.ChatCompletionSystemMessageParam(role="system", content=""),
    chat.ChatCompletionUserMessageParam(
        role="user",
        content=[
            chat.ChatCompletionContentPartTextParam(type="text", text=""),
            chat.ChatCompletionContentPartImageParam(
                type="image_url", image_url={"url": "data:image/png;base64,AAAA", "detail": "low"}
            ),
            chat.ChatCompletionContentPartInputAudioParam(
                type="input_audio", input_audio={"data": "AAAA", "format": "wav"}
            ),
        ],
    ),
    chat.ChatCompletionAssistantMessageParam(role="assistant", function_call=FUNCTION),
    chat.ChatCompletionAssistantMessageParam(
        role="assistant",
        content=[chat.ChatCompletionContentPartRefusalParam(type="refusal", refusal="No.")],
    ),
    chat.ChatCompletionToolMessageParam(role="tool", tool_call_id="c1", content="shipped"),
    chat.ChatCompletionFunctionMessageParam(role="function", name="get_order", content=None),
    REPLY.model_dump(),
    REPLY.model_dump(exclude_none=True),
]


@pytest.mark.parametrize("message", OPENAI_MESSAGES)
def test_openai_messages_come_back_the_same(message):
    assert round_trip(message) == {"content": None} | message


def test_every_kind_of_tool_call_renders():
    message = REPLY.model_dump() | {"function_call": {"name": "old", "arguments": "{}"}}
    message["tool_calls"].append({"function": {"name": "add", "arguments": {"n": 2**64}}})
    assert rendered(message).splitlines() == [
        "assistant:",
        'tool_call: [c1] get_order {"order": 9007199254740993}',
        "tool_call: [c2] sql SELECT 1",
        'tool_call: add {"n":18446744073709551616}',
        "tool_call: old {}",
    ]


IMAGE = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}


@pytest.mark.parametrize(
    ("part", "shown"),
    [
        (
            {"type": "tool_use", "id": "t1", "name": "weather", "input": {"city": "Zürich"}},
            '[tool_use] [t1] weather {"city":"Zürich"}',
        ),
        (
            {"type": "tool_result", "tool_use_id": "t1", "content": "4 °C"},
            "[tool_result] [t1] 4 °C",
        ),
        (
            {"type": "tool_result", "content": [{"type": "text", "text": "Map:"}, IMAGE]},
            "[tool_result] Map:\n[image]",
        ),
    ],
)
def test_anthropic_parts_render_and_come_back_the_same(part, shown):
    message = {"role": "user", "content": [part]}
    assert rendered(message) == f"user: {shown}"
    assert round_trip(message) == message
