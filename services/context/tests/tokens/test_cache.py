import gc
import inspect
import json
import random
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from unittest.mock import Mock

import pytest
from msgspec import Struct
from msgspec.structs import astuple

from ibex_context import ContextFormatter
from ibex_context.apis.parts import Slot
from ibex_context.chat.preparing import ChatPreparer
from ibex_context.chat.values import PrepareRequest
from ibex_context.markup.memory_tags import NonceKey
from ibex_context.tokens.cache import CountCache, OrgCache
from ibex_context.tokens.models import ModelTable
from tests.support.conversations import Call, Step, body_of
from tests.support.provider_rules import APIS, ARRAY
from tests.support.seeded import seeded_body, seeded_options

PREPARER = ChatPreparer(ContextFormatter(), ModelTable(), NonceKey("key", 16))
STEPS = [Step("s3cr3t", [Call(f"s3cr3t{n}", f"s3cr3t {n} " * 30)]) for n in range(21)]


def prepare(cache, steps, org="", limit=0, **fields):
    counts, body = (
        OrgCache(cache, org),
        json.dumps(body_of("openai_chat", "Task.", steps, **fields)),
    )
    options = {"nonce": "N", "max_input_tokens": limit}
    result = PREPARER.prepare(PrepareRequest(api="openai_chat", body=body, options=options), counts)
    return result, counts.misses


def test_the_next_turn_counts_only_what_is_new_and_gets_the_same_answer():
    cache = CountCache()
    prepare(cache, STEPS[:20], tools=3)
    result, misses = prepare(cache, STEPS, tools=3)
    assert (result, misses) == (prepare(CountCache(), STEPS, tools=3)[0], 2)


def test_nothing_is_shared_between_orgs_or_tokenizers():
    cache = CountCache()
    _, all_new = prepare(cache, STEPS, "a")
    assert prepare(cache, STEPS, "b")[1] == prepare(cache, STEPS, "a", model="gpt-4")[1] == all_new


def held_by(value):
    if isinstance(value, Struct):  # the garbage collector doesn't see into all of them
        return astuple(value)
    return value.__closure__ or () if inspect.isfunction(value) else gc.get_referents(value)


def test_it_holds_no_text_even_of_what_it_has_cleared():
    cache = CountCache()
    long = [Step("s3cr3t", [Call(f"s3cr3t{n}", f"s3cr3t {n} " * 900)]) for n in range(21)]
    cold, _ = prepare(cache, long, limit=60_000)
    assert b"It mentioned: s3cr3t" in cold.body
    assert prepare(cache, long, limit=60_000) == (cold, 0)
    found, pending = {}, [cache]
    while pending:
        if id(one := pending.pop()) not in found and not isinstance(one, type):
            found[id(one)] = one
            pending += held_by(one)
    held = list(found.values())
    assert len(held) > 500
    [lengths] = [one for one in held if isinstance(one, bytes | Slot)]
    assert re.fullmatch(rb"(\d+s)+", lengths)
    assert not [one for one in held if isinstance(one, str) and "s3cr3t" in one]


def test_an_item_that_is_sent_many_times_takes_room_once():
    def puts(copies):
        cache = CountCache()
        cache.put = Mock(wraps=cache.put)
        prepare(cache, [Step(calls=[Call("c", "4")])] * copies)
        return cache.put.call_count

    assert 0 < puts(20) == puts(2)


def test_a_step_with_many_calls_is_cached_too():
    cache, steps = CountCache(), [Step(calls=[Call(f"c{n}", "4") for n in range(40)])]
    prepare(cache, steps)
    assert prepare(cache, steps)[1] == 0


def test_it_is_bounded_and_keeps_what_is_in_use():
    cache = CountCache()
    for number in range(600_000):
        cache.put(number, number)
        assert cache.get(0) == 0
    held = [number for number in range(1, 600_000) if cache.get(number)]
    assert len(held) < 200_000
    assert min(held) > 300_000
    assert held[-100_000:] == list(range(500_000, 600_000))


