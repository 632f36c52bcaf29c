"""Worker processes, in a real server."""

import os
import signal
import time
from pathlib import Path

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from ibex.context.v1 import context_pb2 as pb
from tests.support.samples import WORD_TOKENIZER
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


def broken_while(file):
    """A prelude with which no new process can start while `file` exists."""
    return f"import os\nif os.path.exists({str(file)!r}):\n    os._exit(1)\n"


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
        assert wait_for(lambda: len(set(server.workers()) - {victim}) == 2)
        assert scrape(server)["ibex_context_worker_restarts_total"] == 1
        assert server.logged(error="WorkerDied")


def test_every_worker_takes_large_calls_and_a_spare_still_serves_small_ones(tmp_path):
    with Server(prelude=GATED_ASSEMBLY, workers=2) as server:
        workers = set(server.workers())
        held = [hold(server, tmp_path / name, **LARGE) for name in "ab"]
        assert {pid for _, pid in held} == workers
        assert server.assemble(directive="Served beside both.").tokens_used
        assert len(server.workers()) == 3


def test_it_serves_as_soon_as_one_worker_is_ready(tmp_path):
    prelude = f"""
import os, sys, time
if "ibex_context.service.worker" in sys.orig_argv:
    try:
        os.mkdir({str(tmp_path / "first")!r})
    except FileExistsError:
        time.sleep(600)
"""
    with Server(prelude=prelude, workers=2, waits_for_all=False) as server:
        assert server.assemble(directive="d", **LARGE).tokens_used
        assert not server.lines(event="another worker is ready")


def test_sighup_is_logged_and_ends_nothing():
    with Server() as server:
        pids = [server.process.pid, *server.workers()]
        for pid in pids:
            os.kill(pid, signal.SIGHUP)
        assert server.logged(event="ignoring SIGHUP")
        assert server.assemble(directive="d").tokens_used
        assert server.workers() == pids[1:]


def test_a_job_that_takes_too_long_fails_and_its_worker_is_replaced(tmp_path):
    with Server(
        prelude=GATED_ASSEMBLY, job_timeout_seconds=2, metrics_addr="127.0.0.1:0"
    ) as server:
        doomed, victim = hold(server, tmp_path / "never")
        assert refusal(doomed.result)[1:3] == (
            "INTERNAL",
            "internal error: the worker took too long",
        )
        assert server.assemble(directive="d").tokens_used
        assert not is_running(victim)
        assert server.logged(error="WorkerTimedOut")
        assert server.logged(seconds=2, level="error")
        counts = scrape(server)
        assert [
            counts[f"ibex_context_worker_{name}_total"] for name in ("timeouts", "restarts")
        ] == [1, 1]


def test_a_worker_that_is_stopped_while_idle_is_replaced_before_it_costs_a_call():
    with Server(job_timeout_seconds=2) as server:
        [victim] = server.workers()
        os.kill(victim, signal.SIGSTOP)
        assert wait_for(lambda: not is_running(victim))
        assert server.assemble(directive="d").tokens_used


def test_large_calls_do_not_wait_for_a_worker_that_has_gone_silent():
    with Server(workers=2, job_timeout_seconds=600) as server:
        os.kill(server.workers()[1], signal.SIGSTOP)
        time.sleep(3)  # so that it is asked for a sign of life before it is given the call
        assert server.assemble(directive="d", **LARGE).tokens_used


@pytest.mark.parametrize("victim", [0, 1])
def test_the_worker_that_remains_serves_every_size(tmp_path, victim):
    with Server(prelude=broken_while(tmp_path / "broken"), workers=2) as server:
        (tmp_path / "broken").touch()
        os.kill(server.workers()[victim], signal.SIGKILL)
        server.logged(event="a worker could not be replaced")
        assert server.assemble(directive="d", **LARGE).tokens_used
        assert server.assemble(directive="d").tokens_used


def test_a_replacement_needs_no_file_that_was_read_at_start_up(tmp_path):
    files = {"models.toml": 'w = { tokenizer = "words.json" }', "words.json": WORD_TOKENIZER}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with Server(models_file=tmp_path / "models.toml") as server:
        for name in files:
            (tmp_path / name).unlink()
        os.kill(server.workers()[0], signal.SIGKILL)
        server.logged(event="a worker died, and is being replaced")
        assert server.assemble(model="w", directive="d").encoding == "w"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_worker_outlives_the_server_even_if_it_is_busy_or_stopped(tmp_path, number):
    with Server(prelude=GATED_ASSEMBLY, workers=2) as server:
        workers = server.workers()
        call, busy = hold(server, tmp_path / "never")
        call.cancel()
        [idle] = set(workers) - {busy}
        os.kill(idle, signal.SIGSTOP)
        server.process.send_signal(number)
        server.process.wait(PATIENCE)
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

    with Server(prelude=broken_while(tmp_path / "broken")) as server:
        (tmp_path / "broken").touch()
        os.kill(server.workers()[0], signal.SIGKILL)
        server.logged(event="a worker could not be replaced")
        assert not serving()
        (tmp_path / "broken").unlink()
        assert wait_for(serving)
