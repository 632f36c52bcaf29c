"""Calls as the IBEX proxy makes them, from its field numbers alone and with none of our stubs."""

import struct
from collections import defaultdict

import pytest
from google.protobuf import empty_pb2, unknown_fields

from tests.support.servers import Server, refusal, run_cli
from tests.support.stores import AGENT, METADATA, ORG, SERVICE_TOKEN, VERSION

OTHER = "00000000-0000-4000-8000-000000000000"


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode(*fields):
    values = [(n, v.encode() if isinstance(v, str) else v) for n, v in fields]
    return b"".join(varint(n << 3 | 2) + varint(len(v)) + v for n, v in values)


def decode(data):
    fields = defaultdict(list)
    for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data)):
        fields[field.field_number].append(field.data)
    return fields


def call(server, contents, model="gpt-4o"):
    request = encode(
        *[(1, AGENT), (2, ORG), (3, OTHER), (4, contents[-1]), (5, model), (6, VERSION)],
        *[(8, encode((1, "user"), (2, content))) for content in contents],
        *[(9, b""), (10, "r-1"), (11, "t-1"), (12, "s-1")],
        (13, encode((1, ORG), (2, "a field that we do not read"), (3, AGENT))),
    )
    return decode(server.raw("AssembleContext", request, metadata=METADATA))


def test_ids_alone_get_the_directive_and_memories_but_no_history(server):
    reply = call(server, ["What is new?"])
    text = reply[1][0].decode()
    assert text.startswith("Be brief.\n")
    assert "About cold." in text
    assert "What is new?" not in text
    assert (reply[3], reply[6]) == ([2], [])
    assert reply[2] == [reply[5][0] + reply[7][0]]
    assert [reply[n] for n in (9, 10, 11, 12)] == [[b"r-1"], [b"t-1"], [b"s-1"], [b"interim_v1"]]
    assert decode(reply[8][0])[9] == [2]
    used = decode(reply[4][0])
    assert [used[n] for n in (1, 6, 7, 8)] == [[b"cold"], [1], [b"factual"], [b"included"]]
    floats = [struct.unpack("<f", struct.pack("<I", *used[n]))[0] for n in (2, 3, 9, 10)]
    assert floats == pytest.approx([0.575, 0.5, 0.5, 1])
    assert used[11][0] > 0


@pytest.mark.parametrize(("model", "memories_fit"), [("gpt-4.1", True), ("gpt-4o", False)])
def test_the_proxys_largest_conversation(server, model, memories_fit):
    reply = call(server, [("word " * 210)[:1048]] * 1000, model)
    lines = reply[1][0].decode().splitlines()
    assert lines[0] == "Be brief."
    assert len(lines) == (9 if memories_fit else 2)


def test_history_can_still_be_asked_for(ask):
    reply = ask(recent_messages=[{"role": "user", "content": "Hi"}], include_history=True)
    assert "\n\nuser: Hi\n\n" in reply.assembled_context


def test_the_start_up_probe(server):
    assert refusal(server.raw, "SearchMemories", b"", metadata=METADATA)[0] == "UNIMPLEMENTED"
    assert refusal(server.raw, "SearchMemories", b"")[0] == "UNAUTHENTICATED"


@pytest.mark.parametrize(
    ("fields", "code", "reason"),
    [
        *(
            ({"principal_context": principal}, "PERMISSION_DENIED", "PRINCIPAL_MISMATCH")
            for principal in (
                {"org_id": OTHER, "agent_id": AGENT},
                {"org_id": ORG, "agent_id": OTHER},
                {},
            )
        ),
        *(
            (ids, "INVALID_ARGUMENT", "INVALID_FIELD")
            for ids in (
                {"org_id": f"{ORG}:directive:x"},
                {"agent_id": f"{AGENT}\n"},
                {"agent_id": "../x"},
            )
        ),
    ],
)
def test_doubtful_ids_reach_no_store(ask, redis, memories, fields, code, reason):
    redis.client.config_resetstat()
    assert refusal(ask, **fields)[:2] == (code, reason)
    assert memories.requests == []
    assert "cmdstat_get" not in redis.client.info("commandstats")


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"redis_url": "redis://127.0.0.1:1", "grpc_service_token": ""}, "GRPC_SERVICE_TOKEN"),
        ({"memory_base_url": "http://127.0.0.1:1", "grpc_service_token": ""}, "GRPC_SERVICE_TOKEN"),
        ({"redis_url": "http://:s3cr3t@127.0.0.1"}, "REDIS_URL"),
        ({"redis_url": "redis://user:s3cr3t"}, "REDIS_URL"),
        ({"redis_url": "redis://127.0.0.1:1/0?s3cr3t=1"}, "REDIS_URL"),
        ({"redis_url": "redis://127.0.0.1:1/s3cr3t"}, "REDIS_URL"),
        ({"memory_base_url": "http://user:s3cr3t"}, "MEMORY_BASE_URL"),
        (
            {"memory_base_url": "http://u:s3cr3t@127.0.0.1", "memory_api_token": "t"},
            "MEMORY_BASE_URL",
        ),
    ],
)
@pytest.mark.slow
def test_an_unsafe_or_broken_store_setting_stops_start_up(given, said):
    done = run_cli(
        "serve", **{"grpc_service_token": SERVICE_TOKEN, "grpc_addr": "127.0.0.1:0"} | given
    )
    [line] = done.stderr.splitlines()
    assert said in line
    assert "s3cr3t" not in line


NO_EXTRA = "import sys; sys.modules.update(redis=None, aiohttp=None)"


@pytest.mark.parametrize(("name", "scheme"), [("redis_url", "redis"), ("memory_base_url", "http")])
@pytest.mark.slow
def test_a_store_without_the_extra_is_a_clear_error(name, scheme):
    given = {name: f"{scheme}://127.0.0.1:1", "grpc_service_token": SERVICE_TOKEN}
    with pytest.raises(AssertionError, match=rf"{name.upper()}: needs the sources extra"):
        Server(prelude=NO_EXTRA, **given)


def test_with_no_store_nothing_is_looked_up_and_no_extra_is_needed(monkeypatch, redis):
    monkeypatch.setenv("REDIS_URL", redis.url)
    with Server(prelude=NO_EXTRA) as server:
        assert server.assemble(org_id=ORG, agent_id="any", query="q").assembled_context == ""
