"""Resident memory after 10,000 calls and after 100,000."""

import grpc
import uvloop

from benchmarks import workload
from benchmarks.load import Outcomes, closed_loop, sender
from benchmarks.measuring import megabytes
from tests.support.servers import DEFAULTS, Server


def main() -> None:
    # More distinct requests than the first reading sees, so that anything kept would show.
    payloads = workload.payloads(workload.assemble_requests(20_000))
    with Server(**DEFAULTS, metrics_addr="127.0.0.1:0") as server:
        early = uvloop.run(_resident_after(server, payloads, 10_000))
        late = uvloop.run(_resident_after(server, payloads, 90_000))
    print(
        f"\nSoak: {early:.1f} MB after 10,000 calls, {late:.1f} MB after 100,000 "
        f"({late / early - 1:+.1%})"
    )


async def _resident_after(server: Server, payloads: list[bytes], calls: int) -> float:
    outcomes = Outcomes()
    async with grpc.aio.insecure_channel(server.addr) as channel:
        await closed_loop(sender(channel, outcomes, deadline=10), payloads, calls, callers=8)
    if outcomes.failed:
        raise SystemExit(f"calls failed: {outcomes.codes}")
    return megabytes(server, "VmRSS")
