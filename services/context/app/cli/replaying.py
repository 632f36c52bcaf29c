"""The `replay` command's progress and report."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from ..replay.comparing import Comparison
from ..replay.prompt_cache import READ_PRICE, WRITE_PRICE, Usage
from .explain import table

_PROGRESS_SECONDS = 0.2
_ACTIONS = ("cleared", "clipped", "dropped")
_NOTE = (
    f"The cache is simulated: a read costs {READ_PRICE} of the base price, a write {WRITE_PRICE} "
    "where\nthe provider charges for one, and nothing expires. No model was run."
)


class Progress:
    """One line on standard error, if that is a terminal, once the work has taken a while."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _PROGRESS_SECONDS

    def show(self, name: str, done: int, requests: int) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _PROGRESS_SECONDS
            self._write(f"{name}: request {done + 1:,} of {requests:,}")

    def close(self) -> None:
        self._write("")

    def _write(self, line: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


def as_json(results: Sequence[tuple[str, Comparison]]) -> str:
    each = [{"conversation": name, **_figures(result)} for name, result in results]
    total = _figures(_total(results))
    return json.dumps({"cache": "simulated", "conversations": each, "total": total}, indent=2)


def as_table(results: Sequence[tuple[str, Comparison]]) -> str:
    header = (
        "conversation",
        "requests",
        "bill",
        "cached",
        "peak tokens",
        "names in sight",
        "edits",
    )
    named = [*results, ("all", _total(results))] if len(results) > 1 else results
    rows = [_row(name, _figures(result)) for name, result in named]
    legend = "The bill is for input, against sending everything. Pairs are untouched → prepared."
    return "\n".join([*table([header, *rows], "<>>>>><"), "", legend, _NOTE])


def doubts(results: Sequence[tuple[str, Comparison]]) -> Iterator[str]:
    """A line for each conversation whose requests may have been worked out wrongly."""
    for name, result in results:
        if paths := result.unknown_roles:
            more = f" (and {len(paths) - 1:,} more)" if len(paths) > 1 else ""
            yield f"{name}: {paths[0]}{more} has no known role, so the figures may be wrong"


def _total(results: Sequence[tuple[str, Comparison]]) -> Comparison:
    return sum((result for _, result in results), Comparison())


def _figures(result: Comparison) -> dict[str, Any]:
    return {
        "requests": len(result.prepared),
        "bill": round(result.bill, 4),
        "untouched": _side(result.untouched),
        "prepared": _side(result.prepared),
        "edits": {action: result.edits[action] for action in _ACTIONS},
        "refused": result.refused,
        "names": result.names,
        "names_in_sight": result.names_in_sight,
    }


def _side(usages: Sequence[Usage]) -> dict[str, float]:
    tokens = sum(usage.total for usage in usages)
    return {
        "tokens": tokens,
        "cost": round(sum(usage.cost for usage in usages)),
        "cached": round(sum(usage.read for usage in usages) / max(1, tokens), 4),
        "peak_tokens": max((usage.total for usage in usages), default=0),
    }


def _row(name: str, figures: dict[str, Any]) -> tuple[str, ...]:
    before, after = figures["untouched"], figures["prepared"]
    counts = figures["edits"] | {"refused": figures["refused"]}
    return (
        name,
        f"{figures['requests']:,}",
        f"{figures['bill']:.2f}",
        f"{before['cached']:.0%} → {after['cached']:.0%}",
        f"{before['peak_tokens']:,} → {after['peak_tokens']:,}",
        f"{figures['names_in_sight']:,} of {figures['names']:,}",
        ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) or "none",
    )
