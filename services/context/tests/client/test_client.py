import asyncio
import json
import pickle
import socket
import traceback
from dataclasses import replace
from unittest.mock import AsyncMock

import grpc
import pytest

from ibex.context.v1 import context_pb2 as pb
from ibex_context import ContextError, ScoredMemory
from ibex_context.client import AsyncClient, Client, ServiceError
from ibex_context.client.gateways import GatewayClient
from tests.support.conversations import Step, body_of
from tests.support.servers import PATIENCE

USER = {"role": "user", "content": "Hi"}
LONE = "s3cr3t\ud83d"


@pytest.fixture(params=["sync", "asyncio"])
def call(request, server):
    def sync(method, *args, addr=server.addr, deadline=PATIENCE, **kwargs):
        with Client(addr, timeout=deadline) as client:
            return getattr(client, method)(*args, **kwargs)

    async def awaited(method, *args, addr=server.addr, deadline=PATIENCE, **kwargs):
        async with AsyncClient(addr, timeout=deadline) as client:
            return await getattr(client, method)(*args, **kwargs)

    return sync if request.param == "sync" else lambda *a, **k: asyncio.run(awaited(*a, **k))


def test_assemble(call):
    reply = call(
        "assemble",
        recent_messages=[USER],
        memories=[
            ScoredMemory("m0", "Hm.", score=0),
            ScoredMemory("m1", "Likes tea.", "preference"),
        ],
        max_memories=1,
        tool_schemas=[{"name": "brew"}, "steep"],
        nonce="N",
        directive=None,
    )
    assert reply.assembled_context.split("\n\n")[1:] == [
        "user: Hi",
        '<ibex_memory nonce="N" id="m1" category="preference">\nLikes tea.\n</ibex_memory>',
        'tools:\n{"name":"brew"}\nsteep',
    ]


def test_inject(call):
    cached = {"type": "text", "text": "Rules.", "cache_control": {"type": "ephemeral"}}
    messages = [{"role": "developer", "content": [cached]}, {**USER, "seed": 2**70}]
    result = call("inject", messages, "Be brief.", "system_append", merge_system=True)
    assert result.messages == [
        {"role": "system", "content": [cached, {"type": "text", "text": "Be brief."}]},
        messages[1],
    ]
    assert (result.applied, result.mode, result.directive_present) == (True, "system_append", True)


def test_a_reply_larger_than_grpcs_default_limit(call):
    message = {**USER, "image": "A" * 5_000_000}
    assert call("inject", [message], "d").messages[1] == message


def test_an_error_carries_the_status_and_the_reason(call):
    with pytest.raises(ServiceError) as caught:
        call("assemble", nonce="!")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.reason) == (grpc.StatusCode.INVALID_ARGUMENT, "INVALID_FIELD")
    assert error.details == {"field": "nonce"}


@pytest.mark.parametrize("limit", ["deadline", "timeout"])
def test_a_silent_server_meets_the_deadline(call, limit):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ServiceError) as caught:
        call("assemble", addr=f"127.0.0.1:{silent.getsockname()[1]}", **{limit: 0.05})
    assert (caught.value.code, caught.value.reason) == (grpc.StatusCode.DEADLINE_EXCEEDED, "")


