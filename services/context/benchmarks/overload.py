"""Several times capacity, under the proxy's deadline. The load shares the server's machine."""

import asyncio

import grpc
import uvloop

from benchmarks import workload
from benchmarks.load import Outcomes, capacity, open_loop, sender
from benchmarks.measuring import table
from tests.support.servers import DEFAULTS, Server

DEADLINE = 0.045
# A machine's speed drifts, so capacity is measured afresh before each short stretch of overload.
_ROUNDS, _SECONDS = 4, 2
_RECOVERY_SECONDS = 1.5
_HEALTH_DEADLINE = 1  # Kubernetes' default


def main() -> None:
    payloads = workload.payloads(workload.assemble_requests(2000))
    with Server(**DEFAULTS) as server:
        rows = [uvloop.run(_measure(server.addr, payloads, times)) for times in (2, 3, 5, 10)]
    table("Overload", list(rows[0]), [list(row.values()) for row in rows])


async def _measure(addr: str, payloads: list[bytes], times: int) -> dict[str, object]:
    calls, checks, afterwards = Outcomes(), Outcomes(), Outcomes()
    seconds = possible = 0.0
    async with grpc.aio.insecure_channel(addr) as channel:
        send = sender(channel, calls, DEADLINE)
        check = sender(channel, checks, _HEALTH_DEADLINE, "/grpc.health.v1.Health/Check")
        await capacity(channel, payloads)  # warm-up
        for _ in range(_ROUNDS):
            rate = await capacity(channel, payloads)
            taken, _ = await asyncio.gather(
                open_loop(send, payloads, times * rate, _SECONDS),
                open_loop(check, [b""], 20, _SECONDS),
            )
            await open_loop(
                sender(channel, Outcomes(), DEADLINE), payloads, rate / 4, _RECOVERY_SECONDS
            )
            await open_loop(sender(channel, afterwards, DEADLINE), payloads, rate / 4, 0.5)
            seconds += taken
            possible += rate * taken
    offered, in_time = calls.codes.total(), calls.within(DEADLINE)
    refused = calls.codes["RESOURCE_EXHAUSTED"]
    return {
        "times": times,
        "capacity/s": round(possible / seconds),
        "offered/s": round(offered / seconds),
        "in time/s": round(in_time / seconds),
        "of capacity": f"{in_time / possible:.0%}",
        "refused/s": round(refused / seconds),
        "late/s": round((offered - in_time - refused) / seconds),
        "health checks failed": f"{checks.failed} of {checks.codes.total()}",
        "slowest check, ms": round(max(checks.seconds) * 1000),
        "in time 1.5 s later": f"{afterwards.codes['OK'] / afterwards.codes.total():.0%}",
    }
