import gzip
import threading

import pytest

from ibex.context.v1 import context_pb2 as pb
from tests.support.servers import PATIENCE, Server, scrape
from tests.support.stores import AGENT, METADATA, ORG, result

OTHER = "00000000-0000-4000-8000-000000000000"


def fates(reply):
    return [(used.memory_id, used.exclusion) for used in reply.memories_used]


def test_both_lookups_follow_the_documented_api_side_by_side(ask, memories):
    memories.barrier = threading.Barrier(2, timeout=PATIENCE)
    reply = ask(query="é" * 10_001, org_id=ORG.upper())
    assert dict(memories.requests) == {
        "hot": {"agent_id": AGENT, "limit": "20", "min_confidence": "0"},
        "search": {"agent_id": AGENT, "query": "é" * 10_000, "limit": 10, "min_confidence": 0},
    }
    assert fates(reply) == [("cold", "included"), ("hot", "included")]
    assert (reply.score_schema, reply.degraded_sources) == ("interim_v1", [])


def test_connections_are_reused(ask, memories):
    ask()
    opened = len(memories.connections)
    for _ in range(5):
        ask()
    assert len(memories.connections) == opened


@pytest.mark.parametrize(
    ("fields", "asked"),
    [
        ({"options": {"skip_hot_memories": True}}, ["search"]),
        ({"options": {"skip_cold_memories": True}}, ["hot"]),
        ({"query": " "}, ["hot"]),
        ({"memories": [{"content": "Mine."}]}, []),
        ({"org_id": ""}, []),
    ],
)
def test_only_what_the_request_lacks_is_looked_up(ask, memories, fields, asked):
    reply = ask(**fields)
    assert [name for name, _ in memories.requests] == asked
    assert (reply.score_schema, reply.degraded_sources) == ("interim_v1" if asked else "caller", [])


def test_scores_copies_and_conflicts(ask, memories):
    memories.replies = {
        "hot": [
            result("copy", 0.2, conflict_groups=["g1"]),
            result("chained", 0.4, conflict_groups=["g2"]),
            result("negative", -0.9, confidence=0),
        ],
        "search": [
            result("loser", 0.6, conflict_groups=["g1", "g2"]),
            result("copy", 0.8, confidence=0.4, conflict_groups=None),
        ],
    }
    reply = ask()
    assert fates(reply) == [
        ("copy", "included"),
        ("chained", "included"),  # its only rival was itself dropped
        ("negative", "included"),
        ("loser", "filter"),  # to a group that only the lower copy named
    ]
    best = reply.memories_used[0]
    figures = [best.composite_score, best.similarity, best.relevance_score, best.confidence]
    assert figures == pytest.approx([0.74, 0.8, 0.8, 0.4])


def test_a_bad_result_is_dropped_alone_and_counted(ask, server, memories):
    bad = [
        *(None, "s3cr3t", {}, {"similarity": 1, "memory": []}),
        *(result("a", similarity) for similarity in ["0.5", None, True, 7, float("nan")]),
        *(result(memory_id) for memory_id in ["", 7, "a\nb", "\ud800"]),
        *(result("a", content=content) for content in [None, ["s3cr3t"], "s3cr3t\ud800"]),
        *(
            result("a", category="a\x00"),
            result("a", confidence=-1),
            result("a", conflict_groups="g"),
        ),
        *(result("a", org_id=OTHER), result("a", agent_id=OTHER), result("a", agent_id=None)),
    ]
    memories.replies["hot"] = [*bad, result("hot")]
    name = 'ibex_context_results_rejected_total{source="hot_memories"}'
    before = scrape(server).get(name, 0)
    reply = ask(request_id="bad-results")
    assert (fates(reply), reply.degraded_sources) == (
        [("cold", "included"), ("hot", "included")],
        [],
    )
    server.logged(request_id="bad-results")
    assert scrape(server)[name] - before == len(bad)


GOOD_BODY = b'{"data": {"results": []}}'
JUNK = {
    "unavailable": ((503, {}, b'{"detail": {"code": "s3cr3t"}}'), "error (HTTP 503)"),
    "redirect": ((307, {"Location": "/v1/memories/hot?again"}, b""), "error (HTTP 307)"),
    "html": ((200, {}, b"<html>s3cr3t"), "bad_reply (no list of results)"),
    "wrong shape": ((200, {}, b'{"data": {"results": {}}}'), "bad_reply (no list of results)"),
    "deep": ((200, {}, b"[" * 100_000), "bad_reply (no list of results)"),
    "huge": ((200, {}, GOOD_BODY + b" " * 2**20), "bad_reply (too large)"),
    "compressed": (
        (200, {"Content-Encoding": "gzip"}, gzip.compress(GOOD_BODY)),
        "bad_reply (no list of results)",
    ),
    "cut short": (
        (200, {"Content-Length": 99, "Connection": "close"}, GOOD_BODY),
        "error (ClientPayloadError)",
    ),
}


@pytest.mark.parametrize("kind", JUNK)
def test_junk_fails_open_and_the_next_call_recovers(ask, server, memories, kind):
    memories.replies["hot"], logged = JUNK[kind]
    request_id = kind.replace(" ", "-")
    reply = ask(request_id=request_id)
    assert (fates(reply), reply.degraded_sources) == ([("cold", "included")], ["hot_memories"])
    assert reply.assembled_context.startswith("Be brief.")
    assert len(memories.requests) == 2
    assert server.logged(request_id=request_id)["hot_memories_lookup"] == logged
    memories.reset()
    assert ask().memories_included == 2


def test_down_and_back(ask, server, memories):
    ask()
    memories.stop()
    try:
        reply = ask(request_id="down")
    finally:
        memories.start()
    assert reply.degraded_sources == ["hot_memories", "cold_memories"]
    assert reply.assembled_context.startswith("Be brief.")
    assert ask().memories_included == 2
    server.logged(request_id="down")
    assert scrape(server)['ibex_context_lookups_total{outcome="error",source="cold_memories"}'] >= 1


@pytest.mark.parametrize("setting", ["cold_timeout_ms", "timeout", "deadline_ms"])
@pytest.mark.slow
def test_each_setting_ends_a_lookup_that_hangs(ask, memories, settings, setting):
    with Server(**settings | {setting: "50ms"}) as server:
        memories.delays["search"] = 60
        # Without the setting, the lookup would take all of this deadline but a few milliseconds.
        reply = ask(server, directive="Mine.", options={"skip_hot_memories": True}, timeout=15)
        assert (fates(reply), reply.degraded_sources) == ([], ["cold_memories"])
        assert 45 <= reply.metrics.cold_memory_retrieval_ms <= reply.metrics.total_ms < 14_000
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        assert server.lines(level="warning") == []


def test_a_slow_store_holds_up_no_call_that_does_not_use_it(ask, server, memories):
    memories.delays = {"hot": 60, "search": 60}
    request = pb.AssembleContextRequest(org_id=ORG, agent_id=AGENT, query="q")
    waiting = [
        server.stub.AssembleContext.future(request, timeout=PATIENCE, metadata=METADATA)
        for _ in range(50)
    ]
    assert ask(memories=[{"content": "Mine."}]).memories_included == 1
    assert not any(call.done() for call in waiting)
    memories.released.set()
    assert {call.result().memories_included for call in waiting} == {2}


def test_a_connection_that_the_service_has_closed_does_not_lose_the_search(ask, memories):
    ask()
    memories.hang_ups = 1
    reply = ask(options={"skip_hot_memories": True})
    assert (fates(reply), memories.hang_ups) == ([("cold", "included")], 0)
