"""PrepareChat makes the same lookups as AssembleContext."""

import json

import pytest

from tests.support.conversations import Call, Step, body_of
from tests.support.provider_rules import APIS
from tests.support.servers import refusal
from tests.support.stores import AGENT, KEY, METADATA, ORG, VERSION, envelope


@pytest.fixture
def prepare(server, request):
    def call(api="openai_chat", **fields):
        body = body_of(api, "First.", [Step("Yes?", user="Newest."), Step(calls=[Call("c", "4")])])
        ids = {"org_id": ORG, "agent_id": AGENT, "session_id": request.node.name}
        return server.prepare(api=api, body=json.dumps(body), metadata=METADATA, **ids | fields)

    return call


@pytest.mark.parametrize("api", APIS)
def test_ids_alone_get_the_directive_and_memories_for_the_newest_user_message(
    prepare, memories, api
):
    reply = prepare(api)
    assert dict(memories.requests)["search"]["query"] == "Newest."
    assert all(text in reply.body for text in ("Be brief.", "About hot.", "About cold."))


def test_the_stored_mode_applies_unless_the_request_has_one(prepare, redis):
    redis.client.set(KEY, envelope(injection_mode="user_prepend"))
    assert (prepare().mode, prepare(mode="system_append").mode) == ("user_prepend", "system_append")


def test_memories_fail_open_and_the_directive_fails_closed(prepare, redis, memories):
    memories.replies["hot"] = 503, {}, b""
    assert prepare(query="Mine.").degraded_sources == ["hot_memories"]
    assert dict(memories.requests)["search"]["query"] == "Mine."
    redis.client.delete(KEY)
    assert refusal(prepare)[1] == "DIRECTIVE_UNAVAILABLE"
    assert refusal(prepare, directive="", directive_version_id=VERSION)[1] == "DIRECTIVE_MISSING"
    assert refusal(prepare, principal_context={})[1] == "PRINCIPAL_MISMATCH"
