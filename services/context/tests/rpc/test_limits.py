import json
import random

import grpc
import pytest

from ibex.context.v1 import context_pb2 as pb
from tests.support.conversations import Call, Step, body_of
from tests.support.servers import Server, refusal

MIB = 2**20
USER = {"role": "user", "content": "a"}
DEFERRED = {"name": "f", "defer_loading": True}
METHODS = ["AssembleContext", "InjectDirective", "PrepareChat"]


def chat(messages, **fields):
    return {"body": json.dumps({"messages": messages, **fields})}


@pytest.fixture(scope="module")
def strict():
    limits = {"messages": 20, "parts": 100, "memories": 30, "tool_schemas": 40, "text_bytes": MIB}
    with Server(**{f"max_{name}": most for name, most in limits.items()}) as server:
        yield server


@pytest.mark.parametrize(
    ("rpc", "limit", "build"),
    [
        ("assemble", 20, lambda n: {"recent_messages": [USER] * n}),
        ("assemble", 30, lambda n: {"memories": [{"content": "a"}] * n}),
        ("assemble", 40, lambda n: {"tool_schemas": ["{}"] * n}),
        ("assemble", MIB, lambda n: {"directive": "é" * 9 + "a" * (n - 18)}),
        ("assemble", 100, lambda n: {"recent_messages": [{"role": "user", "parts": [{}] * n}]}),
        ("prepare", 20, lambda n: chat([USER] * n)),
        ("prepare", 30, lambda n: chat([]) | {"memories": [{"content": "a"}] * n}),
        ("prepare", 40, lambda n: chat([], tools=[{}] * n)),
        ("prepare", 40, lambda n: chat([], tools=[DEFERRED] * n) | {"api": "anthropic_messages"}),
        (
            "prepare",
            MIB,
            lambda n: chat([{"content": "éé"}] * 3) | {"directive": "a" * (n - 12)},
        ),
        ("prepare", 100, lambda n: chat([{"content": [{}] * (n - 1)}, {"tool_calls": [{}]}])),
        ("inject", 20, lambda n: {"messages": [USER] * n}),
        ("inject", 100, lambda n: {"messages": [{"tool_calls": [{}] * n}]}),
    ],
)
def test_each_limit_is_exact(strict, rpc, limit, build):
    call = getattr(strict, rpc)
    assert refusal(call, **build(limit + 1))[:2] == ("INVALID_ARGUMENT", "LIMIT_EXCEEDED")
    assert call(**build(limit)).ByteSize() > 0


@pytest.mark.parametrize(("steps", "words"), [(106, 8000), (6000, 10)], ids=["4 MiB", "10,000"])
def test_a_long_session_is_trimmed_and_not_refused(server, steps, words):
    work = [Step(calls=[Call(f"c{n}", f"{n} " + "word " * words)]) for n in range(steps)]
    reply = server.prepare(body=json.dumps(body_of("openai_chat", "TASK", work)))
    assert reply.tokens_used <= reply.token_limit < reply.tokens_before


def test_an_image_does_not_count_as_text(server):
    message = {"role": "user", "parts": [{"type": "image", "extra_json": "A" * 10 * MIB}]}
    assert server.assemble(recent_messages=[message]).assembled_context == "user: [image]"


def test_a_body_of_32_mib_is_prepared(server):
    body = chat([USER], padding="x" * (32 * MIB - 100))
    assert server.prepare(**body, directive="Be brief.").directive_present


def test_grpc_refuses_a_larger_request(server):
    assert refusal(server.inject, directive="a" * 33 * MIB)[0] == "RESOURCE_EXHAUSTED"
    assert server.inject(directive="a").applied


def test_a_reply_past_the_size_limit_is_refused(server):
    _, reason, _, details = refusal(server.assemble, memories=[{"content": "&" * 7 * MIB}])
    assert (reason, details) == ("LIMIT_EXCEEDED", {"field": "reply"})


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("payload", [b"\xff\xff\xff", b"\x12\x02\xc3\x28", b"\x12\x05abc"])
def test_bytes_that_do_not_decode(server, method, payload):
    assert refusal(server.raw, method, payload)[:2] == ("INVALID_ARGUMENT", "MALFORMED_REQUEST")


def test_a_call_with_no_message(server):
    call = server.channel.stream_unary("/ibex.context.v1.ContextAssemblyService/InjectDirective")
    assert refusal(call, iter(()), timeout=30)[1] == "MALFORMED_REQUEST"


@pytest.mark.parametrize("method", METHODS)
def test_random_and_truncated_bytes_harm_nothing(server, method):
    rng = random.Random(5)
    whole = pb.AssembleContextRequest(
        directive="d", recent_messages=[USER] * 3, memories=[{"content": "é", "score": 1}]
    ).SerializeToString()
    payloads = [whole[:n] for n in range(len(whole))]
    payloads += [rng.randbytes(rng.randrange(40)) for _ in range(200)]
    codes = set()
    for payload in payloads:
        try:
            server.raw(method, payload)
        except grpc.RpcError as error:
            codes.add(error.code().name)
    assert codes == {"INVALID_ARGUMENT"}
    assert server.inject(directive="a").applied


@pytest.mark.parametrize(
    ("method", "prefix", "unit"),
    [
        ("AssembleContext", b"", b"\x42\x00"),
        ("AssembleContext", b"", b"\x8a\x02\x00"),
        ("AssembleContext", b"\x42\xc0\x8d\xb7\x01", b"\x82\x02\x00"),
        ("InjectDirective", b"\x0a\xc0\x8d\xb7\x01", b"\x8a\x02\x00"),
    ],
    ids=["messages", "memories", "parts", "tool calls"],
)
def test_a_million_empty_items_are_refused_before_they_are_decoded(strict, method, prefix, unit):
    _, reason, _, details = refusal(strict.raw, method, prefix + unit * 1_000_000)
    assert (reason, details) == ("LIMIT_EXCEEDED", {"field": "request"})


@pytest.mark.parametrize("tail", [b"\x42", b"\x42\x7f", b"\xff" * 11, b"\x0f"])
def test_a_large_request_that_ends_badly(server, tail):
    payload = pb.AssembleContextRequest(directive="a" * MIB).SerializeToString() + tail
    assert refusal(server.raw, "AssembleContext", payload)[1] == "MALFORMED_REQUEST"


def test_every_limit_can_be_reached_at_once(strict):
    message = dict.fromkeys(["content", "name", "tool_call_id"], "a") | {"extra_json": "a" * 50_000}
    reply = strict.assemble(
        recent_messages=[{"role": "ai", **message, "tool_calls": [{"id": "c"}] * 5}] * 20,
        memories=[{"content": "a", "score": 1}] * 30,
        tool_schemas=["{}"] * 40,
    )
    assert reply.memories_included == 30


@pytest.mark.parametrize("method", METHODS)
def test_a_group_cannot_hide_fields_from_the_count(server, method):
    payload = bytes.fromhex("7b42060affffffff077c") + b"\x42\x00" * 4_000_000
    assert refusal(server.raw, method, payload)[1] == "MALFORMED_REQUEST"
