"""A conversation's next turn, when all but its newest step has been counted before.

The conversation grows by a step on each turn. The no-op server answers with as many bytes as it
was sent.
"""

import json
import random
import sys
from statistics import median

from langchain_core.messages import convert_to_messages, trim_messages

from benchmarks import workload
from benchmarks.measuring import caller, interleave, megabytes, table
from benchmarks.reference import tiktoken_counts
from ibex.context.v1 import context_pb2 as pb
from tests.support.servers import DEFAULTS, Server

_TURNS, _CALLS = 60, 240


def main() -> None:
    with Server(**DEFAULTS) as server:
        print(f"\nIdle, with its default two workers: {megabytes(server, 'VmRSS'):.0f} MB")
        rows = [_agent_run(server, kilobytes) for kilobytes in (50, 250, 1000, 3500)]
    header = ["body, KB", "first turn, ms", "next turn, ms", "no-op, ms", "next / no-op"]
    table("PrepareChat for gpt-4o", [*header, "LangChain in process / next"], rows)


def _agent_run(server: Server, kilobytes: int) -> list[object]:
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
    call = caller(server, "PrepareChat")
    for turn_before in (request(body(lengths[0] - 1), str(org)) for org in orgs):
        call(turn_before)
    # Another org shares nothing in the cache.
    first_turns = [request(body(size), f"new {org}") for org in range(max(10, 10_000 // kilobytes))]
    cold = median(interleave({"ours": call}, first_turns)["ours"])
    command = (sys.executable, "-m", "benchmarks.bare_server", "floor", str(len(body(size))))
    with Server(command=command) as floor:
        no_op = caller(floor, "PrepareChat")
        contestants = {
            "ours": lambda turn: call(turn[1]),
            "no-op": lambda turn: no_op(turn[1]),
            "LangChain": lambda turn: _by_langchain(turn[0]),
        }
        ours, idle, peer = map(median, interleave(contestants, turns).values())
    milliseconds = (f"{1000 * seconds:.1f}" for seconds in (cold, ours, idle))
    ratios = (f"{ratio:.1f}" for ratio in (ours / idle, peer / ours))
    return [kilobytes, *milliseconds, *ratios]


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
