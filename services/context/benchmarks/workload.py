"""Seeded, distinct requests, cut from Python's reference manual and its standard library."""

import json
import random
import sysconfig
import uuid
from bisect import bisect_left
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

from ibex.context.v1 import context_pb2 as pb
from ibex_context import CATEGORY_ORDER, ContextAssembler, ScoredMemory
from ibex_context.rpc.mapping import read_assemble_request
from ibex_context.service.job_settings import JobSettings
from ibex_context.settings import Settings
from ibex_context.tokens.models import ModelTable
from tests.support.conversations import Call, Step, body_of

SETTINGS, MODEL_TABLE = JobSettings.of(Settings()), ModelTable()
_PROSE = " ".join(" ".join(topics.values()).split())
_CODE = "".join(
    path.read_text("utf-8") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
)


def assemble_requests(count: int, scale: int = 1) -> list[pb.AssembleContextRequest]:
    """Typical requests, times `scale`, each with a budget that cuts a third."""
    rng = random.Random(scale)
    requests = []
    for _ in range(count):
        request = pb.AssembleContextRequest(
            request_id=_uuid(rng),
            model="gpt-4o",
            directive=_cut(rng, _PROSE, 1024 * scale),
            recent_messages=_messages(rng, 20 * scale),
            memories=[_memory(rng) for _ in range(70 * scale)],
            tool_schemas=[_schema(rng, number) for number in range(5 * scale)],
        )
        whole = assembler().assemble(read_assemble_request(request, SETTINGS))
        request.max_context_tokens = whole.tokens_used * 2 // 3
        requests.append(request)
    return requests


def inject_requests(count: int) -> list[pb.InjectDirectiveRequest]:
    rng = random.Random(0)
    return [
        pb.InjectDirectiveRequest(
            request_id=_uuid(rng),
            messages=[pb.Message(role="system", content=_text(rng, 400)), *_messages(rng, 19)],
            directive=_cut(rng, _PROSE, 1024),
            mode=("system_first", "system_append", "user_prepend")[number % 3],
        )
        for number in range(count)
    ]


def agent_steps(rng: random.Random, count: int) -> list[Step]:
    """Mostly one call a step, with results of code from 200 characters to a few thousand."""

    def call(name: str) -> Call:
        result = _cut(rng, _CODE, min(200 + int(rng.lognormvariate(7.3, 0.8)), 20_000))
        return Call(name, result, {"path": f"src/{_uuid(rng)[:8]}.py"}, f"tool_{rng.randrange(10)}")

    return [
        Step(prose(rng, 160), [call(f"call_{n}_{i}") for i in range(rng.choice([1, 1, 1, 2]))])
        for n in range(count)
    ]


def agent_body(steps: list[Step]) -> str:
    return json.dumps(body_of("openai_chat", "Fix the export.", steps, tools=10))


def steps_to_fill(steps: list[Step], size: int) -> int:
    """How many of them make a body of at least `size` characters."""
    return bisect_left(range(len(steps)), size, key=lambda n: len(agent_body(steps[:n])))


def memories(rng: random.Random, count: int) -> list[ScoredMemory]:
    made = (_memory(rng) for _ in range(count))
    return [ScoredMemory(m.memory_id, m.content, m.category, m.score) for m in made]


def prose(rng: random.Random, length: int) -> str:
    return _cut(rng, _PROSE, length)


def payloads(requests: list) -> list[bytes]:
    return [request.SerializeToString() for request in requests]


@cache
def assembler() -> ContextAssembler:
    return ContextAssembler()


def _messages(rng: random.Random, count: int) -> list[pb.Message]:
    return [
        pb.Message(role="user" if (count - number) % 2 else "assistant", content=_text(rng, 400))
        for number in range(count)
    ]


def _memory(rng: random.Random) -> pb.ScoredMemory:
    return pb.ScoredMemory(
        memory_id=_uuid(rng),
        content=_text(rng, 300),
        category=rng.choice(CATEGORY_ORDER),
        score=rng.uniform(0.2, 1),
    )


def _schema(rng: random.Random, number: int) -> str:
    properties = {
        name: {"type": "string", "description": _cut(rng, _PROSE, 50)}
        for name in ("query", "scope")
    }
    parameters = {"type": "object", "properties": properties, "required": ["query"]}
    description = _cut(rng, _PROSE, 120)
    return json.dumps(
        {"name": f"tool_{number}", "description": description, "parameters": parameters}
    )


def _text(rng: random.Random, length: int) -> str:
    return _cut(rng, _CODE if rng.random() < 0.3 else _PROSE, length)


def _cut(rng: random.Random, corpus: str, length: int) -> str:
    start = rng.randrange(len(corpus) - length)
    return corpus[start : start + length]


def _uuid(rng: random.Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))
