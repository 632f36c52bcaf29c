"""Two replicas behind a round-robin client, restarted in turn under load."""

import asyncio
from contextlib import ExitStack

import grpc
import uvloop

from benchmarks import workload
from benchmarks.load import Outcomes, capacity, open_loop, sender
from ibex_context.client.channels import Target
from tests.support.servers import DEFAULTS, Server, free_port, wait_for

_RESTARTS, _DEADLINE = 6, 1.0


def main() -> None:
    payloads = workload.payloads(workload.assemble_requests(200))
    with Server(**DEFAULTS) as server:
        # One replica carries it all while the other restarts, and is sized for half its capacity.
        rate = uvloop.run(_capacity(server.addr, payloads)) / 2
    with ExitStack() as stack:
        outcomes, served = uvloop.run(_run(stack, payloads, rate))
    print(
        f"\nRestarts: {_RESTARTS} under {rate:.0f} calls/s with a {_DEADLINE:g} s deadline: "
        f"{outcomes.failed} of {outcomes.codes.total()} calls failed {dict(outcomes.codes)}; "
        f"the slowest took {max(outcomes.seconds) * 1000:.0f} ms. Served by each process: {served}"
    )


async def _capacity(addr: str, payloads: list[bytes]) -> float:
    async with grpc.aio.insecure_channel(addr) as channel:
        return await capacity(channel, payloads)


async def _run(stack: ExitStack, payloads: list[bytes], rate: float) -> tuple[Outcomes, list[int]]:
    def start(addr: str) -> Server:
        return stack.enter_context(Server(**DEFAULTS, grpc_addr=addr, drain_seconds=1))

    replicas = [start(f"127.0.0.1:{free_port()}") for _ in range(2)]
    target = Target("ipv4:" + ",".join(replica.addr for replica in replicas), round_robin=True)

    def restart_in_turn() -> None:
        for _ in range(_RESTARTS):
            other, old = replicas[-1], replicas[-2]
            wait_for(lambda other=other: '"request"' in other.output())
            old.process.terminate()
            if old.process.wait(30) != 0:
                raise SystemExit("a replica did not exit cleanly")
            replicas.append(start(old.addr))

    outcomes = Outcomes()
    async with target.async_channel() as channel:
        send = sender(channel, outcomes, _DEADLINE)
        restarting = asyncio.create_task(asyncio.to_thread(restart_in_turn))
        while not restarting.done():
            await open_loop(send, payloads, rate, seconds=2)
        await restarting
    return outcomes, [len(replica.lines(event="request")) for replica in replicas]
