"""What a model's tokens cost, in dollars for a million."""

from msgspec import Struct

# Against the price of input, where a cache's own prices are not known.
USUAL_READ, USUAL_WRITE, USUAL_LONG_WRITE = 0.1, 1.25, 2.0


class Tier(Struct, frozen=True, array_like=True):
    above: int
    """These prices apply to the whole of a request that has more input tokens than this."""
    input: float
    output: float | None = None
    cache_read: float | None = None
    cache_write: float | None = None
    long_cache_write: float | None = None
    """For an entry that is asked to last an hour or more."""

    @property
    def read(self) -> float:
        return self.input if self.cache_read is None else self.cache_read

    def write(self, *, is_long: bool) -> float:
        """A write that is listed below the price of input is one that costs nothing extra."""
        usual = max(self.input, self.cache_write or 0)
        if is_long and usual > self.input:
            return self.long_cache_write or USUAL_LONG_WRITE * self.input
        return usual


Prices = tuple[Tier, ...]
"""Smallest first. Empty if they are not known."""

USUAL = Tier(0, 1.0, None, USUAL_READ, USUAL_WRITE, USUAL_LONG_WRITE)


def tier_for(prices: Prices, tokens: int) -> Tier:
    return next((tier for tier in reversed(prices) if tokens > tier.above), prices[0])


def cache_ratios(prices: Prices, *, is_long: bool) -> tuple[float, float]:
    """A read and a write, against the price of input.

    A host that lists no price for a read may have a cache all the same, so it gets the usual ones.
    """
    tier = prices[0] if prices and prices[0].cache_read is not None else USUAL
    return tier.read / tier.input, tier.write(is_long=is_long) / tier.input
