"""Sums the `usage` lines of the server's own log, one line at a time."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import msgspec

from ..billing.receipts import UsageLine
from ..billing.usage import Usage
from ..tokens.models import ModelTable
from ..tokens.prices import USUAL, tier_for

By = Literal["route", "team", "model", "day"]

_USUAL_OUTPUT = 5  # against the price of input
_MOST_DOLLARS = 1e9


class Logged(UsageLine):
    event: str = ""
    timestamp: str = ""

    def key(self, by: By) -> str:
        keys = {"route": self.route, "team": self.team, "model": self.model_entry}
        return keys.get(by, self.timestamp[:10]) or "(none)"

    def __post_init__(self) -> None:
        uncached = self.input_tokens - self.cache_read_tokens - self.cache_write_tokens
        counts = uncached, self.cache_read_tokens, self.cache_write_tokens, self.output_tokens
        if min(*counts, self.dollars or 0) < 0 or abs(self.dollars or 0) > _MOST_DOLLARS:
            raise ValueError("its figures are impossible")


@dataclass(slots=True)
class Sum:
    requests: int = 0
    dollars: float = 0
    saved_dollars: float = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    unpriced: int = 0
    """Of the requests, those whose model has no known price."""
    at_assumed_prices: int = 0
    unreported: int = 0
    """Responses that had no usage. They are not among the requests."""

    def add(self, line: Logged) -> None:
        if line.event != "usage":
            self.unreported += 1
            return
        self.requests += 1
        self.dollars += line.dollars or 0
        self.saved_dollars += line.saved_dollars or 0
        self.input_tokens += line.input_tokens
        self.cache_read_tokens += line.cache_read_tokens
        self.cache_write_tokens += line.cache_write_tokens
        self.output_tokens += line.output_tokens
        self.unpriced += line.dollars is None
        self.at_assumed_prices += line.prices_assumed


@dataclass(slots=True)
class Breaks:
    requests: int = 0
    dollars: float = 0
    """What their input cost, beyond the price of reading it all from the cache."""


class Bill:
    def __init__(self, models: ModelTable, by: By, conversation: str | None = None) -> None:
        """With a `conversation`, only its calls and its sub-agents' count, and each is kept."""
        self._models, self.by, self.conversation = models, by, conversation
        self.total, self.sums = Sum(), defaultdict[str, Sum](Sum)
        self.breaks, self.calls = defaultdict[str, Breaks](Breaks), list[Logged]()
        self.days, self.unreadable = set[str](), 0

    def read(self, lines: Iterable[str]) -> None:
        """A log collector may have put its own words ahead of each."""
        for text in (text for text in lines if 'usage"' in text and '"event"' in text):
            try:
                line = msgspec.json.decode(text[text.find("{") :], type=Logged)
            except (ValueError, RecursionError):
                self.unreadable += 1
                continue
            is_own = f"{line.conversation}/".startswith(f"{self.conversation}/")
            if line.event in ("usage", "no usage") and (is_own or self.conversation is None):
                self._add(line)

    def _add(self, line: Logged) -> None:
        self.total.add(line)
        self.sums[line.key(self.by)].add(line)
        self.days.update(filter(None, [line.timestamp[:10]]))
        if line.cache_break:
            self.breaks[line.cache_break].requests += 1
            self.breaks[line.cache_break].dollars += self._cost_of_miss(line)
        if self.conversation is not None:
            self.calls.append(line)

    def _cost_of_miss(self, line: Logged) -> float:
        """As a share of what the line says, since prices may have changed since."""
        prices = self._models.resolve(line.model_entry or "").prices
        tier = tier_for(prices, line.input_tokens) if prices else USUAL
        cost = Usage(line.input_tokens, line.cache_read_tokens, line.cache_write_tokens).cost(tier)
        whole = cost + line.output_tokens * (tier.output or _USUAL_OUTPUT * tier.input)
        return (line.dollars or 0) * (cost - line.input_tokens * tier.read) / (whole or 1)
