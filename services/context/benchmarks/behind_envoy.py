"""A conversation's next turn through Envoy, with us and with a processor that only echoes."""

import json
import random
import sys
from bisect import bisect_left
from collections.abc import Callable
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import workload
from benchmarks.measuring import interleave, table
from tests.support.conversations import body_of
from tests.support.envoy import BRIEF, as_the_providers, envoy
from tests.support.http_server import HttpServer
from tests.support.servers import DEFAULTS, Server

_TURNS = 60


class _Upstream(HttpServer):
    def answer(self, *_: object) -> tuple[int, str, bytes]:
        return 200, "application/json", b"{}"


def main() -> None:
    with ExitStack() as stack:
        upstream = stack.enter_context(as_the_providers(_Upstream()))
        servers = {
            "ours": Server(routes_file=BRIEF, **DEFAULTS),
            "echo": Server(command=(sys.executable, "-m", "benchmarks.bare_server", "floor", "0")),
        }
        senders = {}
        for name, server in servers.items():
            folder = Path(stack.enter_context(TemporaryDirectory()))
            url = stack.enter_context(envoy(folder, stack.enter_context(server), upstream))
            senders[name] = _sender(url)
        rows = []
        for kilobytes in (10, 250, 1000):
            ours, echo = map(median, interleave(senders, _turns(kilobytes)).values())
            rows.append(
                [kilobytes, f"{1000 * ours:.1f}", f"{1000 * echo:.1f}", f"{ours / echo:.1f}"]
            )
    table("A request through Envoy, buffered", ["body, KB", "ours, ms", "echo, ms", "ratio"], rows)


def _sender(url: str) -> Callable[[bytes], None]:
    connection = HTTPConnection(url.removeprefix("http://"))

    def send(body: bytes) -> None:
        connection.request("POST", "/v1/chat/completions", body)
        reply = connection.getresponse()
        assert (reply.status, reply.read()) == (200, b"{}")

    return send


def _turns(kilobytes: int) -> list[bytes]:
    """Each has one more step than the last. Small conversations are short, so there are several."""
    rng, turns = random.Random(kilobytes), []
    while len(turns) < _TURNS:
        steps = workload.agent_steps(rng, kilobytes // 2 + _TURNS)

        def body(length: int, steps: list = steps) -> bytes:
            return json.dumps(body_of("openai_chat", "Fix it.", steps[:length], tools=10)).encode()

        size = bisect_left(range(len(steps)), kilobytes * 1000, key=lambda n: len(body(n)))
        reach = min(_TURNS // 2, size // 4 + 1)
        turns += map(body, range(size - reach, size + reach))
    return turns
