"""Chooses a threshold for early clearing, or says why none is worth it."""

from collections.abc import Mapping

from ..tokens.prices import Prices, cache_ratios
from .figures import Comparison

THRESHOLDS = (20_000, 50_000, 100_000)
_WORTH_IT = 0.02  # of the bill: any less is within what repeated reads could cost
_AS_GOOD = 0.005  # likewise: a higher threshold clears less, and so risks less
_CHEAP_READ = 0.04  # of the price of input


def best_threshold(totals: Mapping[int, Comparison]) -> int | None:
    most = max(total.saving for total in totals.values())
    if most < _WORTH_IT:
        return None
    return max(above for above, total in totals.items() if total.saving >= most - _AS_GOOD)


def why_none(totals: Mapping[int, Comparison]) -> str:
    total = totals[lowest := min(totals)]
    if 2 * total.skipped > total.requests:
        return "most requests ask the provider to clear, or have bound thinking and follow no pause"
    if 2 * total.short_cost > total.untouched.cost:
        return f"most of the bill is for requests of under {lowest:,} tokens"
    if 2 * total.cheaply_read_cost > total.untouched.cost:
        return "reading from the cache is so cheap that writing it again would not pay"
    return "old results are too small a part of these requests, or the conversations end too soon"


def reads_cheaply(prices: Prices) -> bool:
    return cache_ratios(prices, is_long=False)[0] < _CHEAP_READ
