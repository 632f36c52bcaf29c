"""Several times capacity, under the proxy's deadline. The load shares the server's machine."""

import asyncio
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from math import sqrt
from statistics import mean, stdev

import grpc
import uvloop

from benchmarks import h2load, workload
from benchmarks.load import Outcomes, capacity, closed_loop, open_loop, sender
from benchmarks.measuring import OURS, table, versions
from tests.support.servers import Server

DEADLINE = 0.045
# A machine's speed drifts, so the versions take turns, and capacity is measured before each one.
_ROUNDS, _CLIENT_ROUNDS, _SECONDS = 4, 20, 2
_HEALTH_DEADLINE = 1  # Kubernetes' default


def main() -> None:
    requests = workload.assemble_requests(2000)
    payloads = workload.payloads(requests)
    requests[0].nonce = "n" * 22  # so that every reply has the same size
    with versions() as starts, ExitStack() as stack:
        servers = {name: stack.enter_context(start()) for name, start in starts.items()}
        longer = {"a queue of 40": stack.enter_context(starts[OURS](max_pending_calls=40))}
        rows = [row for n in (2, 3, 5, 10) for row in _on_four(servers | longer, requests[0], n)]
        table("Overload on four connections", list(rows[0]), [list(r.values()) for r in rows])
        header = ["", "in time at 2 times", "at 3", "at 5", "then 300 patient calls"]
        table("Overload from a gRPC client on one connection", header, _on_one(servers, payloads))


def _on_four(servers: dict[str, Server], request: object, times: int) -> Iterator[dict]:
    sums = {name: Counter() for name in servers}
    checks = {name: Outcomes() for name in servers}
    for _ in range(_ROUNDS):
        for name, server in servers.items():
            sums[name] += uvloop.run(_by_h2load(server, request, times, checks[name]))
    seconds = _ROUNDS * _SECONDS
    for name, total in sums.items():
        yield {
            "times": times,
            "": name,
            "capacity/s": total["capacity"] // seconds,
            "offered/s": total["offered"] // seconds,
            "in time/s": total["in_time"] // seconds,
            "of capacity": f"{total['in_time'] / total['capacity']:.0%}",
            "health checks failed": f"{checks[name].failed} of {checks[name].codes.total()}",
            "slowest check, ms": round(max(checks[name].seconds, default=_HEALTH_DEADLINE) * 1000),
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


def _on_one(servers: dict[str, Server], payloads: list[bytes]) -> list[list[str]]:
    """Unlike h2load, a real client runs a call's clock while the call waits for a stream.

    It also takes a quarter of the machine, and rounds vary widely. So there are many, in each of
    which the versions get the same calls: a multiple of the mean of their capacities.
    """
    rows, rng = {name: [name] for name in servers}, random.Random(0)
    rates = []
    for times in (2, 3, 5):
        shares = {name: [] for name in servers}
        for _ in range(_CLIENT_ROUNDS):
            order = rng.sample(list(servers), len(servers))
            rate = mean(uvloop.run(_capacity(servers[name].addr, payloads)) for name in order)
            rates.append(rate)
            for name in order:
                in_time = uvloop.run(_by_grpc(servers[name].addr, payloads, times * rate))
                shares[name].append(in_time / rate)
        for name, found in shares.items():
            rows[name].append(f"{mean(found):.0%} ± {100 * stdev(found) / sqrt(len(found)):.0f}")
    print(f"\nCapacity for a gRPC client: {min(rates):.0f} to {max(rates):.0f} calls a second")
    return [[*rows[name], uvloop.run(_patient(s.addr, payloads))] for name, s in servers.items()]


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
