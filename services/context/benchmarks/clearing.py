"""Early clearing beside LangChain's and LiteLLM's: `make bench ARGS="--runs FILE"`.

The file has one Chat body a line. Every token that is not read from the cache is priced as a
write, whatever the model. Each peer is tried at its defaults and at other settings.
"""

import json
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

from langchain.agents.middleware import ClearToolUsesEdit
from langchain_core.messages import convert_to_messages
from langchain_core.messages.utils import count_tokens_approximately

from benchmarks import workload
from benchmarks.litellm_peer import clear_tool_uses, remember_counts
from benchmarks.measuring import table
from ibex_context.replay.comparing import Comparison, Replayer
from ibex_context.replay.prompt_cache import READ_PRICE, WRITE_PRICE, Usage
from ibex_context.service.operations import Operations

# Each is a trigger, how many results to keep, and how many tokens to clear at least.
_DEFAULTS = (100_000, 3, 0)
_LANGCHAINS = [_DEFAULTS, (64_000, 3, 0), (32_000, 3, 0), (1, 3, 0), (1, 1, 0)]
_LITELLMS = [_DEFAULTS, *product([1], [1, 3], [4000, 8000, 16_000])]


def main(runs: Path) -> None:
    remember_counts()
    bodies = runs.read_text("utf-8").splitlines()
    operations = Operations(workload.SETTINGS)

    def row(name: str, settings: object, peer: Callable | None = None, **options: int) -> list:
        replayer = Replayer(operations.preparer, operations.models, "openai_chat", options)
        prepare = peer and (lambda text: (json.dumps(peer(json.loads(text))), ()))
        results = [replayer.compare(body, prepare=prepare) for body in bodies]
        total = sum(results, Comparison())
        bills = (f"{bill:.3f}" for bill in (_bill(total), max(map(_bill, results))))
        return [name, settings, *bills, f"{total.names_in_sight / total.names:.1%}"]

    ours = {"clear_above_tokens": 20_000}
    rows = [row("ibex-context", one, **one) for one in (ours, ours | {"keep_results": 1})]
    for name, peer, grid in (
        ("LangChain", _by_langchain, _LANGCHAINS),
        ("LiteLLM", _by_litellm, _LITELLMS),
    ):
        tried = [row(name, settings, partial(peer, *settings)) for settings in grid]
        rows += sorted(tried, key=lambda one: one[2])
    header = ["cleared by", "trigger, keep, at least", "bill", "worst run", "names in sight"]
    table(f"{len(bodies)} runs, against sending everything", header, rows)


def _bill(result: Comparison) -> float:
    def cost(usages: list[Usage]) -> float:
        return sum(READ_PRICE * u.read + WRITE_PRICE * (u.total - u.read) for u in usages)

    return cost(result.prepared) / cost(result.untouched)


def _by_langchain(trigger: int, keep: int, at_least: int, body: dict) -> dict:
    messages = convert_to_messages(body["messages"])
    edit = ClearToolUsesEdit(trigger=trigger, keep=keep, clear_at_least=at_least)
    edit.apply(messages, count_tokens=count_tokens_approximately)
    for sent, message in zip(body["messages"], messages, strict=True):
        if sent["role"] == "tool":
            sent["content"] = message.content
    return body


def _by_litellm(trigger: int, keep: int, at_least: int, body: dict) -> dict:
    """It takes only Anthropic's form, so the conversation goes there and its results come back."""
    least = {"type": "input_tokens", "value": at_least}
    edited, _ = clear_tool_uses.apply_clear_tool_uses_20250919(
        model=body["model"],
        messages=list(map(_as_anthropics, body["messages"])),
        tools=None,
        system=None,
        edit_spec={"trigger": {"value": trigger}, "keep": {"value": keep}, "clear_at_least": least},
    )
    for sent, message in zip(body["messages"], edited, strict=True):
        if sent["role"] == "tool":
            sent["content"] = message["content"][0]["content"]
    return body


def _as_anthropics(message: dict) -> dict:
    content = message.get("content") or ""
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
        return {"role": "user", "content": [result]}
    uses = [
        {"type": "tool_use", "id": call["id"], "name": "f", "input": call["function"]}
        for call in message.get("tool_calls") or ()
    ]
    return {"role": message["role"], "content": [{"type": "text", "text": str(content)}, *uses]}
