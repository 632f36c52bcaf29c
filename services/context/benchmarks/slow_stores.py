"""Behind the IBEX proxy, with stores that are healthy, hung or slow."""

import time
from collections import Counter

import grpc
import uvloop

from benchmarks import workload
from benchmarks.load import Outcomes, closed_loop, open_loop, sender
from benchmarks.measuring import percentile, table
from benchmarks.overload import DEADLINE
from ibex.context.v1 import context_pb2 as pb
from tests.support import stores
from tests.support.servers import DEFAULTS, Server

_RATE, _SECONDS = 50, 30
_COMPOSE = {
    "timeout": "1800ms",
    "deadline_ms": 1800,
    "directive_timeout_ms": 500,
    "hot_timeout_ms": 500,
    "cold_timeout_ms": 1500,
}


def main() -> None:
    requests = workload.assemble_requests(200)
    with stores.Redis() as redis, stores.MemoryService() as memories:
        redis.client.set(stores.KEY, stores.envelope(requests[0].directive))
        results = [
            stores.result(m.memory_id, m.score, content=m.content) for m in requests[0].memories
        ]
        memories.replies = {"hot": results[:20], "search": results[20:30]}
        payloads = workload.payloads(list(map(_as_the_proxy_sends, requests)))

        rows = []
        for name, delay in [("healthy", 0), ("hung", 1.5)]:
            memories.delays = {"hot": delay, "search": delay}
            with Server(**DEFAULTS, **stores.store_settings(redis, memories)) as server:
                calls = uvloop.run(_steady(server.addr, payloads))
                rows.append([name, *_figures(calls), _lookups(server)])
        header = ["memory service", "OK in 45 ms", "p50 ms", "p99 ms", "codes", "failed lookups"]
        table(f"Default settings, {_RATE} calls/s for {_SECONDS} s", header, rows)

        memories.delays = {"hot": 0.5, "search": 0.5}
        with Server(**DEFAULTS, **stores.store_settings(redis, memories, **_COMPOSE)) as server:
            # Redis is held just inside its own limit of 500 ms: beyond it, each call fails closed.
            # It ends a pause only on a tick of its clock, which by default is 100 ms long.
            redis.client.config_set("hz", 500)
            redis.client.client_pause(400)
            calls, seconds = uvloop.run(_burst(server.addr, payloads))
            print(
                f"\nCompose settings, memories 500 ms, Redis 400 ms: 100 calls at once took "
                f"{seconds:.2f} s in all, {dict(calls.codes)}; failed lookups: {_lookups(server)}"
            )


def _as_the_proxy_sends(request: pb.AssembleContextRequest) -> pb.AssembleContextRequest:
    return pb.AssembleContextRequest(
        org_id=stores.ORG,
        agent_id=stores.AGENT,
        directive_version_id=stores.VERSION,
        model=request.model,
        query=request.recent_messages[-1].content,
        recent_messages=request.recent_messages,
    )


async def _steady(addr: str, payloads: list[bytes]) -> Outcomes:
    calls = Outcomes()
    async with grpc.aio.insecure_channel(addr) as channel:
        await channel.channel_ready()
        send = sender(channel, calls, DEADLINE, metadata=stores.METADATA)
        await open_loop(send, payloads, _RATE, _SECONDS)
    return calls


async def _burst(addr: str, payloads: list[bytes]) -> tuple[Outcomes, float]:
    calls = Outcomes()
    async with grpc.aio.insecure_channel(addr) as channel:
        send = sender(channel, calls, deadline=2, metadata=stores.METADATA)
        return calls, await closed_loop(send, payloads, calls=100, callers=100)


def _figures(calls: Outcomes) -> list[object]:
    milliseconds = (f"{percentile(calls.seconds, p) * 1000:.1f}" for p in (50, 99))
    return [f"{calls.within(DEADLINE) / calls.codes.total():.1%}", *milliseconds, dict(calls.codes)]


def _lookups(server: Server) -> dict[str, int]:
    time.sleep(0.2)  # for the last batch of log lines
    facts = (fact for line in server.lines(event="request") for fact in line.items())
    return dict(Counter(k for k, v in facts if k.endswith("_lookup") and v != "ok"))
