import pytest

from ibex_context import ContextError
from ibex_context.apis.body import decode_again, decode_item, encode


@pytest.mark.parametrize(
    "value",
    [
        *("0", "-0", "-0.0", "1.10", "1E+999", "9" * 4300, "-" + "9" * 4299),
        r'"\u0000 \ud83d\ude00 \/ \u2028 é"',
        '[ {}, [], null, true, {"b": 1, "a": 2, "b": 3} ]',
    ],
    ids=lambda value: value[:12],
)
def test_an_item_is_the_same_when_it_is_decoded_again_for_an_edit(value):
    data = f'{{"input": {value}}}'.encode()
    first, again = decode_item(data, "item", ["content"]), decode_again(data)
    assert first == again
    assert encode(first) == encode(again)


@pytest.mark.parametrize("number", ["9" * 4301, "-" + "9" * 4300], ids=["positive", "negative"])
def test_a_number_that_could_not_be_decoded_again_is_refused(number):
    with pytest.raises(ContextError, match="too many digits"):
        decode_item(f'{{"input": {number}}}'.encode(), "item", ["content"])


@pytest.mark.parametrize(
    "item",
    [
        '{"role": "user", "role": "user"}',
        r'{"role": "user", "\u0072ole": "user"}',
        '{"role": "user", "ROLE": "user"}',
        '{"content": [[{"content": {"text": "a", "text": "b"}}]]}',
    ],
)
def test_an_item_or_a_part_with_a_key_twice_is_refused(item):
    with pytest.raises(ContextError, match="two keys"):
        decode_item(item.encode(), "item", ["content"])
