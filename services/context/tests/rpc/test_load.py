"""Many calls at once, against a real server."""

import threading

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from ibex.context.v1 import context_pb2 as pb
from tests.support.servers import (
    PATIENCE,
    SERVICE,
    SLOW_ASSEMBLY,
    Server,
    refusal,
    scrape,
    wait_for,
)


def start(server, timeout=PATIENCE, **fields):
    return server.stub.AssembleContext.future(pb.AssembleContextRequest(**fields), timeout=timeout)


@pytest.mark.parametrize("words", [50, 20_000])
def test_a_burst_is_served_and_each_caller_sees_only_its_own_text(server, words):
    texts = [f"caller{number:03} " * words for number in range(100)]
    assemblies = [start(server, memories=[{"content": text}]) for text in texts]
    injections = [
        server.stub.InjectDirective.future(pb.InjectDirectiveRequest(directive=t), timeout=PATIENCE)
        for t in texts
    ]
    for text, assembly, injection in zip(texts, assemblies, injections, strict=True):
        prompt = assembly.result().assembled_context
        assert text in prompt
        assert prompt.count("caller") == words
        assert [message.content for message in injection.result().messages] == [text]
    assert len({assembly.result().nonce for assembly in assemblies}) == 100


def test_overload_is_refused_and_counted_while_health_answers():
    with Server(prelude=SLOW_ASSEMBLY, metrics_addr="127.0.0.1:0") as server:
        for _ in range(3):
            server.assemble(directive="sleep 0.1")
        calls = [start(server, timeout=3, directive="sleep 0.1") for _ in range(200)]
        check = health_pb2_grpc.HealthStub(server.channel).Check
        # Behind all of that work, this would wait 20 s.
        assert check(health_pb2.HealthCheckRequest(), timeout=10).status == 1
        codes = [call.code() for call in calls]
        refused = codes.count(grpc.StatusCode.RESOURCE_EXHAUSTED)
        assert grpc.StatusCode.OK in codes
        assert refused > 100
        name = 'ibex_context_refusals_total{reason="OVERLOADED"}'
        assert wait_for(lambda: scrape(server)[name] >= refused)
        assert server.assemble(directive="d").tokens_used > 0


def test_a_client_that_cancels_leaves_no_work_behind():
    with Server(prelude=SLOW_ASSEMBLY, metrics_addr="127.0.0.1:0") as server:
        padding = {"tool_schemas": [" " * 200_000]}
        running = start(server, directive="sleep 2", **padding)
        wait_for(lambda: scrape(server)["ibex_context_queued_calls"] == 1)
        queued = start(server, directive="sleep 600", request_id="gone", **padding)
        wait_for(lambda: scrape(server)["ibex_context_queued_calls"] == 2)
        queued.cancel()
        running.cancel()
        assert server.logged(request_id="gone")["code"] == "CANCELLED"
        assert server.assemble(directive="d", **padding).tokens_used > 0
        assert server.lines(level="error") == server.lines(level="warning") == []


def test_a_call_that_expires_before_its_request_is_sent_is_not_called_malformed(server):
    ended = threading.Event()
    call = server.channel.stream_unary(f"/{SERVICE}/AssembleContext")
    server.inject()  # connects
    stalled = iter(ended.wait, True)
    refusal(call, stalled, timeout=0.5, metadata=[("x-request-id", "stalled")])
    ended.set()
    assert server.logged(request_id="stalled")["code"] in ("DEADLINE_EXCEEDED", "CANCELLED")
