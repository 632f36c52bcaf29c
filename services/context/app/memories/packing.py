"""Chooses the set of memories with the highest total score that fits: a 0/1 knapsack.

Dynamic programming alone would be exact, but takes items x room steps. So an upper bound decides
most items first. If items could be split, the best set would be all those that earn more than some
`price` a token, and it would score `bound`. An item's `margin` is its score less its cost at that
price, and deciding the item the other way lowers the bound by the size of its margin. So only
items whose margin is smaller than the gap between the bound and a set in hand are undecided, and
only they go to dynamic programming.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import TypeVar

N = TypeVar("N", int, float)

# Undecided items times tokens of room. This many take about 5 ms and 5 MB. Beyond it, score per
# token decides.
MAX_CELLS = 5_000_000
# The items with the smallest margins are solved first, which usually closes the gap for the rest.
_FIRST_ROUND = 16
# Relative to the total score: far above rounding error, so the bound never fixes an item wrongly.
_TOLERANCE = 1e-9


def pack(costs: Sequence[int], scores: Sequence[float], room: int) -> list[int]:
    """The chosen items' indexes. Costs are positive. No item that is left out would still fit."""
    items = [item for item, cost in enumerate(costs) if cost <= room]
    if _total(costs, items) <= room:
        return items
    density = [score / cost for score, cost in zip(scores, costs, strict=True)]
    items.sort(key=density.__getitem__, reverse=True)
    best = _fill([], items, costs, room)
    if min(scores) == max(scores):  # then cheapest first is already the best
        return best

    greedy = set(best)
    price = next(density[item] for item in items if item not in greedy)
    margin = [score - price * cost for score, cost in zip(scores, costs, strict=True)]
    bound = price * room + sum([margin[item] for item in items if margin[item] > 0])
    distance = list(map(abs, margin))
    closest = sorted(items, key=distance.__getitem__)

    solved = 0
    for most in (_FIRST_ROUND, len(items)):
        gap = bound * (1 + _TOLERANCE) - _total(scores, best)
        undecided = min(most, bisect_right(closest, gap, key=distance.__getitem__))
        if undecided <= solved:
            break
        settled = [item for item in closest[undecided:] if margin[item] > 0 and item in greedy]
        left = room - _total(costs, settled)
        if undecided * left > MAX_CELLS:
            break
        found = settled + _best_set(closest[:undecided], costs, scores, left)
        if _total(scores, found) > _total(scores, best):
            best = found
        solved = undecided
    return _fill(best, items, costs, room)


def _total(values: Sequence[N], items: Iterable[int]) -> N:
    return sum(map(values.__getitem__, items))


def _fill(chosen: list[int], items: Iterable[int], costs: Sequence[int], room: int) -> list[int]:
    """`chosen`, and each further item, in order, that still fits."""
    result, present = list(chosen), set(chosen)
    room -= _total(costs, chosen)
    for item in items:
        if costs[item] <= room and item not in present:
            result.append(item)
            room -= costs[item]
    return result


def _best_set(
    items: list[int], costs: Sequence[int], scores: Sequence[float], room: int
) -> list[int]:
    import numpy as np

    items = [item for item in items if costs[item] <= room]
    best = np.zeros(room + 1)  # best[r]: the highest score within r tokens, of the items so far
    improved = []
    for item in items:
        without, with_item = best[costs[item] :], best[: -costs[item]] + scores[item]
        improved.append(with_item > without)
        np.maximum(without, with_item, out=without)
    chosen = []
    for item, helps in zip(reversed(items), reversed(improved), strict=True):
        if costs[item] <= room and helps[room - costs[item]]:
            chosen.append(item)
            room -= costs[item]
    return chosen
