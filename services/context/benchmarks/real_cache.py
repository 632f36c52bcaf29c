"""An agent run past its limit on a real llama-server, which itself says what it had cached.

LangChain only trims. PrepareChat, with no limit, then adds the same directive and memories.
"""

import random
from copy import deepcopy

from benchmarks import workload
from benchmarks.caching import LIMIT, STEPS, TASK, agent_run, by_langchain
from benchmarks.measuring import OURS, table
from tests.support.conversations import body_of
from tests.support.llama_server import QWEN_2, tiny_server

_API, _WINDOW, _NO_LIMIT = "openai_chat", 40_000, 10**6


def main() -> None:
    header = ["trimmed by", "cached, of all tokens", "once it no longer fits", "task lost"]
    rows = [[name, *_run(is_ours=name == OURS)] for name in (OURS, "LangChain")]
    table(f"{STEPS} steps under a limit of {LIMIT:,} tokens, on llama-server", header, rows)


def _run(*, is_ours: bool) -> list[object]:
    prepare, usages, lost = workload.assembler().prepare, [], 0
    with tiny_server(QWEN_2, _WINDOW) as server:
        for steps, system, memories in agent_run(random.Random(0), "turn"):
            fields = {"system": system, "tools": 10, "model": QWEN_2.name, "max_tokens": 1}
            body = body_of(_API, TASK, steps, **fields)
            result = prepare(
                body if is_ours else by_langchain(deepcopy(body), _API),
                directive="Be brief.",
                memories=memories,
                max_input_tokens=LIMIT if is_ours else _NO_LIMIT,
            )
            usage = server.call("/v1/chat/completions", result.body)["usage"]
            is_over = prepare(body, max_input_tokens=_NO_LIMIT).tokens_before > LIMIT
            cached = usage["prompt_tokens_details"]["cached_tokens"]
            usages.append((is_over, cached, usage["prompt_tokens"]))
            lost += TASK not in str(result.body)
    return [_share(usages), _share([usage for usage in usages if usage[0]]), lost]


def _share(usages: list[tuple[bool, int, int]]) -> str:
    _, cached, total = map(sum, zip(*usages, strict=True))
    return f"{cached / total:.1%}"
