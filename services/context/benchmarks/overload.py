"""Several times capacity, under the proxy's deadline. The load shares the server's machine."""

import asyncio
from collections import Counter
from contextlib import ExitStack

import grpc
import uvloop

from benchmarks import h2load, workload
from benchmarks.load import Outcomes, capacity, closed_loop, open_loop, sender
from benchmarks.measuring import table, versions
from tests.support.servers import Server

DEADLINE = 0.045
# A machine's speed drifts, so capacity is measured afresh before each short stretch of overload.
_ROUNDS, _SECONDS = 4, 2
_HEALTH_DEADLINE = 1  # Kubernetes' default


def main() -> None:
    requests = workload.assemble_requests(2000)
    payloads = workload.payloads(requests)
    requests[0].nonce = "n" * 22  # so that every reply has the same size
    with versions() as starts, ExitStack() as stack:
        servers = {name: stack.enter_context(start()) for name, start in starts.items()}
        rows = [
            {"times": times, "": name} | uvloop.run(_by_h2load(server, requests[0], times))
            for times in (2, 3, 5, 10)
            for name, server in servers.items()
        ]
        table("Overload on four connections", list(rows[0]), [list(r.values()) for r in rows])
        rows = [[name, *uvloop.run(_by_grpc(s.addr, payloads))] for name, s in servers.items()]
        header = ["", "in time at 2 times", "at 3", "at 5", "then 300 patient calls"]
        table("Overload from a gRPC client on one connection", header, rows)


async def _by_h2load(server: Server, request: object, times: int) -> dict[str, object]:
    load, sums, checks = h2load.Load(server, request.SerializeToString()), Counter(), Outcomes()
    load.capacity()  # warm-up
    async with grpc.aio.insecure_channel(server.addr) as channel:
        await channel.channel_ready()
        check = sender(channel, checks, _HEALTH_DEADLINE, "/grpc.health.v1.Health/Check")
        for _ in range(_ROUNDS):
            rate = load.capacity()
            during, _ = await asyncio.gather(
                asyncio.to_thread(load.offer, times * rate, _SECONDS, DEADLINE),
                open_loop(check, [b""], 10, _SECONDS),
            )
            after = load.offer(rate / 4, 0.5, DEADLINE)
            sums.update(capacity=rate * _SECONDS, offered=during.calls, in_time=during.in_time)
            sums.update(after=after.calls, after_in_time=after.in_time)
    seconds = _ROUNDS * _SECONDS
    return {
        "capacity/s": sums["capacity"] // seconds,
        "offered/s": sums["offered"] // seconds,
        "in time/s": sums["in_time"] // seconds,
        "of capacity": f"{sums['in_time'] / sums['capacity']:.0%}",
        "health checks failed": f"{checks.failed} of {checks.codes.total()}",
        "slowest check, ms": round(max(checks.seconds, default=_HEALTH_DEADLINE) * 1000),
        "in time just after": f"{sums['after_in_time'] / sums['after']:.0%}",
    }


async def _by_grpc(addr: str, payloads: list[bytes]) -> list[str]:
    """Unlike h2load, a real client runs a call's clock while the call waits for a stream."""
    shares = []
    async with grpc.aio.insecure_channel(addr) as channel:
        for times in (2, 3, 5):
            calls, possible = Outcomes(), 0.0
            for _ in range(_ROUNDS):
                rate = await capacity(channel, payloads)
                send = sender(channel, calls, DEADLINE)
                possible += rate * await open_loop(send, payloads, times * rate, _SECONDS)
                await asyncio.sleep(0.5)
            shares.append(f"{calls.within(DEADLINE) / possible:.0%}")
        patient = Outcomes()
        await closed_loop(sender(channel, patient, deadline=30), payloads, calls=300, callers=300)
    return [*shares, str(dict(patient.codes))]
