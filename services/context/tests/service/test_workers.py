"""Worker processes, in a real server."""

import os
import signal
from pathlib import Path

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from ibex.context.v1 import context_pb2 as pb
from tests.support.servers import GATED_ASSEMBLY, PATIENCE, Server, refusal, scrape, wait_for

pytestmark = pytest.mark.slow

LARGE = {"tool_schemas": [" " * 200_000]}


def hold(server, gate, **fields):
    """Starts a call, and returns once a worker is on it."""
    request = pb.AssembleContextRequest(directive=f"wait {gate}", **fields)
    call = server.stub.AssembleContext.future(request, timeout=PATIENCE)
    return call, int(
        wait_for(lambda: gate.with_suffix(".pid").exists() and gate.with_suffix(".pid").read_text())
    )


def is_running(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


def test_a_worker_that_dies_fails_only_its_own_call_and_is_replaced(tmp_path):
    with Server(prelude=GATED_ASSEMBLY, workers=2, metrics_addr="127.0.0.1:0") as server:
        doomed, victim = hold(server, tmp_path / "never", **LARGE)
        assert server.assemble(directive="Served beside slow work.").tokens_used
        spared, _ = hold(server, tmp_path / "go")
        os.kill(victim, signal.SIGKILL)
        assert refusal(doomed.result)[:2] == ("INTERNAL", "INTERNAL")
        (tmp_path / "go").touch()
        assert spared.result().tokens_used
        assert server.assemble(directive="d", **LARGE).tokens_used
        assert len(set(server.workers()) - {victim}) == 2
        assert scrape(server)["ibex_context_worker_restarts_total"] == 1
        assert server.logged(error="WorkerDied")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_worker_outlives_the_server(tmp_path, number):
    with Server(prelude=GATED_ASSEMBLY, workers=2) as server:
        workers = server.workers()
        hold(server, tmp_path / "never")[0].cancel()
        server.process.send_signal(number)
        server.process.wait(PATIENCE)
        assert len(workers) == 2
        assert wait_for(lambda: not any(map(is_running, workers)))


def test_a_call_that_is_given_up_still_warms_the_cache_for_its_own_org(tmp_path):
    history = [{"role": "user", "content": f"Message {n}. " * 200} for n in range(50)]
    with Server(prelude=GATED_ASSEMBLY, workers=2) as server:
        hold(server, tmp_path / "go", recent_messages=history, org_id="a")[0].cancel()
        server.logged(code="CANCELLED")
        (tmp_path / "go").touch()
        for org in "ab":
            server.assemble(recent_messages=history, org_id=org, request_id=org)
        assert server.logged(request_id="a")["count_cache_hits"] >= 49
        assert server.logged(request_id="b")["count_cache_hits"] == 0


def test_health_fails_while_no_worker_can_start(tmp_path):
    def serving():
        return HealthStub(server.channel).Check(HealthCheckRequest(), timeout=PATIENCE).status == 1

    file = tmp_path / "models.toml"
    file.touch()
    with Server(models_file=file) as server:
        file.write_text("broken")
        os.kill(server.workers()[0], signal.SIGKILL)
        server.logged(event="a worker could not be replaced")
        assert not serving()
        file.write_text("")
        assert wait_for(serving)
