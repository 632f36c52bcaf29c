"""Three times capacity, under the proxy's deadline. The load shares the machine with the server."""

import asyncio

import grpc
import uvloop

from benchmarks import workload
from benchmarks.load import Outcomes, capacity, open_loop, sender
from benchmarks.measuring import table
from tests.support.servers import Server

DEADLINE = 0.045
# A machine's speed drifts, so capacity is measured afresh before each short stretch of overload.
_ROUNDS, _SECONDS = 15, 2
_HEALTH_DEADLINE = 1  # Kubernetes' default


def main() -> None:
    payloads = workload.payloads(workload.assemble_requests(500))
    with Server() as server:
        row = uvloop.run(_measure(server.addr, payloads))
    table("Overload", list(row), [list(row.values())])


async def _measure(addr: str, payloads: list[bytes]) -> dict[str, object]:
    calls, checks = Outcomes(), Outcomes()
    seconds = possible = 0.0
    async with grpc.aio.insecure_channel(addr) as channel:
        send = sender(channel, calls, DEADLINE)
        check = sender(channel, checks, _HEALTH_DEADLINE, "/grpc.health.v1.Health/Check")
        await capacity(channel, payloads)  # warm-up
        for _ in range(_ROUNDS):
            rate = await capacity(channel, payloads)
            taken, _ = await asyncio.gather(
                open_loop(send, payloads, 3 * rate, _SECONDS),
                open_loop(check, [b""], 20, _SECONDS),
            )
            seconds += taken
            possible += rate * taken
    offered, in_time = calls.codes.total(), calls.within(DEADLINE)
    refused = calls.codes["RESOURCE_EXHAUSTED"]
    return {
        "capacity/s": round(possible / seconds),
        "offered/s": round(offered / seconds),
        "in time/s": round(in_time / seconds),
        "of capacity": f"{in_time / possible:.0%}",
        "refused/s": round(refused / seconds),
        "late/s": round((offered - in_time - refused) / seconds),
        "health checks failed": f"{checks.failed} of {checks.codes.total()}",
        "slowest check, ms": round(max(checks.seconds) * 1000),
    }