def held_after_each_put(weight, puts):
    """By weight."""
    rng, cache, value = random.Random(weight), CountCache(), object()
    others = sys.getrefcount(value)
    for _ in range(puts):
        cache.put(rng.getrandbits(64), value, weight)
        yield weight * (sys.getrefcount(value) - others)


def test_no_put_frees_much_at_once():
    freed = [before - after for before, after in pairwise(held_after_each_put(1, 320_000))]
    assert 0 < max(freed) < 10_000


@pytest.mark.parametrize("weight", [1, 100, 2000, 10_000, 30_000])
def test_it_holds_about_as_much_whatever_its_entries_weigh(weight):
    assert 199_000 - weight <= max(held_after_each_put(weight, 450_000 // weight)) <= 200_000


@pytest.mark.parametrize("weight", [1, 100])
def test_all_of_its_room_serves_entries_that_are_used_in_turn(weight):
    rng, cache = random.Random(0), CountCache()
    digests = [rng.getrandbits(64) for _ in range(195_000 // weight)]
    for digest in digests:
        cache.put(digest, "counted", weight)
    for _ in range(3):
        assert all(cache.get_all(digests))


def test_an_entry_that_is_replaced_or_taken_gives_its_room_back():
    cache = CountCache()
    cache.put(0, "unused")
    cache.put(1, "heavy", 40_000)
    cache.put(1, "light")
    for _ in range(1000):
        cache.put(2, "taken", 5000)
        assert (cache.take(2), cache.take(2)) == ("taken", None)
    cache.put(3, "last", 190_000)
    assert cache.get_all([0, 1, 3]) == ["unused", "light", "last"]


def test_an_entry_that_outweighs_it_is_not_kept():
    cache = CountCache()
    cache.put(1, "heavy", 300_000)
    cache.put(2, "light")
    assert cache.get_all([1, 2]) == [None, "light"]


def test_threads_that_fill_it_together_make_room_once(monkeypatch):
    cache, weight = CountCache(), CountCache._weight
    monkeypatch.setattr(CountCache, "_weight", lambda self: (weight(self), time.sleep(0.01))[0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: cache.put(number, "counted", 10_000), range(23)))
    assert sum(map(bool, cache.get_all(list(range(23))))) == 19


def test_strings_with_the_same_bytes_in_memory_are_not_confused():
    table, twin = ModelTable(), lambda text: text.encode().decode("utf-16-le")
    assert (table.resolve(twin("gpt-4o")).window, table.resolve("gpt-4o").window) == (None, 128_000)
    count = OrgCache(CountCache()).for_model(table.resolve("gpt-4o")).tokenizer.count
    assert count("a" * 4000) < count(twin("a" * 4000))


@pytest.mark.parametrize("api", APIS)
def test_going_on_from_the_last_turns_replay_gives_what_a_cold_cache_does(api, monkeypatch):
    resumed, cache = [], CountCache()
    monkeypatch.setattr(cache, "take", lambda key, take=cache.take: _noted(take(key), resumed))
    for seed in range(12):
        rng = random.Random(seed)
        body, options = seeded_body(api, rng), seeded_options(rng)
        options |= {"nonce": "N", "max_input_tokens": 3000, "best_effort": True}
        options |= {
            "clear_above_tokens": rng.choice([0, 500]),
            "keep_latest_tools": ["*"] * (seed % 2),
        }
        for length in range(1, len(body[ARRAY[api]]) + 1):
            text = json.dumps(body | {ARRAY[api]: body[ARRAY[api]][:length]})
            request = PrepareRequest(api=api, body=text, options=options)
            warm, cold = (PREPARER.prepare(request, OrgCache(one)) for one in (cache, CountCache()))
            assert warm == cold, (seed, length)
    assert sum(map(bool, resumed)) > 30


def _noted(value, values):
    values.append(value)
    return value
