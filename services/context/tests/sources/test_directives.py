import signal

import pytest

from ibex.context.v1 import context_pb2 as pb
from tests.support.servers import Server, refusal, scrape, wait_for
from tests.support.stores import KEY, METADATA, ORG, VERSION, envelope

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


def test_a_lookup_that_runs_out_of_time_fails_closed(ask, redis, settings):
    with Server(**settings | {"directive_timeout_ms": "20ms"}) as server:
        redis.process.send_signal(signal.SIGSTOP)
        try:
            assert refusal(ask, server)[2].endswith("(timeout)")
        finally:
            redis.process.send_signal(signal.SIGCONT)
