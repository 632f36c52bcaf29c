"""How many long conversations one worker remembers, and what a turn costs once it has too many.

They take turns in a fixed order, which is the worst case for the count cache.
"""

import random
from statistics import mean

from benchmarks import workload
from benchmarks.measuring import OURS, caller, interleave, table, versions
from ibex.context.v1 import context_pb2 as pb

_CROWDS, _TURNS, _BODY_BYTES = (16, 48, 96, 144), 4, 1_000_000


def main() -> None:
    bodies, rows = _growing_bodies(), []
    with versions() as starts:
        for crowd in _CROWDS:
            with starts[OURS](workers=1) as server, starts["last release"](workers=1) as released:
                calls = {
                    "ours": caller(server, "PrepareChat"),
                    "old": caller(released, "PrepareChat"),
                }
                rounds = [interleave(calls, _requests(body, crowd)) for body in bodies]
            ours, old = map(mean, rounds[-1].values())
            rows.append([crowd, f"{1000 * ours:.0f}", f"{old / ours:.2f}"])
    header = ["conversations", "next turn, ms", "last release / ours"]
    table("PrepareChat for gpt-4o, with bodies of 1 MB", header, rows)


def _growing_bodies() -> list[str]:
    steps = workload.agent_steps(random.Random(0), 500)
    first = workload.steps_to_fill(steps, _BODY_BYTES)
    return [workload.agent_body(steps[: first + turn]) for turn in range(_TURNS)]


def _requests(body: str, crowd: int) -> list[bytes]:
    """Orgs share nothing in the cache, so each is a conversation of its own."""
    fields = {"api": "openai_chat", "body": body, "directive": "Be brief."}
    requests = (pb.PrepareChatRequest(org_id=str(org), **fields) for org in range(crowd))
    return [request.SerializeToString() for request in requests]
