"""What memories add to the input bill, when they stay and when each turn takes the last one's out.

Each turn finds 8 memories of about 40 tokens, among a user's 40 or else all new.
"""

import json
import random
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import workload
from benchmarks.measuring import table
from ibex_context import ContextAssembler, ScoredMemory
from ibex_context.billing.usage import Usage
from ibex_context.replay.prompt_cache import PromptCache
from ibex_context.tokens.prices import tier_for
from tests.support.conversations import MODELS, Step, body_of
from tests.support.llama_server import QWEN_2, tiny_server

_SEEDS = range(5)
# Turns, the tool steps in each, and how many memories the user has.
_KINDS = {
    "a chat of 12 turns": (12, 0, 40),
    "a chat of 30 turns": (30, 0, 40),
    "an agent, 8 turns of 8 steps": (8, 7, 40),
    "30 turns, none found twice": (30, 0, 10**9),
}
_CACHES = {
    "Claude": "anthropic_messages",
    "Converse": "bedrock_converse",
    "gpt-5.6": "openai_responses",
    "gpt-5": "openai_chat",
    "gpt-4o": "openai_chat",
    "Gemini": "gemini",
}
_HEADER = ["moving", "staying", "added, staying / moving", "bill, staying / moving"]

Send = Callable[[dict], Usage]


def main() -> None:
    rows = []
    for kind, shape in _KINDS.items():
        for name, api in _CACHES.items():
            model = name if name.startswith("gpt") else MODELS[api]
            fresh = partial(_simulated, api, model)
            rows.append([kind, name, *_compare(api, model, shape, fresh, _SEEDS)])
    table("The rise in the input bill over no memories", ["conversation", "cache", *_HEADER], rows)
    with tiny_server(QWEN_2, 40_000) as server:

        def send(body: dict) -> Usage:
            usage = server.call("/v1/chat/completions", body | {"max_tokens": 1})["usage"]
            return Usage(usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"], 0)

        def emptied() -> Send:
            send(body_of("openai_chat", "Hi", system="Another prompt."))
            return send

        rows = [
            [kind, *_compare("openai_chat", QWEN_2.name, _KINDS[kind], emptied, range(1))]
            for kind in list(_KINDS)[:2]
        ]
    table("By llama-server's own counts, with cached tokens at a tenth", ["", *_HEADER], rows)


def _simulated(api: str, model: str) -> Send:
    cache = PromptCache(workload.MODEL_TABLE, api)
    return lambda body: cache.send(json.dumps(body), model)


def _compare(
    api: str, model: str, shape: tuple[int, int, int], fresh: Callable[[], Send], seeds: range
) -> list[str]:
    prices = workload.MODEL_TABLE.resolve(model).prices

    def bill(hours: int, *, has_memories: bool) -> float:
        total = 0.0
        for seed in seeds:
            prepare, send = ContextAssembler(journal_hours=hours).prepare, fresh()
            for body, memories in _calls(api, random.Random(seed), *shape):
                options = {"memories": memories, "user_id": "ana"} if has_memories else {}
                usage = send(
                    prepare(body, api=api, model=model, cache_breakpoints=True, **options).body
                )
                total += usage.cost(tier_for(prices, usage.total)) if prices else usage.cost()
        return total

    none, moving, staying = (
        bill(0, has_memories=False),
        *(bill(h, has_memories=True) for h in (0, 1)),
    )
    rises = [f"{one / none - 1:.0%}" for one in (moving, staying)]
    return [*rises, f"{(staying - none) / (moving - none):.2f}", f"{staying / moving:.2f}"]


def _calls(
    api: str, rng: random.Random, turns: int, tool_steps: int, known: int
) -> Iterator[tuple[dict, list[ScoredMemory]]]:
    """A prompt of 1,500 tokens, questions of 50 and answers of 300."""
    system, task, steps = workload.prose(rng, 7000), workload.prose(rng, 240), list[Step]()
    reads, salt = workload.agent_steps(rng, turns * tool_steps), rng.random()
    for _ in range(turns):
        memories = [
            ScoredMemory(
                f"m{n}", workload.prose(random.Random(n + salt), 185), "factual", rng.random()
            )
            for n in rng.sample(range(known), 8)
        ]
        for step in range(tool_steps + 1):
            yield body_of(api, task, steps, system=system, tools=10 * bool(tool_steps)), memories
            ending = Step(workload.prose(rng, 1400), user=workload.prose(rng, 240))
            steps.append(reads.pop() if step < tool_steps else ending)
