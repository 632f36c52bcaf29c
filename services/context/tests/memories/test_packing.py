import random
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ibex_context.memories import packing
from ibex_context.memories.packing import pack


def total(values, chosen):
    return sum(values[item] for item in chosen)


def assert_full(costs, chosen, room):
    assert len(set(chosen)) == len(chosen)
    left = room - total(costs, chosen)
    assert left >= 0
    assert all(cost > left for item, cost in enumerate(costs) if item not in chosen)


def test_two_lesser_items_beat_the_best_one():
    assert sorted(pack([31, 16, 16], [0.9, 0.6, 0.6], 32)) == [1, 2]


def test_one_large_item_beats_the_densest_one():
    assert pack([1, 32], [0.1, 0.9], 32) == [1]


def test_equal_items_go_in_the_order_given():
    assert sorted(pack([5, 5, 5, 5], [2, 1, 1, 1], 12)) == [0, 1]


@settings(max_examples=600)
@given(
    st.lists(
        st.tuples(st.integers(1, 40), st.sampled_from([0, 0.5, 1]) | st.floats(0, 1e6, width=32)),
        max_size=9,
    ),
    st.integers(0, 120),
)
def test_packing_equals_brute_force(items, room):
    costs, scores = [cost for cost, _ in items], [score for _, score in items]
    subsets = (s for size in range(len(items) + 1) for s in combinations(range(len(items)), size))
    best = max(total(scores, subset) for subset in subsets if total(costs, subset) <= room)
    chosen = pack(costs, scores, room)
    assert total(scores, chosen) == pytest.approx(best, rel=1e-12)
    assert_full(costs, chosen, room)


@pytest.mark.parametrize("seed", range(12))
def test_packing_equals_a_plain_table_on_realistic_sizes(seed):
    rng = random.Random(seed)
    costs = [rng.randint(40, 200) for _ in range(70)]
    scores = [rng.random() if seed % 2 else cost / 200 + rng.random() / 20 for cost in costs]
    room = rng.randint(200, 4000)
    best = [0.0] * (room + 1)
    for cost, score in zip(costs, scores, strict=True):
        best[cost:] = [max(a, b + score) for a, b in zip(best[cost:], best, strict=False)]
    assert total(scores, pack(costs, scores, room)) == pytest.approx(best[room], rel=1e-12)


def test_above_the_stated_size_score_per_token_decides():
    def chosen(unit):
        return pack([17 * unit, 16 * unit, 16 * unit], [0.7, 0.6, 0.6], 32 * unit)

    largest_exact = packing.MAX_CELLS // (3 * 32)
    assert sorted(chosen(largest_exact)) == [1, 2]
    assert chosen(largest_exact + 1) == [0]
