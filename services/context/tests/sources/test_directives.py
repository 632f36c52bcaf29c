import json
import signal

import grpc
import pytest

from ibex.context.v1 import context_pb2 as pb
from ibex.context.v1.context_pb2_grpc import ContextAssemblyServiceStub
from tests.support.servers import PATIENCE, Server, refusal, scrape, wait_for
from tests.support.stores import AGENT, KEY, METADATA, ORG, VERSION, envelope

UNAVAILABLE = ("UNAVAILABLE", "DIRECTIVE_UNAVAILABLE")


@pytest.mark.parametrize("version", ["", VERSION, VERSION.upper()])
def test_the_stored_directive_is_used(ask, version):
    assert ask(directive_version_id=version).assembled_context.startswith("Be brief.\nText in")


@pytest.mark.parametrize("directive", ["Mine.", ""])
def test_a_directive_in_the_request_is_not_looked_up(ask, redis, directive):
    redis.client.delete(KEY)
    assert ask(directive=directive).assembled_context.startswith(directive or "Text in")


def test_only_an_empty_envelope_means_no_directive(ask, redis):
    redis.client.set(KEY, envelope(""))
    assert ask(directive_version_id=VERSION).assembled_context.startswith("Text in")


def test_an_expected_directive_that_is_not_looked_up_is_missing(ask):
    for fields in ({"directive": ""}, {"agent_id": ""}):
        assert refusal(ask, directive_version_id=VERSION, **fields)[1] == "DIRECTIVE_MISSING"


@pytest.mark.parametrize(
    ("stored", "outcome"),
    [
        (None, "miss"),
        (envelope(version_id="other"), "wrong_version"),
        (envelope(version_id=None), "wrong_version"),
        (envelope("", version_id="other"), "wrong_version"),
        *((junk, "bad_reply") for junk in ["", "s3cr3t", b"\xff", "[]", '{"v": 1}']),
        *((envelope(v=v), "bad_reply") for v in [2, "1", True, None]),
        *((envelope(content), "bad_reply") for content in [None, 7, "\ud800"]),
        pytest.param(envelope("a" * 2**20), "bad_reply", id="huge"),
    ],
)
def test_anything_but_the_expected_envelope_fails_closed(ask, redis, stored, outcome):
    redis.client.delete(KEY)
    if stored is not None:
        redis.client.set(KEY, stored)
    code, reason, message, _ = refusal(ask, directive_version_id=VERSION)
    assert (code, reason) == UNAVAILABLE
    assert message.endswith(f"({outcome})")


def test_a_key_of_another_type(ask, redis):
    redis.client.delete(KEY)
    redis.client.lpush(KEY, "x")
    assert refusal(ask)[:2] == UNAVAILABLE


def test_a_failed_directive_does_not_wait_for_memories(ask, redis, memories):
    redis.client.delete(KEY)
    memories.delays = {"hot": 60, "search": 60}
    assert refusal(ask, timeout=15)[:2] == UNAVAILABLE


@pytest.mark.slow
def test_down_and_back(ask, redis, settings):
    ask()
    redis.stop()
    try:
        assert refusal(ask)[:2] == UNAVAILABLE
        late_starter = Server(**settings)
    finally:
        redis.start()
    with late_starter:
        redis.client.set(KEY, envelope("Back."))
        assert ask().assembled_context.startswith("Back.")
        assert ask(late_starter).assembled_context.startswith("Back.")
        assert late_starter.lines(level="warning", error="ConnectionError")
        assert "s3cr3t" not in late_starter.output()


def test_slow_and_back_with_no_reply_going_to_the_wrong_call(ask, redis, server):
    other_agent = "00000000-0000-4000-8000-000000000000"
    redis.client.set(KEY[:-36] + other_agent, envelope("Another's."))
    ask()
    redis.process.send_signal(signal.SIGSTOP)
    try:
        request = pb.AssembleContextRequest(org_id=ORG, agent_id=other_agent)
        calls = [server.stub.AssembleContext.future(request, metadata=METADATA) for _ in range(4)]
        wait_for(lambda: scrape(server)["ibex_context_queued_calls"] == 4)
        for call in calls:
            call.cancel()
        wait_for(lambda: scrape(server)["ibex_context_queued_calls"] == 0)
        assert ask(directive="Mine.").memories_included == 2
    finally:
        redis.process.send_signal(signal.SIGCONT)
    for _ in range(8):
        assert ask().assembled_context.startswith("Be brief.")


@pytest.mark.slow
def test_a_lookup_that_runs_out_of_time_fails_closed(ask, redis, settings):
    with Server(**settings | {"directive_timeout_ms": "20ms"}) as server:
        redis.process.send_signal(signal.SIGSTOP)
        try:
            assert refusal(ask, server)[2].endswith("(timeout)")
        finally:
            redis.process.send_signal(signal.SIGCONT)


def test_a_miss_tells_a_retrying_client_to_stop(server, redis):
    policy = {"maxAttempts": 3, "retryableStatusCodes": ["UNAVAILABLE"], "backoffMultiplier": 1}
    policy |= {"initialBackoff": "0.05s", "maxBackoff": "0.05s"}
    config = json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": policy}]})
    request = pb.AssembleContextRequest(org_id=ORG, agent_id=AGENT)
    with grpc.insecure_channel(server.addr, [("grpc.service_config", config)]) as channel:

        def attempts():
            redis.client.config_resetstat()
            call = ContextAssemblyServiceStub(channel).AssembleContext
            assert refusal(call, request, timeout=PATIENCE, metadata=METADATA)[:2] == UNAVAILABLE
            return redis.client.info("commandstats")["cmdstat_get"]["calls"]

        redis.client.delete(KEY)
        assert attempts() == 1
        redis.client.lpush(KEY, "an error may pass")
        assert attempts() == 3


@pytest.mark.slow
def test_the_plain_redis_url_of_ibexs_compose_file(ask, redis, settings):
    env = {"REDIS_URL": f"{redis.url}?dial_timeout=3s&pool_size=10&protocol=3"}
    with Server(**settings | {"redis_url": ""}, env=env) as server:
        assert ask(server).assembled_context.startswith("Be brief.")
        assert server.lines(level="warning") == []
        redis.client.delete(KEY)
        reply = ask(server)
        assert (reply.memories_included, reply.degraded_sources) == (2, ["directive"])
        assert refusal(ask, server, directive_version_id=VERSION)[:2] == UNAVAILABLE
        assert (
            ask(server, agent_id="not a UUID", memories=[{"content": "M"}]).memories_included == 1
        )


@pytest.mark.slow
def test_a_stray_redis_url_stops_nothing(ask, settings):
    with Server(**settings | {"redis_url": ""}, env={"REDIS_URL": "cache:s3cr3t"}) as server:
        assert ask(server).memories_included == 2
        assert "s3cr3t" not in server.output()
