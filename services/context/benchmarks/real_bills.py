"""What clearing saves, and what memories add, on Claude Code's logs: `--logs FOLDER`."""

import json
from pathlib import Path

from benchmarks import workload
from benchmarks.measuring import table
from ibex_context import ScoredMemory
from ibex_context.cli.replaying import replay_all
from ibex_context.replay.comparing import Replayer
from ibex_context.replay.figures import total_of
from ibex_context.replay.formats import LogReader
from ibex_context.service.operations import Operations

_LONG = 50  # requests
_CURRENT = "claude-opus-5-6"
_MEMORIES = [ScoredMemory(f"m{n}", f"Service {n} is deployed on Tuesdays. " * 4) for n in range(10)]
_TRIALS = {
    "clearing from 20,000": {"clear_above_tokens": 20_000},
    "ten memories, by turn": {"memories": _MEMORIES},
    "ten memories, at the end": {"memories": _MEMORIES, "memory_placement": "end"},
    "ten fixed memories, in the system prompt": {
        "memories": _MEMORIES,
        "memory_placement": "system",
    },
    "clearing, and memories by turn": {"clear_above_tokens": 20_000, "memories": _MEMORIES},
}


def main(folder: Path) -> None:
    operations, rows = Operations(workload.SETTINGS), []
    for model, trials in ((_CURRENT, dict([next(iter(_TRIALS.items()))])), ("", _TRIALS)):
        replayer = Replayer(operations.preparer, model)
        results, _ = replay_all([str(folder)], LogReader(), replayer, list(trials.values()))
        for least in (1, _LONG):
            chosen = [each for _, each in results if each[0].requests >= least]
            for name, each in zip(trials, zip(*chosen, strict=True), strict=True):
                total, dearer = total_of(each), sum(one.saving < 0 for one in each)
                which = f"{len(each)} of {least}+ requests", f"{name} {model and 'as ' + model}"
                changes = f"{total.bill - 1:+.1%}", f"{-total.saving:+.1%}"
                rows.append([*which, *changes, f"{total.rereads} of {total.file_edits}", dearer])
    header = ["conversations", "with", "input bill", "whole bill", "forced re-reads", "cost more"]
    table("Change", header, rows)
    baseline, _ = total_of([trials[0] for _, trials in results]).input_dollars or (0, 0)
    print(f"Input: ${baseline:.2f} by replay, and ${_from_rows(folder):.2f} from the rows alone.")


def _from_rows(folder: Path) -> float:
    """With none of replay's code, and Anthropic's own multiples of each model's base price."""
    lines = (line for file in folder.rglob("*.jsonl") for line in file.read_bytes().splitlines())
    rows = (
        row["data"].get("message") or row if "data" in row else row
        for row in map(json.loads, lines)
    )
    rows = (row for row in rows if row.get("type") == "assistant")
    dollars = 0.0
    for message in {row["message"]["id"]: row["message"] for row in rows}.values():
        usage, prices = message["usage"], workload.MODEL_TABLE.resolve(message["model"]).prices
        hour = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens", 0)
        cached = (
            0.1 * usage["cache_read_input_tokens"] + 1.25 * usage["cache_creation_input_tokens"]
        )
        tokens = usage["input_tokens"] + cached + 0.75 * hour
        dollars += tokens * prices[0].input / 1e6 if prices else 0
    return dollars
