"""Several times capacity, under the proxy's deadline. The load shares the server's machine."""

import asyncio
from collections import Counter
from math import sqrt
from statistics import mean, stdev

import grpc
import uvloop

from benchmarks import h2load, workload
from benchmarks.load import Outcomes, capacity, closed_loop, open_loop, sender
from benchmarks.measuring import table
from tests.support.servers import DEFAULTS, Server

DEADLINE = 0.045
# A machine's speed drifts, so capacity is measured before each round.
_ROUNDS, _CLIENT_ROUNDS, _SECONDS = 4, 8, 2
_HEALTH_DEADLINE = 1  # Kubernetes' default


def main() -> None:
    requests = workload.assemble_requests(2000)
    payloads = workload.payloads(requests)
    requests[0].nonce = "n" * 22  # so that every reply has the same size
    with Server(**DEFAULTS) as server:
        rows = [_on_four(server, requests[0], times) for times in (2, 3, 5, 10)]
        table("Overload on four connections", list(rows[0]), [list(r.values()) for r in rows])
        header = ["in time at 2 times", "at 3", "at 5", "then 300 patient calls"]
        table("Overload from a gRPC client on one connection", header, [_on_one(server, payloads)])


def _on_four(server: Server, request: object, times: int) -> dict:
    total, checks, seconds = Counter(), Outcomes(), _ROUNDS * _SECONDS
    for _ in range(_ROUNDS):
        total += uvloop.run(_by_h2load(server, request, times, checks))
    return {
        "times": times,
        "capacity/s": total["capacity"] // seconds,
        "offered/s": total["offered"] // seconds,
        "in time/s": total["in_time"] // seconds,
        "of capacity": f"{total['in_time'] / total['capacity']:.0%}",
        "health checks failed": f"{checks.failed} of {checks.codes.total()}",
        "slowest check, ms": round(max(checks.seconds, default=_HEALTH_DEADLINE) * 1000),
        "in time just after": f"{total['after_in_time'] / total['after']:.0%}",
    }


async def _by_h2load(server: Server, request: object, times: int, checks: Outcomes) -> Counter:
    load = h2load.Load(server, request.SerializeToString())
    async with grpc.aio.insecure_channel(server.addr) as channel:
        await channel.channel_ready()
        check = sender(channel, checks, _HEALTH_DEADLINE, "/grpc.health.v1.Health/Check")
        rate = load.capacity()
        during, _ = await asyncio.gather(
            asyncio.to_thread(load.offer, times * rate, _SECONDS, DEADLINE),
            open_loop(check, [b""], 10, _SECONDS),
        )
    after = load.offer(rate / 4, 0.5, DEADLINE)
    figures = Counter(capacity=rate * _SECONDS, offered=during.calls, in_time=during.in_time)
    return figures + Counter(after=after.calls, after_in_time=after.in_time)


def _on_one(server: Server, payloads: list[bytes]) -> list[str]:
    """Unlike h2load, a real client runs a call's clock while the call waits for a stream.

    It also takes a quarter of the machine, and rounds vary widely, so there are more of them.
    """
    row, rates = [], []
    for times in (2, 3, 5):
        shares = []
        for _ in range(_CLIENT_ROUNDS):
            rates.append(rate := uvloop.run(_capacity(server.addr, payloads)))
            shares.append(uvloop.run(_by_grpc(server.addr, payloads, times * rate)) / rate)
        row.append(f"{mean(shares):.0%} ± {100 * stdev(shares) / sqrt(len(shares)):.0f}")
    print(f"\nCapacity for a gRPC client: {min(rates):.0f} to {max(rates):.0f} calls a second")
    return [*row, uvloop.run(_patient(server.addr, payloads))]


async def _capacity(addr: str, payloads: list[bytes]) -> float:
    async with grpc.aio.insecure_channel(addr) as channel:
        return await capacity(channel, payloads)


async def _by_grpc(addr: str, payloads: list[bytes], rate: float) -> float:
    """The calls a second that are answered in time, after some that warm the server up."""
    async with grpc.aio.insecure_channel(addr) as channel:
        await closed_loop(sender(channel, Outcomes(), deadline=10), payloads, calls=50, callers=8)
        calls = Outcomes()
        seconds = await open_loop(sender(channel, calls, DEADLINE), payloads, rate, _SECONDS)
        await asyncio.sleep(0.5)
    return calls.within(DEADLINE) / seconds


async def _patient(addr: str, payloads: list[bytes]) -> str:
    async with grpc.aio.insecure_channel(addr) as channel:
        calls = Outcomes()
        await closed_loop(sender(channel, calls, deadline=30), payloads, calls=300, callers=300)
    return str(dict(calls.codes))