@pytest.mark.parametrize(
    ("fields", "path", "rule"),
    [
        ({"directive": LONE}, "directive", "surrogate"),
        ({"tool_schemas": [{"s3cr3t": LONE}]}, "tool_schemas[0].*", "surrogate"),
        ({"memories": [ScoredMemory("m", LONE)]}, "memories[0].content", "surrogate"),
        ({"recent_messages": [{"content": LONE}]}, "recent_messages[0].content", "surrogate"),
        ({"recent_messages": [USER, {"x": [LONE]}]}, "recent_messages[1].*[0]", "surrogate"),
        ({"recent_messages": [{LONE: 1}]}, "recent_messages[0].*", "surrogate"),
        ({"recent_messages": [{"x": b"s3cr3t"}]}, "recent_messages[0].*", "JSON"),
        (
            {"recent_messages": [{"content": 7}]},
            "recent_messages[0].content",
            "string or a list, not a number",
        ),
        ({"recent_messages": [object()]}, "recent_messages[0]", "must be a dict"),
        ({"tool_schemas": {"name": "s3cr3t"}}, "tool_schemas", "must be a list"),
        ({"tool_schemas": "s3cr3t"}, "tool_schemas", "must be a list"),
        ({"memories": [{"content": "s3cr3t"}]}, "memories[0]", "must be a ScoredMemory"),
        ({"memories": [ScoredMemory(7, "s3cr3t")]}, "memories", "wrong type"),
        ({"max_context_tokens": 2**31}, "max_context_tokens", "wrong type or range"),
        ({"max_memories": "s3cr3t"}, "max_memories", "wrong type"),
    ],
)
def test_input_that_cannot_be_sent_gets_a_clear_error(call, fields, path, rule):
    with pytest.raises(ContextError, match=rule) as caught:
        call("assemble", **fields)
    assert caught.value.details == {"field": path}
    assert "s3cr3t" not in "".join(traceback.format_exception(caught.value))


def test_a_lone_surrogate_in_a_directive_to_inject(call):
    with pytest.raises(ContextError, match="directive: has a lone surrogate"):
        call("inject", [USER], LONE)


def test_none_leaves_a_field_out(call):
    reply = call("assemble", recent_messages=[USER], memories=None, tool_schemas=None, model=None)
    assert reply.assembled_context == "user: Hi"


def test_a_misspelt_keyword_is_not_swallowed_as_a_refusal(call):
    with pytest.raises(TypeError, match="directve"):
        call("assemble", directve="d")


def test_equal_extras_merge_in_any_key_order(call):
    messages = [{"role": "system", "x": 1, "y": 2}, {"role": "system", "y": 2, "x": 1}]
    merged = call("inject", messages, "d", merge_system=True).messages
    assert merged == [{"role": "system", "content": "d", "x": 1, "y": 2}]


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_prepare_agrees_with_the_library(call, library, form):
    body = form(
        body_of("anthropic_messages", "Task.", [Step("word " * 900, user="Go.")], seed=10**29)
    )
    options = {"directive": "D", "nonce": "N", "max_input_tokens": 600, "mode": "sideways"}
    options |= {"api": "anthropic_messages", "memories": [ScoredMemory("m", "Likes tea.")]}
    remote, local = call("prepare", body, **options), library.prepare(body, **options)
    assert type(remote.body) is type(body)
    assert [used.exclusion for used in remote.memories_used] == ["included"]
    assert (remote.warnings, remote.edits[0].action) == (["unknown_mode"], "clipped")
    assert remote == replace(local, memories_used=remote.memories_used, model_entry=None)


def test_hoisting_and_an_unknown_mode(call):
    rules = [{"role": "system", "content": text} for text in ("Be brief.", "Use euros.")]
    messages = [rules[0], USER, {"role": "assistant", "content": "Yes?"}, rules[1], USER]
    result = call("inject", messages, "D", "user-prepend", merge_system=True, hoist_system=True)
    merged = {"role": "system", "content": "D\n\nBe brief.\n\nUse euros."}
    assert result.messages == [merged, *messages[1:3], USER]
    assert (result.mode, result.warnings) == ("system_first", ("unknown_mode",))


def test_a_gateways_deadline_grows_with_the_body():
    async def deadline(size):
        async with GatewayClient("127.0.0.1:0", timeout=1) as client:
            client._stub = AsyncMock()
            client._stub.PrepareChat.return_value = pb.PrepareChatResponse(body="{}")
            await client.prepare_for({}, {"x": "x" * size}, "openai_chat", {})
            return client._stub.PrepareChat.call_args.kwargs["timeout"]

    assert [round(asyncio.run(deadline(size))) for size in (10, 30_000_000)] == [1, 31]
