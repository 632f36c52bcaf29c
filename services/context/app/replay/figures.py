"""What one trial would have done to a conversation's bill, and to what its agent could see."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from ..billing.usage import MILLION, Usage
from ..tokens.prices import Prices
from .needs import Needs


class Charge(NamedTuple):
    """One request's input."""

    usage: Usage
    prices: Prices
    extra: float = 0
    """Dollars for what the provider ran beside it."""

    @property
    def dollars(self) -> float:
        """0 if the model has no known price."""
        return self.usage.dollars(self.prices) + self.extra

    @property
    def cost(self) -> float:
        """In tokens at the model's lowest price for input."""
        return self.dollars * MILLION / self.prices[0].input if self.prices else self.usage.cost()


@dataclass(slots=True)
class Comparison:
    untouched: list[Charge] = field(default_factory=list)
    prepared: list[Charge] = field(default_factory=list)
    output_dollars: list[float] = field(default_factory=list)
    """For each request whose output and price are known."""
    recorded: int = 0
    """Requests that have the provider's own usage."""
    edits: Counter[str] = field(default_factory=Counter)
    """In each recording's last request, which has all of the earlier ones' too."""
    refused: int = 0
    """Requests that could not be made to fit. They count as sent untouched."""
    skipped: int = 0
    """Requests for which early clearing was off."""
    names: int = 0
    """That the agent's next calls used, and that the untouched request had."""
    names_in_sight: int = 0
    file_edits: int = 0
    """The agent's own."""
    rereads: int = 0
    """Of those, the ones that quoted a line which only the untouched request had."""

    def __iadd__(self, other: "Comparison") -> Self:
        for name in self.__slots__:
            value = getattr(self, name)
            value += getattr(other, name)
            setattr(self, name, value)
        return self

    @property
    def input_dollars(self) -> tuple[float, float] | None:
        """Untouched and prepared, for the requests whose model has a known price."""
        before, after = (sum(c.dollars for c in side) for side in (self.untouched, self.prepared))
        return (before, after) if any(charge.prices for charge in self.untouched) else None

    @property
    def bill(self) -> float:
        """For input, against sending everything."""
        before, after = self._weighed()
        return after / before if before else 1.0

    @property
    def saving(self) -> float:
        """As a share of the whole bill, or of that for input if no more is known."""
        before, after = self._weighed()
        return (before - after) / (before + sum(self.output_dollars) or 1)

    def _weighed(self) -> list[float]:
        """Both sides in dollars, with the average price for a model that has none."""
        priced = sum(charge.cost for charge in self.untouched if charge.prices)
        average = sum(charge.dollars for charge in self.untouched) / priced if priced else 1
        sides = self.untouched, self.prepared
        return [sum(one.dollars or average * one.cost for one in side) for side in sides]

    def note_needs(self, needs: Needs, kept: Needs) -> None:
        self.names += len(needs.names)
        self.names_in_sight += len(kept.names)
        self.file_edits += len(needs.quotes)
        self.rereads += sum(a != b for a, b in zip(needs.quotes, kept.quotes, strict=True))


def total_of(comparisons: Sequence[Comparison]) -> Comparison:
    total = Comparison()
    for comparison in comparisons:
        total += comparison
    return total
