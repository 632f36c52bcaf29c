import json

import pytest

from ibex_context.apis.spans import spans_of

VALUE = {"a": "a", "list": ["a", [], {}, {'"': "é/", "a": ["a"]}], "last": 1.5}


@pytest.mark.parametrize("style", [{}, {"separators": (",", ":")}, {"indent": 2}])
def test_each_place_is_found_though_equal_bytes_come_before_it(style):
    data, inner = json.dumps(VALUE, **style).encode(), VALUE["list"][3]
    places = [(inner["a"], 0), (VALUE, "a"), (inner, '"'), (VALUE["list"], 1), (VALUE, "last")]
    spans = spans_of(places, VALUE, data)
    for number, span in sorted(enumerate(spans), key=lambda pair: -pair[1].start):
        data = data[: span.start] + b"%d" % number + data[span.stop :]
    assert json.loads(data) == {"a": 1, "list": ["a", 3, {}, {'"': 2, "a": [0]}], "last": 4}


@pytest.mark.parametrize("text", ['{"a": 1, "a": 1}', '{"a": 1, "a": 2}', '{"a": 12, "a": 1}'])
def test_a_key_that_is_there_twice_has_no_span(text):
    value = json.loads(text)
    assert spans_of([(value, "a")], value, text.encode()) is None


def test_an_object_that_has_become_a_list_has_no_spans_in_it():
    inner = {"b": 1}
    assert spans_of([(inner, "b")], {"a": [inner]}, b'{"a": {"b": 1}}') is None


def test_a_key_that_is_not_there_has_no_span():
    value = {"a": [1]}
    assert spans_of([(value, "a"), (value, "b")], value, b'{"a": [1]}') is None
