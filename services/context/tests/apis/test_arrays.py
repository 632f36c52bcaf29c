"""Naming a body's array saves a scan, and changes nothing else."""

import json
import random

import pytest

from ibex_context import ContextError
from ibex_context.apis.arrays import take_array
from ibex_context.apis.body import Body

LONG = f'"pad": "{"x" * 140_000}"'
ITEMS = ["1", "{}", "[1]", '"[1]"', '{"role": "user"}', '{"messages": []}', r'"\"]"', "1.50"]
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

    items = rng.choices(ITEMS, k=rng.randint(1, 3))
    values = [array, array, array, lambda: "[]", lambda: f'{{"messages": {array()}}}', lambda: "1"]
    fields = [f"{rng.choice(KEYS)}:{space()}{rng.choice(values)()}" for _ in range(3)]
    fields = fields[: rng.randint(1, 3)]
    fields.insert(rng.randint(0, len(fields)), LONG)
    return "{" + ",".join(fields) + rng.choice(["}"] * 8 + ["", "}]", ",}"])


def test_an_odd_body_reads_the_same_either_way():
    rng, taken = random.Random(0), 0
    for _ in range(1500):
        text = odd_body(rng)
        taken += take_array(text.encode(), "messages") is not None
        assert as_read(text, "messages") == as_read(text), text.replace(LONG, '"pad": ""')
    assert taken > 300


@pytest.mark.parametrize("style", [{}, {"separators": (",", ":")}, {"indent": 2}])
def test_the_array_is_taken_out_of_a_body_in_any_usual_style(style):
    messages = [{"role": "user", "content": f"{n} " * 30_000} for n in range(3)]
    body = {"model": "m", "messages": messages, "tools": []}
    array = take_array(json.dumps(body, **style).encode(), "messages")
    assert list(map(json.loads, array.items)) == json.loads(bytes(array.as_sent)) == messages
    assert json.loads(array.rest) == body | {"messages": []}


def test_an_equal_array_under_an_earlier_key_is_left_in_place():
    body = Body(f'{{"other": [1, 2], {LONG}, "messages": [1, 2]}}', "messages")
    body.set("messages", [3])
    assert (body.get("other"), body.items("messages")) == ([1, 2], [b"3"])


def test_items_that_are_nested_too_deeply_are_refused():
    with pytest.raises(ContextError, match="nested more than"):
        Body(f'{{{LONG}, "messages": {"[" * 100_000}{"]" * 100_000}}}', "messages")
