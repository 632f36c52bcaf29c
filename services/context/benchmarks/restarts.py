"""Two replicas behind a round-robin client, restarted in turn under load."""

import asyncio
from contextlib import ExitStack

import uvloop

from benchmarks import workload
from benchmarks.load import Outcomes, open_loop, sender
from ibex_context.rpc.channels import Target
from tests.support.servers import Server, free_port, wait_for

_RESTARTS, _RATE, _DEADLINE = 6, 200, 1.0


def main() -> None:
    payloads = workload.payloads(workload.assemble_requests(200))
    with ExitStack() as stack:
        outcomes, served = uvloop.run(_run(stack, payloads))
    print(
        f"\nRestarts: {_RESTARTS} under {_RATE} calls/s with a {_DEADLINE:g} s deadline: "
        f"{outcomes.failed} of {outcomes.codes.total()} calls failed {dict(outcomes.codes)}; "
        f"the slowest took {max(outcomes.seconds) * 1000:.0f} ms. Served by each process: {served}"
    )


async def _run(stack: ExitStack, payloads: list[bytes]) -> tuple[Outcomes, list[int]]:
    def start(addr: str) -> Server:
        return stack.enter_context(Server(grpc_addr=addr, drain_seconds=1))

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
            await open_loop(send, payloads, _RATE, seconds=2)
        await restarting
    return outcomes, [len(replica.lines(event="request")) for replica in replicas]
