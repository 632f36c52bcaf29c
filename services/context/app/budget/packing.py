"""The 0/1 knapsack: the set of items with the highest total score that fits."""

from collections.abc import Iterable, Sequence

import numpy as np

# Undecided items times tokens of room. This many take about 5 ms and 5 MB; beyond it, score per
# token decides.
MAX_CELLS = 5_000_000
# Relative to the total score: far above rounding error, so the bound never fixes an item wrongly.
_TOLERANCE = 1e-9


def pack(costs: Sequence[int], scores: Sequence[float], room: int) -> list[int]:
    """The chosen items' indexes. Costs are positive. No item that is left out would still fit."""
    items = [item for item, cost in enumerate(costs) if cost <= room]
    if sum(costs[item] for item in items) <= room:
        return items
    density = [score / cost for score, cost in zip(scores, costs, strict=True)]
    items.sort(key=lambda item: (-density[item], costs[item]))
    greedy = _fill([], items, costs, room)
    if min(scores) == max(scores):  # then cheapest first is already the best
        return greedy

    # If items could be split, the best set would be the densest ones down to some `price` per
    # token, and score `bound`. Going against that choice for an item loses |its margin| from the
    # bound. Where that is more than greedy lost, the choice stands in the true best set too.
    chosen = set(greedy)
    price = next(density[item] for item in items if item not in chosen)
    margins = [(item, scores[item] - price * costs[item]) for item in items]
    bound = price * room + sum(margin for _, margin in margins if margin > 0)
    gap = bound - sum(scores[item] for item in greedy) + bound * _TOLERANCE
    settled = [item for item, margin in margins if margin > gap]
    undecided = [item for item, margin in margins if abs(margin) <= gap and scores[item] > 0]

    room_left = room - sum(costs[item] for item in settled)
    if len(undecided) * room_left > MAX_CELLS:
        return greedy
    return _fill(settled + _best_set(undecided, costs, scores, room_left), items, costs, room)


def _fill(chosen: list[int], items: Iterable[int], costs: Sequence[int], room: int) -> list[int]:
    """`chosen`, and each further item, in order, that still fits."""
    result, present = list(chosen), set(chosen)
    room -= sum(costs[item] for item in chosen)
    for item in items:
        if costs[item] <= room and item not in present:
            result.append(item)
            room -= costs[item]
    return result


def _best_set(
    items: list[int], costs: Sequence[int], scores: Sequence[float], room: int
) -> list[int]:
    items = [item for item in items if costs[item] <= room]
    if sum(costs[item] for item in items) <= room:
        return items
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
