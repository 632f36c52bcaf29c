"""Early clearing beside LangChain's and LiteLLM's, and at every price: `--runs FILE`.

The file has one Chat body a line. Beside the peers, a read costs a tenth of the price, and each
peer is tried at its defaults and at other settings.
"""

import json
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product
from pathlib import Path

from langchain.agents.middleware import ClearToolUsesEdit
from langchain_core.messages import convert_to_messages
from langchain_core.messages.utils import count_tokens_approximately

from benchmarks import workload
from benchmarks.litellm_peer import clear_tool_uses, remember_counts
from benchmarks.measuring import table
from ibex_context.replay.comparing import Replayer
from ibex_context.replay.figures import Comparison, total_of
from ibex_context.replay.formats import LogReader
from ibex_context.replay.recordings import as_bytes
from ibex_context.replay.trials import Trial
from ibex_context.service.operations import Operations
from ibex_context.tokens.prices import cache_ratios
from ibex_context.tokens.table import prices

_OURS = {"clear_above_tokens": 20_000, "on_overflow": "refuse"}
_PEERS_MODEL = "gpt-5"
# Each is a trigger, how many results to keep, and how many tokens to clear at least.
_DEFAULTS = (100_000, 3, 0)
_LANGCHAINS = [_DEFAULTS, (32_000, 3, 0), (1, 1, 0)]
_LITELLMS = [_DEFAULTS, *product([1], [1, 3], [4000, 8000])]


def main(runs: Path) -> None:
    _beside_peers(runs)
    _at_every_price(runs)


def _beside_peers(runs: Path) -> None:
    remember_counts()
    trials: dict[tuple, Trial] = {("ibex-context", "20,000"): _OURS}
    for name, peer, grid in (
        ("LangChain", _by_langchain, _LANGCHAINS),
        ("LiteLLM", _by_litellm, _LITELLMS),
    ):
        trials |= {(name, one): partial(_on_json, partial(peer, *one)) for one in grid}
    rows = []
    for label, results in zip(trials, _replay(runs, _PEERS_MODEL, [*trials.values()]), strict=True):
        total, worst = total_of(results), max(result.bill for result in results)
        rereads = f"{total.rereads} of {total.file_edits}"
        rows.append([*label, f"{total.bill:.3f}", f"{worst:.3f}", rereads])
    header = ["cleared by", "trigger, keep, at least", "bill", "worst run", "forced re-reads"]
    table(f"On {_PEERS_MODEL}, against sending everything", header, rows)


def _at_every_price(runs: Path) -> None:
    """One model for each kind of cache and each pair of its prices, to two digits."""
    cases = {}
    for name, ttl in product(prices(), ("5m", "1h")):
        model = workload.MODEL_TABLE.resolve(name)
        ratios = (f"{one:.2g}" for one in cache_ratios(model.prices, is_long=ttl == "1h"))
        if ttl == "5m" or model.family.caching != "prefix":
            cases.setdefault((*ratios, model.family.caching), (name, ttl))
    with ProcessPoolExecutor() as pool:
        bills = pool.map(partial(_bills, runs), cases.values())
        rows = [[*case, *one] for case, one in zip(cases, bills, strict=True)]
    rows.sort(key=lambda row: float(row[0]))
    table(f"At {len(rows)} prices", ["read", "write", "cache", "bill", "worst run"], rows)


def _bills(runs: Path, case: tuple[str, str]) -> list[str]:
    (results,) = _replay(runs, case[0], [_OURS], case[1])
    return [f"{total_of(results).bill:.3f}", f"{max(one.bill for one in results):.3f}"]


def _replay(runs: Path, model: str, trials: list[Trial], ttl: str = "5m") -> list[list[Comparison]]:
    """For each trial, each run's result."""
    point = {"cache_control": {"type": "ephemeral", "ttl": ttl}}
    lines = (json.loads(line) | point for line in runs.read_text("utf-8").splitlines())
    (reader := LogReader()).read(runs.name, map(json.dumps, lines), print)
    recordings = reader.finish()
    replayer = Replayer(_operations().preparer, model)
    return list(map(list, zip(*(replayer.compare(one, trials) for one in recordings), strict=True)))


@cache
def _operations() -> Operations:
    return Operations(workload.SETTINGS)


def _on_json(peer: Callable[[dict], dict], body: bytes) -> bytes:
    return as_bytes(peer(json.loads(body)))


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
