"""Naming an array saves a scan, and the cache saves most of another. Nothing else changes."""

import json
import random
import tracemalloc
from unittest.mock import Mock

import pytest

from ibex_context import ContextError
from ibex_context.apis import arrays, prefixes
from ibex_context.apis.arrays import take_array
from ibex_context.apis.body import Body
from ibex_context.tokens.cache import CountCache, OrgCache

ITEMS = ["1", "{}", "[1]", '"[1]"', '{"role": "user"}', '{"messages": []}', r'"\"]"', "1.50"]
LONG = json.dumps("x" * 140_000)
KEYS = ['"messages"', '"messages"', r'"\u006dessages"', '"Messages"', '"other"', '"[1]"']


def as_read(text, *items_key):
    try:
        body = Body(text, *items_key)
    except ContextError as error:
        return str(error)
    return body.items("messages"), body.raw("messages"), body.edited, body.encoded()


def odd_body(rng):
    def space():
        return rng.choice(["", "", " ", "\n\t "])

    def array():
        comma = f"{space()},{space()}"
        spaced = (item + space() * (rng.random() < 0.1) for item in items)
        return f"[{space()}{comma.join(spaced)}{space()}]"

    items = rng.choices(ITEMS, k=rng.randint(0, 3))
    items.insert(rng.randint(0, len(items)), json.dumps("x" * 400))
    others = ["[]", "1", f"[{items[0]}]", f'{{"messages": [{items[0]}]}}', array()]
    fields = [f"{rng.choice(KEYS)}:{space()}{value}" for value in rng.choices(others, k=2)]
    fields = fields[: rng.randint(0, 2)]
    fields.insert(rng.randint(0, len(fields)), f"{rng.choice(KEYS)}:{space()}{array()}")
    return "{" + ",".join(fields) + rng.choice(["}"] * 8 + ["", "}]", ",}"])


def test_an_odd_body_reads_the_same_either_way(monkeypatch):
    monkeypatch.setattr(arrays, "_WORTH_IT_BYTES", 0)
    rng, taken = random.Random(0), 0
    for _ in range(5000):
        text = odd_body(rng)
        taken += take_array(text.encode(), "messages") is not None
        assert as_read(text, "messages") == as_read(text), text
    assert taken > 500


@pytest.mark.parametrize("style", [{}, {"separators": (",", ":")}, {"indent": 2}])
def test_the_array_is_taken_out_of_a_body_in_any_usual_style(style):
    messages = [{"role": "user", "content": f"{n} " * 30_000} for n in range(3)]
    body = {"model": "m", "messages": messages, "tools": []}
    array = take_array(json.dumps(body, **style).encode(), "messages")
    assert list(map(json.loads, array.items)) == json.loads(bytes(array.as_sent)) == messages
    assert json.loads(array.rest) == body | {"messages": []}


def test_items_that_are_set_replace_those_that_were_taken_out():
    body = Body(f'{{"messages": [{LONG}]}}', "messages")
    body.set("messages", [3])
    assert body.items("messages") == [b"3"]


@pytest.mark.parametrize(
    "text",
    [
        f'{{"messages": [1,{" " * 100_000}{",".join([json.dumps("x" * 100)] * 2000)}]}}',
        f'{{"other": {LONG}, "messages": [1]}}',
        f'{{"messages": [{LONG}, {LONG}]}}',
    ],
    ids=["a wide first gap", "a long field", "long items"],
)
def test_a_body_is_copied_at_most_once(text):
    data = text.encode()
    tracemalloc.start()
    try:
        assert Body(data, "messages").items("messages")
        assert tracemalloc.get_traced_memory()[1] < 2 * len(data)
    finally:
        tracemalloc.stop()


def test_items_that_are_nested_too_deeply_are_refused():
    with pytest.raises(ContextError, match="nested more than"):
        Body(f'{{"messages": {"[" * 100_000}{"]" * 100_000}}}', "messages")


def as_read_with(cache, text):
    return as_read(text, "messages", OrgCache(cache))


@pytest.fixture
def scanned(monkeypatch):
    """The length of each text that is scanned for its items."""
    lengths, decoder = [], arrays._decoder("messages")

    def decode(data):
        lengths.append(len(data))
        return decoder.decode(data)

    monkeypatch.setattr(arrays, "_decoder", lambda _: Mock(decode=decode))
    return lengths


def talk(length, **style):
    messages = [{"role": "user", "content": f"{n} " * 1000} for n in range(length)]
    return json.dumps({"model": "m", "messages": messages, "tools": []}, **style)


@pytest.mark.parametrize("style", [{}, {"separators": (",", ":")}, {"indent": 2}])
def test_the_next_turn_scans_only_its_last_items(style, scanned):
    cache, turns = CountCache(), [talk(length, **style) for length in range(50, 60, 2)]
    assert [as_read_with(cache, text) for text in turns] == list(map(as_read, turns))
    assert scanned[0] > 140_000
    assert all(30_000 < length < 31_000 for length in scanned[1:])


def test_the_last_items_may_change_but_no_earlier_one(scanned):
    cache = CountCache()
    for text in (talk(50), talk(52).replace("49 ", "xx "), talk(54).replace('"0 ', '"x ')):
        assert as_read_with(cache, text) == as_read(text)
    assert [length > 140_000 for length in scanned] == [True, False, True]


def test_conversations_that_begin_alike_are_each_remembered(scanned):
    cache = CountCache()
    for text in [talk(50), talk(50).replace("2", "x")] * 2:
        as_read_with(cache, text)
    assert [length > 140_000 for length in scanned] == [True, True, False, False]


def test_only_so_many_items_are_remembered(scanned):
    cache, text = CountCache(), json.dumps({"messages": [1000] * 50_000})
    for _ in range(3):
        as_read_with(cache, text)
    assert scanned[1] == scanned[2] == len(text) - 20_000 * len("1000, ")


def test_no_org_gains_from_the_body_of_another(scanned):
    cache = CountCache()
    for org in "aba":
        Body(talk(50), "messages", OrgCache(cache, org))
    assert [length > 140_000 for length in scanned] == [True, True, False]


def test_a_body_that_was_changed_anywhere_reads_as_it_would_with_no_cache(monkeypatch, scanned):
    monkeypatch.setattr(arrays, "_WORTH_IT_BYTES", 0)
    monkeypatch.setattr(prefixes, "UNSETTLED_ITEMS", 1)
    monkeypatch.setattr(prefixes, "_SAMPLE_BYTES", 0)
    rng, cache, shortened = random.Random(0), CountCache(), 0
    for _ in range(5000):
        text = odd_body(rng)
        as_read_with(cache, text)
        at = rng.choice([rng.randrange(20), len(text) - rng.randrange(40)])
        new = rng.choice(["", ",", ",1", "]", "[", '"', " ", '],"messages":[', rng.choice(ITEMS)])
        text = text[:at] + new + text[at + rng.choice([0, 1, len(new), len(text)]) :]
        assert as_read_with(cache, text) == as_read(text), text
        shortened += scanned[-1] < len(text)
    assert shortened > 200
