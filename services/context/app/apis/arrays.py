"""Takes a body's long array out of its text, so that one scan is enough to find its items.

msgspec can give all of a body's fields, or the items of one of them, but not both at once. So the
items come first, and the fields then come from the short text that is left.
"""

import re
from functools import cache
from typing import Any, NamedTuple

import msgspec

EMPTY = b"[]"
_COMMA, _CLOSING = re.compile(rb"\s*,?\s*"), re.compile(rb"\s*\]")
_WORTH_IT_BYTES = 128 * 1024  # a shorter body is as quick to scan twice
_START_BYTES = 256  # of the first item: enough to find it by


class Array(NamedTuple):
    items: list[bytes]
    as_sent: msgspec.Raw
    rest: bytes
    """The body with `EMPTY` in its place. Another key could have an equal array, so check that."""


def take_array(data: bytes, key: str) -> Array | None:
    """None if the body is short or is bad JSON, or its items are absent or unevenly spaced."""
    if len(data) < _WORTH_IT_BYTES:
        return None
    try:
        items = list(map(bytes, _decoder(key).decode(data).items))
    except ValueError:
        return None
    if not items:
        return None
    first = data.find(items[0][:_START_BYTES])
    comma = _COMMA.match(data, first + len(items[0]))
    joined = comma[0].join(items) if comma else b""
    closing = data.startswith(joined, first) and _CLOSING.match(data, first + len(joined))
    before = data[:first].rstrip()
    if not (closing and before.endswith(b"[")):
        return None
    as_sent = msgspec.Raw(memoryview(data)[len(before) - 1 : closing.end()])
    return Array(items, as_sent, before[:-1] + EMPTY + data[closing.end() :])


@cache
def _decoder(key: str) -> msgspec.json.Decoder[Any]:
    items = ("items", list[msgspec.Raw], msgspec.field(name=key))
    return msgspec.json.Decoder(msgspec.defstruct("WithArray", [items]))
