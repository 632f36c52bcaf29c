"""Agents' traffic through a real Envoy with the shipped config: many clients, and large bodies.

One more process keeps a core busy throughout. Memory is the sum over the server's processes.
"""

import asyncio
import json
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import workload
from benchmarks.measuring import megabytes, table
from tests.support.blocks import say
from tests.support.conversations import Step, body_of
from tests.support.envoy import BRIEF, as_the_providers, envoy
from tests.support.http_server import HttpServer, post
from tests.support.servers import DEFAULTS, Server

_PATH = "/v1/chat/completions"
_WARM_UP_ROUNDS, _SECONDS = 3, 15
_BUSY = "import time\nend = time.time() + 900\nwhile time.time() < end: pass"


class Upstream(HttpServer):
    def answer(self, *_: object) -> tuple[int, str, bytes]:
        return 200, "application/json", b"{}"


@contextmanager
def gateway(routes: Path = BRIEF, **settings: object) -> Iterator[tuple[str, Server]]:
    with (
        as_the_providers(Upstream()) as upstream,
        Server(routes_file=routes, **DEFAULTS | settings) as server,
        TemporaryDirectory() as folder,
        envoy(Path(folder), server, upstream) as url,
    ):
        yield url, server


def main() -> None:
    with gateway() as (url, server), subprocess.Popen([sys.executable, "-c", _BUSY]) as busy:
        try:
            _many_clients(url, server)
            _large_bodies(url, server)
        finally:
            busy.kill()


def _many_clients(url: str, server: Server) -> None:
    steps = workload.agent_steps(random.Random(0), 200)
    steps = [*steps[: workload.steps_to_fill(steps, 250_000)], Step("Done.", user="NEXT")]
    body = workload.agent_body(steps).encode()
    rows = []
    for clients in (4, 300, 4):
        outcomes = asyncio.run(_closed_loop(url, body, clients))
        peak = megabytes(server)
        time.sleep(3)
        others = {name: n for name, n in outcomes.items() if name != "prepared"}
        memory = f"{peak:.0f}", f"{megabytes(server, 'VmRSS'):.0f}"
        rows.append([clients, f"{outcomes['prepared'] / _SECONDS:.1f}", others, *memory])
    header = ["clients", "prepared a second", "others", "peak MB so far", "MB once they stop"]
    table("Each client has its own key, and a conversation of 250 KB", header, rows)


async def _closed_loop(url: str, body: bytes, clients: int) -> Counter:
    """Counts the outcomes, once the clients have had a few rounds. Each call ends in new text."""
    outcomes, calls = Counter(), count(1)
    warm, done = asyncio.Event(), asyncio.Event()

    async def client(number: int) -> None:
        reader, writer = await asyncio.open_connection(*url.removeprefix("http://").split(":"))
        try:
            while not done.is_set():
                data = body.replace(b'"NEXT"', b'"Next, %d."' % (call := next(calls)))
                head = f"POST {_PATH} HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {number}\r\n"
                writer.write(f"{head}content-length: {len(data)}\r\n\r\n".encode() + data)
                reply = (await reader.readuntil(b"\r\n\r\n")).decode()
                await reader.readexactly(int(reply.split("content-length: ")[1].split()[0]))
                outcomes["prepared" if "tokens-used" in reply else reply.split()[1]] += 1
                if call > (_WARM_UP_ROUNDS + 1) * clients:
                    warm.set()
        finally:
            writer.close()

    async with asyncio.TaskGroup() as group:
        for number in range(clients):
            group.create_task(client(number))
        await warm.wait()
        outcomes.clear()
        await asyncio.sleep(_SECONDS)
        done.set()
        return outcomes.copy()


def _large_bodies(url: str, server: Server) -> None:
    def send(body: object) -> tuple[int, bool]:
        status, headers, _ = post(url, _PATH, body)
        return status, "x-ibex-context-tokens-used" in headers

    rng, rows = random.Random(0), []
    with ThreadPoolExecutor(4) as pool:
        # Enough new messages to fill each worker's cache. The small bodies go to the spare one.
        list(pool.map(send, (_of_messages(f"large {n}", 5000) for n in range(50))))
        list(map(send, (_of_messages(f"small {n}", 1000) for n in range(120))))
        full = megabytes(server, "VmRSS")
        for name, make in {"text": _of_text, "screenshots": _of_screenshots}.items():
            bodies = [json.dumps(make(rng)).encode() for _ in range(4)]
            began = time.monotonic()
            outcomes = Counter(pool.map(send, bodies))
            seconds, peak = time.monotonic() - began, megabytes(server)
            time.sleep(3)
            figures = (full, peak, megabytes(server, "VmRSS"), seconds, len(bodies[0]) / 1e6)
            rows.append([name, outcomes[200, True], *(f"{figure:.0f}" for figure in figures)])
    header = ["of", "prepared", "MB before", "peak MB so far", "MB after", "seconds", "body, MB"]
    table("Four large bodies at once, with full caches", header, rows)


def _of_messages(salt: str, count: int) -> dict:
    return {"messages": [say("user", f"{salt} {n}") for n in range(count)]}


def _of_text(rng: random.Random) -> dict:
    return body_of("openai_chat", "Go.", workload.agent_steps(rng, 9200))


def _of_screenshots(rng: random.Random) -> dict:
    urls = (f"data:image/png;base64,{rng.randbytes(200_000).hex()}" for _ in range(75))
    parts = ({"type": "image_url", "image_url": {"url": url}} for url in urls)
    return {"model": "gpt-4o", "messages": [say("user", [part]) for part in parts]}
