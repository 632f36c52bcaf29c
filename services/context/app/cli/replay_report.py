"""The `replay` command's report: the total, what to do, and the largest conversations."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..replay.advice import best_threshold, why_none
from ..replay.figures import Charge, Comparison, total_of
from .replaying import Result
from .tables import money, paragraphs, printable, some, table

_ACTIONS = ("cleared", "clipped", "dropped")
_MOST_ROWS, _LONGEST_NAME = 10, 32
_LONG_TOKENS = 150_000
_METHODS = {
    "recorded": "The baseline is the provider's own usage. Our edits are taken from it, and the\n"
    "rewrites of the cache that they cause are added.",
    "simulated": "With no usage the cache is simulated, and expires only if the log has times.",
}


class Report:
    def __init__(self, results: Sequence[Result], thresholds: Sequence[int]) -> None:
        """With `thresholds`, the trials were of those, and the best one's figures are given."""
        totals = [total_of(each) for each in zip(*(trials for _, trials in results), strict=True)]
        self._totals = dict(zip(thresholds, totals, strict=False))
        self._best = best_threshold(self._totals) if thresholds else None
        best_saving = max(range(len(totals)), key=lambda at: totals[at].saving)
        at = thresholds.index(self._best) if self._best else best_saving
        self._title = f"above {thresholds[at]:,}" if thresholds else "edits"
        self._each = [(name, trials[at]) for name, trials in results]
        self._total = totals[at]

    def as_json(self) -> str:
        report: dict[str, Any] = {"cache": "simulated", "total": _figures(self._total)}
        if self._totals:
            report["recommended"] = self._best
            report["why_none"] = None if self._best else why_none(self._totals)
            report["thresholds"] = [
                {"clear_above_tokens": above, **_figures(total)}
                for above, total in self._totals.items()
            ]
        each = [{"conversation": name, **_figures(result)} for name, result in self._each]
        return json.dumps(report | {"conversations": each}, indent=2)

    def as_text(self) -> str:
        trials = {f"clear above {above:,}": total for above, total in self._totals.items()}
        return paragraphs(
            [_headline(self._total, len(self._each))],
            _savings(trials or {"your options": self._total}),
            self._advice(),
            self._largest(),
            self._notes(),
        )

    def _advice(self) -> Iterator[str]:
        if self._best:
            yield f"Use clear_above_tokens = {self._best}."
        elif self._totals:
            yield f"Early clearing is not worth it: {why_none(self._totals)}."

    def _largest(self) -> Iterator[str]:
        header = ("conversation", "requests", "input", "bill", "cached", "peak tokens", self._title)
        each = sorted(self._each, key=lambda one: _size(one[1]), reverse=True)
        rows = [_row(name, _figures(result)) for name, result in each[:_MOST_ROWS]]
        yield from table([header, *rows], "<>>>>><")
        if len(each) > _MOST_ROWS:
            yield f"and {len(each) - _MOST_ROWS:,} more, which --json lists"

    def _notes(self) -> Iterator[str]:
        total = self._total
        yield "Pairs are untouched → prepared, and bill is their ratio for input. No model was run."
        if total.recorded:
            yield _METHODS["recorded"]
        if total.recorded < total.requests:
            yield _METHODS["simulated"]
        if total.untouched.peak > _LONG_TOKENS:
            yield "Long sessions may save a third less, as a smaller prompt puts off compaction."
        if unpriced := total.requests - total.priced:
            yield f"No price is known for {some(unpriced, 'request')}. A models file can set one."


def _headline(total: Comparison, conversations: int) -> str:
    line = f"{some(conversations, 'conversation')}, {some(total.requests, 'request')}"
    if dollars := total.input_dollars:
        output = f" and {money(total.output_dollars)} for output" * bool(total.priced_outputs)
        line += f": {money(dollars[0])} for input{output}, at list prices"
    return f"{line}."


def _savings(trials: Mapping[str, Comparison]) -> Iterator[str]:
    whole = "of the bill" if any(one.priced_outputs for one in trials.values()) else "of input"
    rows = [("with", "saves", whole, "edits that quote cleared text", "names in sight")]
    for name, total in trials.items():
        dollars = total.input_dollars
        saved = money(dollars[0] - dollars[1]) if dollars else "-"
        rereads = f"{total.rereads:,} of {total.file_edits:,}"
        names = f"{total.names_in_sight:,} of {total.names:,}"
        rows.append((name, saved, f"{total.saving:z.1%}", rereads, names))
    return table(rows, "<>>>>")


def _figures(result: Comparison) -> dict[str, Any]:
    dollars = [round(side, 6) for side in result.input_dollars or ()]
    return {
        "requests": result.requests,
        "baseline": "recorded" if 0 < result.recorded == result.requests else "simulated",
        "bill": round(result.bill, 4),
        "input_dollars": {"untouched": dollars[0], "prepared": dollars[1]} if dollars else None,
        "output_dollars": round(result.output_dollars, 6) if result.priced_outputs else None,
        "untouched": _side(result.untouched),
        "prepared": _side(result.prepared),
        "edits": {action: result.edits[action] for action in _ACTIONS},
        "refused": result.refused,
        "names": result.names,
        "names_in_sight": result.names_in_sight,
        "file_edits": result.file_edits,
        "rereads": result.rereads,
    }


def _side(charge: Charge) -> dict[str, float]:
    return {
        "tokens": charge.usage.total,
        "cost": round(charge.cost),
        "cached": round(charge.usage.read / max(1, charge.usage.total), 4),
        "peak_tokens": charge.peak,
    }


def _size(result: Comparison) -> tuple[float, float]:
    return result.untouched.dollars, result.untouched.cost


def _row(name: str, figures: dict[str, Any]) -> tuple[str, ...]:
    before, after, dollars = figures["untouched"], figures["prepared"], figures["input_dollars"]
    counts = figures["edits"] | {"refused": figures["refused"]}
    return (
        printable(name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"),
        f"{figures['requests']:,}",
        money(dollars["untouched"]) if dollars else "-",
        f"{figures['bill']:.2f}",
        f"{before['cached']:.0%} → {after['cached']:.0%}",
        f"{before['peak_tokens']:,} → {after['peak_tokens']:,}",
        ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) or "none",
    )
