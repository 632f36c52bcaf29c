"""A conversation's next turn, when all but its newest step has been counted before.

The conversation grows by a step on each turn. The no-op server answers with as many bytes as it
was sent.
"""

import json
import random
import sys
import time
from statistics import median

from langchain_core.messages import convert_to_messages, trim_messages

from benchmarks import workload
from benchmarks.measuring import OURS, caller, interleave, table, versions
from benchmarks.reference import tiktoken_counts
from ibex.context.v1 import context_pb2 as pb
from tests.support.servers import Server

_TURNS, _CALLS = 60, 240


def main() -> None:
    with versions() as starts, starts[OURS]() as server, starts["last release"]() as released:
        rows = [_agent_run(server, released, kilobytes) for kilobytes in (50, 250, 1000, 3500)]
        header = ["body, KB", "first turn, ms", "next turn, ms", "no-op, ms", "next / no-op"]
        header += ["LangChain in process / next", "last release / ours: first", "next"]
        table("PrepareChat for gpt-4o", header, rows)
        _assembly(server)


def _agent_run(server: Server, released: Server, kilobytes: int) -> list[object]:
    rng = random.Random(kilobytes)
    steps = workload.agent_steps(rng, kilobytes // 2 + _TURNS)

    def body(length: int) -> str:
        return workload.agent_body(steps[:length])

    def request(text: str, org: str = "") -> bytes:
        memories = [{"content": workload.prose(rng, 300)} for _ in range(5)]
        fields = {"directive": "Be brief.", "memories": memories, "org_id": org}
        return pb.PrepareChatRequest(api="openai_chat", body=text, **fields).SerializeToString()

    size = workload.steps_to_fill(steps, kilobytes * 1000)
    # The middle turn has the size. A small conversation has few turns, and is sent by more orgs.
    lengths = range(size - min(_TURNS, size // 2) // 2, size + min(_TURNS, size // 2) // 2)
    orgs = range(_CALLS // len(lengths))
    turns = [(text := body(n), request(text, str(org))) for org in orgs for n in lengths]
    call, old = caller(server, "PrepareChat"), caller(released, "PrepareChat")
    for turn_before in (request(body(lengths[0] - 1), str(org)) for org in orgs):
        call(turn_before)
        old(turn_before)
    # Another org shares nothing in the cache.
    first_turns = [request(body(size), f"new {org}") for org in range(max(10, 10_000 // kilobytes))]
    cold, old_cold = map(median, interleave({"ours": call, "old": old}, first_turns).values())
    command = (sys.executable, "-m", "benchmarks.bare_server", "floor", str(len(body(size))))
    with Server(command=command) as floor:
        no_op = caller(floor, "PrepareChat")
        contestants = {
            "ours": lambda turn: call(turn[1]),
            "no-op": lambda turn: no_op(turn[1]),
            "LangChain": lambda turn: _by_langchain(turn[0]),
            "old": lambda turn: old(turn[1]),
        }
        ours, idle, peer, old_next = map(median, interleave(contestants, turns).values())
    milliseconds = (f"{1000 * seconds:.1f}" for seconds in (cold, ours, idle))
    ratios = (f"{ratio:.1f}" for ratio in (ours / idle, peer / ours))
    return [kilobytes, *milliseconds, *ratios, f"{old_cold / cold:.2f}", f"{old_next / ours:.2f}"]


def _by_langchain(text: str) -> str:
    """It counts each message once, and adds no directive or memories."""
    body = json.loads(text)
    messages = convert_to_messages(body["messages"])
    counts = tiktoken_counts([str(message.content) for message in messages], "o200k_base")
    cost = dict(zip(map(id, messages), counts, strict=True))
    kept = trim_messages(
        messages,
        max_tokens=120_000,
        token_counter=lambda some: sum(cost[id(message)] + 4 for message in some),
        strategy="last",
        start_on=("human", "ai"),
    )
    return json.dumps(body | {"messages": body["messages"][-len(kept) :]})


def _assembly(server: Server) -> None:
    """The same request with one more exchange, and a tenth of its memories new."""
    requests, pairs = workload.assemble_requests(600), []
    for request, other in zip(requests[::2], requests[1::2], strict=True):
        first = request.SerializeToString()
        request.recent_messages.extend(other.recent_messages[-2:])
        del request.memories[:7]
        request.memories.extend(other.memories[:7])
        pairs.append((first, request.SerializeToString()))
    call, seconds = caller(server, "AssembleContext"), ([], [])
    for pair in pairs:
        for payload, times in zip(pair, seconds, strict=True):
            began = time.perf_counter()
            call(payload)
            times.append(time.perf_counter() - began)
    ratio = median(seconds[1]) / median(seconds[0])
    print(f"\nTypical AssembleContext, next turn / all new: {ratio:.2f}")
