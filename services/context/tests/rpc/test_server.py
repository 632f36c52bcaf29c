import os
import pty
import signal
import subprocess

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.servers import (
    COMMAND,
    PATIENCE,
    SERVICE,
    Server,
    environment,
    free_port,
    program,
    run_cli,
)


@pytest.mark.parametrize("name", ["", SERVICE])
def test_health(server, name):
    stub = health_pb2_grpc.HealthStub(server.channel)
    reply = stub.Check(health_pb2.HealthCheckRequest(service=name), timeout=PATIENCE)
    assert reply.status == reply.SERVING


def test_the_health_command(server):
    assert run_cli("health", "--addr", server.addr).returncode == 0
    assert run_cli("health", grpc_addr=server.addr.replace("127.0.0.1", "0.0.0.0")).returncode == 0
    down = run_cli("health", "--addr", f"127.0.0.1:{free_port()}")
    assert (down.returncode, len(down.stderr.splitlines())) == (1, 1)


def test_reflection_describes_every_rpc(server):
    listed = subprocess.check_output(
        [program("grpcurl"), "-plaintext", server.addr, "list", SERVICE], text=True
    )
    assert listed.split() == [
        f"{SERVICE}.{name}"
        for name in ("AssembleContext", "Forget", "InjectDirective", "PrepareChat", "ReportUsage")
    ]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_server_cleanly(number):
    with Server() as server:
        server.process.send_signal(number)
        assert server.process.wait(PATIENCE) == 0
        assert server.lines()[-1]["event"] == "stopped"


def test_a_taken_port_gets_one_line(server):
    done = run_cli("serve", grpc_addr=server.addr)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert server.addr in line
    assert "in use" in line


def test_one_log_line_a_request(server):
    server.inject(request_id="log-1", messages=[{}, {}], directive="d", mode="System_Append")
    server.assemble(request_id="log-2", memories=[{"content": "a"}, {}])
    assert server.logged(request_id="log-2", memories=2, memories_included=1, code="OK")
    [line] = server.lines(request_id="log-1")
    assert line["duration_ms"] > 0
    assert (line["method"], line["messages"], line["mode"]) == (
        "InjectDirective",
        2,
        "system_append",
    )


def test_logs_are_readable_on_a_terminal():
    screen, terminal = pty.openpty()
    env = environment(grpc_addr="127.0.0.1:0")
    with subprocess.Popen([*COMMAND, "serve"], env=env, stderr=terminal) as process:
        os.close(terminal)
        try:
            with os.fdopen(screen) as lines:
                line = lines.readline()
        finally:
            process.kill()
    assert "listening" in line
    assert not line.startswith("{")
