"""The 0/1 knapsack: the set of items with the highest total score that fits."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

N = TypeVar("N", int, float)

# Items in doubt times tokens of room. This many take about 5 ms and 5 MB; beyond it, score per
# token decides.
MAX_CELLS = 5_000_000
# How many of the closest calls to settle first. With spread scores, that usually settles all.
_FIRST_DOUBTS = 16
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

    # If items could be split, the best set would be all that earn more than some `price` a token,
    # and would score `bound`. Deciding an item the other way costs its doubt, |margin|, from that
    # bound. So only items whose doubt is within the gap to a set in hand need the exact table.
    greedy = set(best)
    price = next(density[item] for item in items if item not in greedy)
    margin = [score - price * cost for score, cost in zip(scores, costs, strict=True)]
    bound = price * room + sum([margin[item] for item in items if margin[item] > 0])
    doubt = list(map(abs, margin))
    closest = sorted(items, key=doubt.__getitem__)

    solved = 0
    for most in (_FIRST_DOUBTS, len(items)):
        gap = bound * (1 + _TOLERANCE) - _total(scores, best)
        in_doubt = min(most, bisect_right(closest, gap, key=doubt.__getitem__))
        if in_doubt <= solved:
            break
        settled = [item for item in closest[in_doubt:] if margin[item] > 0 and item in greedy]
        left = room - _total(costs, settled)
        if in_doubt * left > MAX_CELLS:
            break
        found = settled + _best_set(closest[:in_doubt], costs, scores, left)
        if _total(scores, found) > _total(scores, best):
            best = found
        solved = in_doubt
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
