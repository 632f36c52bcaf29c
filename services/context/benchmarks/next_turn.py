"""A conversation's next turn, when all but its newest step has been counted before.

The no-op server answers with as many bytes as it was sent.
"""

import json
import random
import sys
import time
from statistics import median

from langchain_core.messages import convert_to_messages, trim_messages

from benchmarks import workload
from benchmarks.measuring import caller, interleave, table
from benchmarks.reference import tiktoken_counts
from ibex.context.v1 import context_pb2 as pb
from tests.support.conversations import body_of
from tests.support.servers import DEFAULTS, Server

_TURNS = 60


def main() -> None:
    with Server(**DEFAULTS) as server:
        rows = [_agent_run(server, kilobytes) for kilobytes in (50, 250, 1000, 3500)]
        header = ["body, KB", "first turn, ms", "next turn, ms", "no-op, ms", "next / no-op"]
        table("PrepareChat for gpt-4o", [*header, "LangChain in process / next"], rows)
        _assembly(server)


def _agent_run(server: Server, kilobytes: int) -> list[object]:
    rng = random.Random(kilobytes)
    steps = workload.agent_steps(rng, kilobytes // 2 + _TURNS)

    def body(length: int, first: int = 0) -> str:
        return json.dumps(body_of("openai_chat", "Fix the export.", steps[first:length], tools=10))

    def request(text: str, org: str = "") -> bytes:
        memories = [{"content": workload.prose(rng, 300)} for _ in range(5)]
        fields = {"directive": "Be brief.", "memories": memories, "org_id": org}
        return pb.PrepareChatRequest(api="openai_chat", body=text, **fields).SerializeToString()

    size = next(n for n in range(0, len(steps), 2) if len(body(n)) >= kilobytes * 1000)
    # Each turn gains a step and loses its oldest, so that the size stays the same.
    turns = [(text := body(size + n, n), request(text)) for n in range(_TURNS)]
    call, cold = caller(server, "PrepareChat"), []
    for org in range(5):  # another org shares nothing in the cache
        payload = request(turns[0][0], str(org))
        began = time.perf_counter()
        call(payload)
        cold.append(time.perf_counter() - began)
    command = (sys.executable, "-m", "benchmarks.bare_server", "floor", str(len(turns[0][1])))
    with Server(command=command) as floor:
        no_op = caller(floor, "PrepareChat")
        contestants = {
            "ours": lambda turn: call(turn[1]),
            "no-op": lambda turn: no_op(turn[1]),
            "LangChain": lambda turn: _by_langchain(turn[0]),
        }
        ours, idle, peer = map(median, interleave(contestants, turns).values())
    milliseconds = (f"{1000 * seconds:.1f}" for seconds in (median(cold), ours, idle))
    return [kilobytes, *milliseconds, f"{ours / idle:.1f}", f"{peer / ours:.1f}"]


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
