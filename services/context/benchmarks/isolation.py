"""Ordinary calls and health checks beside the slowest legal requests, and memory under bursts."""

import asyncio
import json
import multiprocessing
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial

import grpc
import uvloop

from benchmarks import workload
from benchmarks.load import Outcomes, closed_loop, open_loop, sender
from benchmarks.measuring import megabytes, table, versions
from ibex.context.v1 import context_pb2 as pb
from tests.support.servers import SERVICE, Server
from tests.support.wire import stalled_senders, unread_replies

_MIB = 2**20
_SECONDS, _DEADLINE = 4, 0.045

Disturbance = Callable[[str], Counter[str]]
"""Given the server's address, returns the statuses that it got."""


def main() -> None:
    nested = [{"role": "user", "content": ("<|" * 14 + "a|>") * (4 * _MIB // 32)}]
    calls = [{"role": "assistant", "tool_calls": [{}] * 42_000}]
    image = [{"role": "user", "parts": [{"type": "image", "extra_json": "A" * (16 * _MIB - 99)}]}]
    prose = [{"role": "user", "content": "word " * (_MIB // 5)}]
    values = json.dumps({"messages": [{"role": "user", "x": [{"a": 1}] * 490_000}]})
    roles = enumerate(["assistant", "user"] * 50_000)
    session = [{"role": role, "content": f"{n} " + "word " * 24} for n, role in roles]
    longest = _body(json.dumps({"model": "gpt-4o", "messages": session}))
    disturbances: dict[str, Disturbance] = {
        "Nothing": _burst(b"", 0),
        "4 MiB of nested control tokens, 2 at once": _burst(_assembly(nested), 2),
        "128 KB of empty tool calls, 20 at once": _burst(_assembly(calls), 20),
        "A body of a million JSON values, 2 at once": _burst(_body(values), 2, "PrepareChat"),
        "A body of 100,000 messages and 16 MB": _burst(longest, 1, "PrepareChat"),
        "64 requests of 16 MiB": _burst(_assembly(image), 64),
        "1,000 requests of 1 MiB": _burst(_assembly(prose), 1000),
        "70 senders that stall near 16 MiB": _stall,
        "80 replies of 8 MB that are not read": partial(_leave_unread, 1),
        "The same, over 4 connections": partial(_leave_unread, 4),
    }
    payloads = workload.payloads(workload.assemble_requests(200))
    rows = []
    # From another process, so that sending it doesn't hold up the calls that are being timed.
    with versions() as starts, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_assembly, []).result()
        for name, disturb in disturbances.items():
            # The first to run pays for touching the machine's memory, so each goes first once.
            for version in [*starts, *reversed(starts)]:
                with starts[version]() as server:
                    figures = uvloop.run(_beside(server, payloads, pool, disturb))
                rows.append([name, version, *figures])
    header = ["beside", "", "its calls", "ordinary, in 45 ms", "slowest check, ms", "peak MB"]
    table("Ordinary calls at 50 a second", header, rows)


async def _beside(
    server: Server, payloads: list[bytes], pool: Executor, disturb: Disturbance
) -> list[object]:
    calls, checks = Outcomes(), Outcomes()
    async with grpc.aio.insecure_channel(server.addr) as channel:
        await closed_loop(sender(channel, Outcomes(), 10), payloads, calls=50, callers=2)
        *_, statuses = await asyncio.gather(
            open_loop(sender(channel, calls, _DEADLINE), payloads, 50, _SECONDS),
            open_loop(
                sender(channel, checks, 5, "/grpc.health.v1.Health/Check"), [b""], 20, _SECONDS
            ),
            asyncio.wrap_future(pool.submit(disturb, server.addr)),
        )
    return [
        ", ".join(f"{count} {code}" for code, count in statuses.items()),
        f"{calls.codes['OK'] / calls.codes.total():.1%}",
        round(1000 * max(checks.seconds)),
        round(megabytes(server)),
    ]


def _assembly(messages: list[dict]) -> bytes:
    return pb.AssembleContextRequest(recent_messages=messages).SerializeToString()


def _body(text: str) -> bytes:
    return pb.PrepareChatRequest(api="openai_chat", body=text).SerializeToString()


def _burst(payload: bytes, count: int, method: str = "AssembleContext") -> Disturbance:
    return partial(_send_all, f"/{SERVICE}/{method}", payload, count)


def _send_all(method: str, payload: bytes, count: int, addr: str) -> Counter[str]:
    with grpc.insecure_channel(addr, [("grpc.max_receive_message_length", -1)]) as channel:
        call = channel.unary_unary(method, response_deserializer=len)
        sent = [call.future(payload, timeout=60) for _ in range(count)]
        return Counter(future.code().name for future in sent)


def _stall(addr: str) -> Counter[str]:
    with stalled_senders(addr, 70, 16 * _MIB - 99, _SECONDS):
        return Counter()


def _leave_unread(connections: int, addr: str) -> Counter[str]:
    # An id comes back twice, in its tag and in the account. The query makes the request 8 MB too.
    memory = {"memory_id": "word " * 790_000, "content": "a"}
    request = pb.AssembleContextRequest(memories=[memory], query="a" * 4_000_000)
    payload = request.SerializeToString()
    with unread_replies(addr, payload, 80 // connections, 2 * _SECONDS, connections) as begun:
        return Counter(unread=begun)
