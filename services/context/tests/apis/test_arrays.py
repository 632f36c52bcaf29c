"""Naming a body's array saves a scan, and changes nothing else."""

import json
import random
import tracemalloc

import pytest

from ibex_context import ContextError
from ibex_context.apis import arrays
from ibex_context.apis.arrays import take_array
from ibex_context.apis.body import Body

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
