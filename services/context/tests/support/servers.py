"""A real `ibex-context serve` process on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import grpc
import pytest
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from ibex.context.v1 import context_pb2 as pb
from ibex.context.v1 import context_pb2_grpc

ROOT = Path(__file__).parents[4]
SERVICE = "ibex.context.v1.ContextAssemblyService"
COMMAND = (sys.executable, "-m", "ibex_context")
PATIENCE = 30  # seconds: bounds a hang, and measures nothing

# After this prelude, assembling the directive "wait PATH" lasts until that file exists. The
# worker's process id goes in PATH.pid.
GATED_ASSEMBLY = """
import os, pathlib, time
from ibex_context.assembly import Assembler

def assemble(self, request, *args, original=Assembler.assemble):
    if request.directive.startswith("wait "):
        gate = pathlib.Path(request.directive[5:])
        gate.with_suffix(".pid").write_text(str(os.getpid()))
        while not gate.exists():
            time.sleep(0.01)
    return original(self, request, *args)

Assembler.assemble = assemble
"""

# The setting that undoes `Server`'s shortcut.
DEFAULTS = {"workers": ""}


def environment(**settings):
    """This process's environment, with exactly the given settings."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("IBEX_CONTEXT_", "OTEL_"))}
    env.pop("GRPC_VERBOSITY", None)
    return env | {f"IBEX_CONTEXT_{name.upper()}": str(value) for name, value in settings.items()}


def run_cli(*args, stdin=b"", **settings):
    done = subprocess.run(
        [*COMMAND, *map(str, args)],
        input=stdin,
        env=environment(**settings),
        capture_output=True,
        timeout=PATIENCE,
    )
    return subprocess.CompletedProcess(
        args, done.returncode, done.stdout.decode(), done.stderr.decode()
    )


def wait_for(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def program(name):
    """A program's path. Without it a test skips, except in CI."""
    if path := shutil.which(name):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH")


def refusal(call, *args, **kwargs):
    """Make a call that must fail. Returns (status name, reason, message, details)."""
    with pytest.raises(grpc.RpcError) as caught:
        call(*args, **kwargs)
    error, info = caught.value, error_details_pb2.ErrorInfo()
    if status := rpc_status.from_call(error):
        status.details[0].Unpack(info)
    return error.code().name, info.reason, error.details(), dict(info.metadata)


def scrape(server):
    """The server's metrics, by name and labels."""
    with closing(HTTPConnection(server.listening["metrics_addr"], timeout=PATIENCE)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in samples}


class Server:
    """`prelude` is Python that runs first, in the server and in each worker, to plant a fault.

    To start quickly it has one worker, unless the settings say otherwise.
    """

    def __init__(
        self, *, prelude=None, command=COMMAND, cwd=None, env=None, waits_for_all=True, **settings
    ):
        self._folder = tempfile.TemporaryDirectory()
        quick = {"workers": 1} if command == COMMAND else {}
        env = environment(**{"grpc_addr": "127.0.0.1:0", **quick, **settings}) | (env or {})
        if prelude:
            Path(self._folder.name, "sitecustomize.py").write_text(prelude)
            env["PYTHONPATH"] = self._folder.name
        self._log = Path(self._folder.name, "log")
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, "serve"],
                env=env,
                cwd=cwd,
                stdout=log,
                stderr=log,
            )
        try:
            wait_for(lambda: '"listening"' in self.output() or self.process.poll() is not None)
            assert self.process.poll() is None, self.output()
            self.listening = self.logged(event="listening")
            if command == COMMAND and waits_for_all:
                others = len(self.workers()) - 1
                wait_for(lambda: len(self.lines(event="another worker is ready")) >= others)
        except BaseException:
            self.process.kill()
            raise
        self.addr = self.listening["addr"].replace("0.0.0.0", "127.0.0.1")
        self.channel = grpc.insecure_channel(self.addr, [("grpc.max_receive_message_length", -1)])
        self.stub = context_pb2_grpc.ContextAssemblyServiceStub(self.channel)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    def assemble(self, *, metadata=None, timeout=PATIENCE, **fields):
        request = pb.AssembleContextRequest(**fields)
        return self.stub.AssembleContext(request, timeout=timeout, metadata=metadata)

    def inject(self, *, metadata=None, timeout=PATIENCE, **fields):
        request = pb.InjectDirectiveRequest(**fields)
        return self.stub.InjectDirective(request, timeout=timeout, metadata=metadata)

    def prepare(self, *, metadata=None, timeout=PATIENCE, **fields):
        request = pb.PrepareChatRequest(**{"api": "openai_chat", **fields})
        return self.stub.PrepareChat(request, timeout=timeout, metadata=metadata)

    def raw(self, method, payload, **options):
        return self.channel.unary_unary(f"/{SERVICE}/{method}")(
            payload, **{"timeout": PATIENCE, **options}
        )

    def workers(self):
        """Their process ids, the oldest first. Linux only."""
        children = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        return [int(pid) for file in children for pid in file.read_text().split()]

    def output(self):
        return self._log.read_text()

    def lines(self, **facts):
        """The log lines so far that have these facts. Every line must be JSON."""
        lines = map(json.loads, self.output().split("\n")[:-1])
        return [line for line in lines if facts.items() <= line.items()]

    def logged(self, **facts):
        return wait_for(lambda: self.lines(**facts))[-1]
