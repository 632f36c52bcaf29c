"""Many people have the same conversations. A model of who may see what checks every body."""

import json
import random
import re
from itertools import count

import pytest

from ibex_context import ContextAssembler, ScoredMemory
from ibex_context.client import Client
from tests.support.conversations import MODELS, Call, Step, body_of
from tests.support.provider_rules import APIS
from tests.support.servers import PATIENCE, Server
from tests.support.stores import Redis

# Some differ only in where the org ends and the user begins.
PEOPLE = [("", ""), ("", ""), ("a", ""), ("", "a"), ("a", "b"), ("ab", ""), ("", "ab"), ("b", "b")]


def next_steps(rng, steps):
    """A retry, a new start, an edit, a regeneration, a tool's step or a new turn."""
    move, word = rng.choice("rnegttuuuuu"), rng.choice(["Yes.", "No."])
    if move in "rn":
        return steps * (move == "r")
    if move in "eg":
        steps = steps[: rng.randint(0, len(steps))]
    if move == "t":
        return [*steps, Step("On.", [Call(f"c{len(steps)}", "ok")])]
    return steps if move == "g" else [*steps, Step("Sure.", user=word)]


def run(service, seed, calls):
    """Returns how many memories stayed from an earlier call."""
    rng, numbers, stayed = random.Random(seed), count(), 0
    api = rng.choice(APIS)
    histories, allowed = [[] for _ in PEOPLE], [set() for _ in PEOPLE]
    for _ in range(calls):
        at = rng.randrange(len(PEOPLE))
        owner = dict(zip(("org_id", "user_id"), PEOPLE[at], strict=True))
        if not owner["user_id"]:
            allowed[at].clear()
        elif rng.random() < 0.05:
            service.forget(**owner)
            allowed[at].clear()
        histories[at] = next_steps(rng, rng.choice([histories[at]] * 9 + [rng.choice(histories)]))
        given = {str(next(numbers)) for _ in range(rng.randrange(3))}
        allowed[at] |= given
        result = service.prepare(
            body_of(api, f"Hi {seed}.", histories[at], system=rng.choice(["A"] * 9 + ["B"])),
            api=api,
            model=MODELS[api],
            memories=[ScoredMemory(name, f"Secret {name}.") for name in sorted(given)],
            session_id=rng.choice([""] * 9 + ["s"]),
            **owner,
        )
        seen = re.findall(r"Secret (\d+)", json.dumps(result.body))
        assert set(seen) <= allowed[at], seed
        assert len(seen) == len(set(seen)), seed
        stayed += len(set(seen) - given)
    return stayed


def test_nobody_gets_anothers_memory_or_one_that_was_forgotten():
    library = ContextAssembler()
    assert sum(run(library, seed, 150) for seed in range(20)) > 1000


def test_nor_from_a_server(server):
    with Client(server.addr, timeout=PATIENCE) as client:
        assert sum(run(client, seed, 150) for seed in range(4)) > 200


@pytest.mark.slow
def test_nor_from_redis():
    with (
        Redis() as redis,
        Server(journal_url=redis.url) as server,
        Client(server.addr, timeout=PATIENCE) as client,
    ):
        assert sum(run(client, seed, 150) for seed in range(8)) > 400
