"""Many calls at once, against a real server."""

import threading
from collections import Counter

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from ibex.context.v1 import context_pb2 as pb
from tests.support.servers import (
    GATED_ASSEMBLY,
    PATIENCE,
    SERVICE,
    Server,
    refusal,
    scrape,
    wait_for,
)
from tests.support.wire import expired_senders, stalled_senders, unread_replies

pytestmark = pytest.mark.slow


def start(server, timeout=PATIENCE, metadata=None, **fields):
    return server.stub.AssembleContext.future(
        pb.AssembleContextRequest(**fields), timeout=timeout, metadata=metadata
    )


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


QUEUED = "ibex_context_queued_calls"
LONG = {"tool_schemas": [" " * 200_000]}


def test_overload_is_refused_and_counted_while_health_answers(tmp_path):
    # With jobs that seem to take 100 s, and 40% of a deadline to wait, four calls get a place.
    slow = "from ibex_context.service import admission\nadmission._Queue.typical_seconds = 100\n"
    with Server(prelude=GATED_ASSEMBLY + slow, metrics_addr="127.0.0.1:0") as server:
        calls = []
        for number in range(1, 9):
            calls.append(start(server, 900, directive=f"wait {tmp_path}/go"))
            wait_for(lambda n=number: calls[-1].done() or scrape(server)[QUEUED] == n)
        check = health_pb2_grpc.HealthStub(server.channel).Check
        assert check(health_pb2.HealthCheckRequest(), timeout=PATIENCE).status == 1
        (tmp_path / "go").touch()
        refused = Counter(call.code().name for call in calls)["RESOURCE_EXHAUSTED"]
        assert [call.code().name for call in calls[:4]] == ["OK"] * 4
        name = 'ibex_context_refusals_total{reason="OVERLOADED"}'
        assert wait_for(lambda: scrape(server)[name] == refused > 0)
        assert server.assemble(directive="d").tokens_used > 0


def test_only_a_few_stalled_senders_are_read(server):
    with stalled_senders(server.addr, 20, 2**20, seconds=0.5) as unsent:
        assert sum(left < 2**20 - 2**17 for left in unsent) <= 10
        assert server.inject(directive="d", timeout=2.4).applied


def test_a_sender_that_stalls_gives_up_its_memory_at_a_short_deadline(server):
    with expired_senders(server.addr, 12, milliseconds=500):  # more than can be read at once
        assert server.inject(directive="d").applied


def test_a_client_that_reads_no_reply_gets_only_a_few_and_holds_up_no_other():
    size = 900_000
    payload = pb.AssembleContextRequest(directive="a " * (size // 2)).SerializeToString()
    with Server(max_message_bytes=1_000_000) as server:
        with unread_replies(server.addr, payload, calls=40, seconds=2) as answered:
            assert answered <= 3
            assert len(server.raw("AssembleContext", payload)) > size
        # Their memory is free again, or these would wait for good.
        with unread_replies(server.addr, payload, calls=40, seconds=0):
            assert len(server.raw("AssembleContext", payload)) > size


def test_two_connections_that_read_no_8_mb_reply_shut_no_patient_call_out():
    request = pb.AssembleContextRequest(directive="a " * 4_000_000).SerializeToString()
    with Server() as server, unread_replies(server.addr, request, 16, seconds=6, connections=2):
        assert server.inject(directive="d", timeout=5).applied


def test_a_client_that_cancels_leaves_no_work_behind(tmp_path):
    with Server(prelude=GATED_ASSEMBLY, metrics_addr="127.0.0.1:0") as server:
        running = start(server, directive=f"wait {tmp_path}/go", **LONG)
        wait_for(lambda: scrape(server)[QUEUED] == 1)
        queued = start(
            server, directive=f"wait {tmp_path}/never", metadata=[("x-request-id", "gone")], **LONG
        )
        wait_for(lambda: scrape(server)[QUEUED] == 2)
        queued.cancel()
        running.cancel()
        assert server.logged(request_id="gone")["code"] == "CANCELLED"
        (tmp_path / "go").touch()
        assert server.assemble(directive="d", **LONG).tokens_used > 0
        assert server.lines(level="error") == server.lines(level="warning") == []


def test_a_call_that_expires_before_its_request_is_sent_is_not_called_malformed(server):
    ended = threading.Event()
    call = server.channel.stream_unary(f"/{SERVICE}/AssembleContext")
    server.inject()  # connects
    stalled = iter(ended.wait, True)
    refusal(call, stalled, timeout=1, metadata=[("x-request-id", "stalled")])
    ended.set()
    assert server.logged(request_id="stalled")["code"] in ("DEADLINE_EXCEEDED", "CANCELLED")
