from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from ibex.context.v1 import context_pb2 as pb
from ibex_context.client import Client
from tests.support.servers import (
    GATED_ASSEMBLY,
    PATIENCE,
    Server,
    is_listening,
    run_cli,
    scrape,
    wait_for,
)

pytestmark = pytest.mark.slow

Status = health_pb2.HealthCheckResponse


def test_health_turns_then_the_server_drains_then_calls_finish(tmp_path):
    with Server(prelude=GATED_ASSEMBLY, drain_seconds=600, metrics_addr="127.0.0.1:0") as server:
        stub = health_pb2_grpc.HealthStub(server.channel)
        watch = stub.Watch(health_pb2.HealthCheckRequest(), timeout=PATIENCE)
        assert next(watch).status == Status.SERVING

        server.process.terminate()
        assert next(watch).status == Status.NOT_SERVING
        assert run_cli("health", "--addr", server.addr).stderr == "ibex-context: NOT_SERVING\n"
        request = pb.AssembleContextRequest(
            directive=f"wait {tmp_path}/go", tool_schemas=[" " * 200_000]
        )
        in_flight = server.stub.AssembleContext.future(request, timeout=PATIENCE)
        wait_for(lambda: scrape(server)["ibex_context_queued_calls"] == 1)

        server.process.terminate()  # a second signal ends the delay
        with pytest.raises(grpc.RpcError, match="shutting down"):
            next(watch)
        (tmp_path / "go").touch()
        assert in_flight.result().assembled_context.startswith("wait ")
        assert server.process.wait(PATIENCE) == 0
        events = [line["event"] for line in server.lines()]
        assert events == ["listening", "draining", "request", "stopped"]


def test_the_drain_delay_ends_by_itself():
    with Server(drain_seconds=0.2) as server:
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0


def test_a_round_robin_client_uses_both_replicas_and_leaves_one_that_drains():
    with (
        Server(drain_seconds=600) as first,
        Server() as second,
        Client(f"ipv4:{first.addr},{second.addr}", round_robin=True, timeout=PATIENCE) as client,
    ):
        wait_for(lambda: client.assemble() and first.lines(code="OK") and second.lines(code="OK"))
        first.process.terminate()
        first.logged(event="draining")
        for _ in range(20):
            client.assemble()
        for _ in range(10):
            client.assemble(request_id="after")
        assert wait_for(lambda: len(second.lines(request_id="after")) == 10)


def test_under_load_every_call_is_served_or_unavailable():
    def call_until_the_end(server):
        codes = Counter()
        while server.process.poll() is None and codes.total() < 20_000:
            call = server.stub.InjectDirective.future(pb.InjectDirectiveRequest(), PATIENCE)
            codes[call.code().name] += 1
        return codes

    for _ in range(4):
        with Server() as server, ThreadPoolExecutor(16) as pool:
            callers = [pool.submit(call_until_the_end, server) for _ in range(16)]
            wait_for(lambda server=server: server.output().count("\n") > 100)
            server.process.terminate()
            assert server.process.wait(PATIENCE) == 0
            codes = sum((caller.result() for caller in callers), Counter())
            assert codes.keys() == {"OK", "UNAVAILABLE"}


def test_a_slow_call_keeps_no_client_on_the_replica_and_ends_as_unavailable(tmp_path):
    with (
        Server(prelude=GATED_ASSEMBLY) as first,
        Server() as second,
        grpc.insecure_channel(f"ipv4:{first.addr},{second.addr}") as channel,
    ):
        stub = type(first.stub)(channel)
        request = pb.AssembleContextRequest(directive=f"wait {tmp_path}/never")
        slow = stub.AssembleContext.future(request, timeout=PATIENCE)
        wait_for((tmp_path / "never.pid").exists)
        first.process.terminate()
        # A call that got there before the signal would wait behind the slow one.
        wait_for(lambda: not is_listening(int(first.addr.rpartition(":")[2])))
        empty = pb.InjectDirectiveRequest()
        wait_for(lambda: stub.InjectDirective.future(empty, PATIENCE).code().name == "OK")
        assert second.logged(code="OK")
        assert not slow.done()
        assert (slow.code().name, first.process.wait(PATIENCE)) == ("UNAVAILABLE", 0)
