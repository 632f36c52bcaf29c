"""The `report` command's three forms: for a message, for a spreadsheet and for a script."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from msgspec import structs

from ..report import Bill, Logged, Sum
from .tables import bar, money, paragraphs, printable, some, table

_BAR_WIDTH = 20
_CAUSES = {
    "first": "a conversation's first call",
    "expired": "a pause outlasted the cache",
    "model": "the client changed the model",
    "tools": "the client changed its tools",
    "directive": "your directive changed",
    "system": "the client changed its system prompt",
    "settings": "the client changed tool choice or thinking",
    "history": "the client changed earlier messages",
    "memories": "memories moved",
    "trimming": "history was cleared or cut",
    "unknown": "the call before was not seen",
    "provider": "the provider missed an unchanged prompt",
}


def as_text(bill: Bill) -> str:
    rows = _sums(bill) if bill.conversation is None else _calls(bill)
    return paragraphs(_headline(bill), rows, _breaks(bill), _notes(bill.total))


def as_json(bill: Bill) -> str:
    breaks = [{"cache_break": cause, **_rounded(asdict(one))} for cause, one in _ranked(bill)]
    report = {"total": _rounded(asdict(bill.total)), "rows": _rows(bill), "cache_breaks": breaks}
    return json.dumps(report, indent=2)


def as_csv(bill: Bill) -> str:
    rows, text = _rows(bill), io.StringIO()
    writer = csv.DictWriter(text, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _as_cell(key, value) for key, value in row.items()} for row in rows)
    return text.getvalue().removesuffix("\n")


def _as_cell(column: str, value: object) -> object:
    """A spreadsheet would run a name such as `=1+1`, and change one such as `007`."""
    if not isinstance(value, str):
        return value
    is_risky = re.match(r"\s*[=+@-]" if column in ("day", "timestamp") else r"\s*[=+@.\d-]", value)
    return "'" * bool(is_risky) + printable(value)


def _rows(bill: Bill) -> list[dict[str, Any]]:
    if bill.conversation is not None:
        return [structs.asdict(line) for line in _in_order(bill)]
    return [{bill.by: name, **_rounded(asdict(one))} for name, one in _largest_first(bill)]


def _headline(bill: Bill) -> Iterator[str]:
    total, days = bill.total, sorted(bill.days)
    when = f", {' to '.join(dict.fromkeys([days[0], days[-1]]))}" if days else ""
    yield printable(
        f"{some(total.requests, 'request')}{when}: {_money(total.dollars, bill)} at list prices."
    )
    verb, saved = "added" if total.saved_dollars < 0 else "saved", abs(total.saved_dollars)
    yield f"{_cached(total)} of input came from the prompt cache."
    yield f"ibex-context {verb} about {_money(saved, bill)}."


def _sums(bill: Bill) -> Iterator[str]:
    most = max(one.dollars for one in bill.sums.values())
    rows: list[tuple[str, ...]] = [(bill.by, "requests", "cached", "saved", "cost", "")]
    for name, one in _largest_first(bill):
        amounts = (
            _money(n, bill) if one.requests > one.unpriced else "-"
            for n in (one.saved_dollars, one.dollars)
        )
        rows.append(
            (
                printable(name),
                f"{one.requests:,}",
                _cached(one),
                *amounts,
                bar(one.dollars, most, _BAR_WIDTH),
            )
        )
    return table(rows, "<>>>><")


def _calls(bill: Bill) -> Iterator[str]:
    most = max(line.dollars or 0 for line in bill.calls)
    rows: list[tuple[str, ...]] = [
        ("time", "model", "input", "cached", "output", "cache break", "cost", "")
    ]
    for line in _in_order(bill):
        names = (line.timestamp[:19].replace("T", " "), line.model_entry or "-")
        counts = f"{line.input_tokens:,}", _cached(line), f"{line.output_tokens:,}"
        cause = line.cache_break if line.event == "usage" else "(no usage)"
        cost = money(line.dollars, 4), bar(line.dollars or 0, most, _BAR_WIDTH)
        rows.append((*map(printable, (*names, *counts, cause)), *cost))
    return table(rows, "<<>>><><")


def _breaks(bill: Bill) -> Iterator[str]:
    rows = [("cache break", "", "requests", "extra cost", "")]
    for cause, one in (ranked := _ranked(bill)):
        cost = _money(one.dollars, bill), bar(one.dollars, ranked[0][1].dollars, _BAR_WIDTH)
        rows.append((printable(cause), _CAUSES.get(cause, ""), f"{one.requests:,}", *cost))
    return table(rows, "<<>><") if ranked else iter(())


def _notes(total: Sum) -> Iterator[str]:
    if total.unreported:
        yield f"Left out: {some(total.unreported, 'response')} with no usage."
    if total.unpriced:
        yield f"No price is known for {some(total.unpriced, 'request')}. A models file can set one."
    if total.at_assumed_prices:
        count = some(total.at_assumed_prices, "request")
        yield f"For {count}, the model is new, and its predecessor's prices are assumed."


def _largest_first(bill: Bill) -> list[tuple[str, Sum]]:
    """Days stay in their order."""
    by_name = sorted(bill.sums.items(), key=lambda pair: pair[0])
    return by_name if bill.by == "day" else sorted(by_name, key=lambda pair: -pair[1].dollars)


def _ranked(bill: Bill) -> list[tuple[str, Any]]:
    return sorted(bill.breaks.items(), key=lambda pair: (-pair[1].dollars, -pair[1].requests))


def _in_order(bill: Bill) -> list[Logged]:
    return sorted(bill.calls, key=lambda line: line.timestamp)


def _cached(one: Sum | Logged) -> str:
    return f"{one.cache_read_tokens / max(1, one.input_tokens):.0%}"


def _money(dollars: float, bill: Bill) -> str:
    return money(dollars, 2 if bill.total.dollars >= 1 else 4)


def _rounded(figures: dict[str, Any]) -> dict[str, Any]:
    return {name: round(value, 6) for name, value in figures.items()}
