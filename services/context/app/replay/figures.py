"""What one trial would have done to the bill, and to what the agent could see.

These records add up, so one record serves for a request, a conversation or a whole run.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from ..billing.usage import MILLION, NO_USAGE, Usage
from ..tokens.prices import Prices


@dataclass(frozen=True, slots=True)
class Charge:
    """What the input of one or more requests costs."""

    usage: Usage = NO_USAGE
    peak: int = 0
    """The tokens of the largest request."""
    dollars: float = 0
    """For the requests whose model has a known price."""
    cost: float = 0
    """In tokens at each model's lowest price for input."""
    unpriced_cost: float = 0
    """Of that, for the other requests."""

    @classmethod
    def of(cls, usage: Usage, prices: Prices, extra: float) -> "Charge":
        """`extra` is the dollars for what the provider ran beside the request."""
        if not prices:
            return cls(usage, usage.total, 0, usage.cost(), usage.cost())
        dollars = usage.dollars(prices) + extra
        return cls(usage, usage.total, dollars, dollars * MILLION / prices[0].input)

    def __add__(self, other: "Charge") -> "Charge":
        return Charge(
            self.usage + other.usage,
            max(self.peak, other.peak),
            self.dollars + other.dollars,
            self.cost + other.cost,
            self.unpriced_cost + other.unpriced_cost,
        )


@dataclass(slots=True, kw_only=True)
class Comparison:
    untouched: Charge = Charge()
    prepared: Charge = Charge()
    output_dollars: float = 0
    priced_outputs: int = 0
    """The requests whose output and its price are known, which those dollars are for."""
    requests: int = 0
    priced: int = 0
    recorded: int = 0
    """Requests that have the provider's own usage."""
    refused: int = 0
    """Requests that could not be made to fit. They count as sent untouched."""
    skipped: int = 0
    """Requests for which early clearing was off."""
    short_cost: float = 0
    cheaply_read_cost: float = 0
    """Of the untouched cost, two parts that clearing could do little for."""
    edits: Counter[str] = field(default_factory=Counter)
    """In each recording's last request, which has all of the earlier ones' too."""
    names: int = 0
    """That the agent's next calls used, and that the untouched request had."""
    names_in_sight: int = 0
    file_edits: int = 0
    """The agent's own."""
    rereads: int = 0
    """Of those, the ones that quoted a line which only the untouched request had."""

    def __iadd__(self, other: "Comparison") -> Self:
        for name in self.__slots__:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        return self

    @property
    def input_dollars(self) -> tuple[float, float] | None:
        """Untouched and prepared."""
        return (self.untouched.dollars, self.prepared.dollars) if self.priced else None

    @property
    def bill(self) -> float:
        """For input, against sending everything."""
        before, after = self._weighed()
        return after / before if before else 1.0

    @property
    def saving(self) -> float:
        """As a share of the whole bill, or of that for input if no more is known."""
        before, after = self._weighed()
        return (before - after) / (before + self.output_dollars or 1)

    def _weighed(self) -> list[float]:
        """Both sides in dollars, with the average price for a model that has none."""
        priced = self.untouched.cost - self.untouched.unpriced_cost
        average = self.untouched.dollars / priced if self.untouched.dollars else 1
        return [
            one.dollars + average * one.unpriced_cost for one in (self.untouched, self.prepared)
        ]


def total_of(comparisons: Iterable[Comparison]) -> Comparison:
    total = Comparison()
    for comparison in comparisons:
        total += comparison
    return total
