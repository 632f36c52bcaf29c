"""Takes a body's long array out of its text, so that one scan is enough to find its items.

msgspec can give all of a body's fields, or the items of one of them, but not both at once. So the
items come first, and the fields then come from the short text that is left.
"""

import functools
import re
from itertools import accumulate, repeat
from typing import Any, NamedTuple

import msgspec

from ..tokens.cache import OrgCache
from .prefixes import Prefix, recall_prefix, remember_prefix

EMPTY = b"[]"
_OPENING, _COMMA, _CLOSING = re.compile(rb"\[\s*"), re.compile(rb"\s*,\s*"), re.compile(rb"\s*\]")
_WORTH_IT_BYTES = 128 * 1024  # a shorter body is as quick to scan twice
_START_BYTES = 256  # of the first item: enough to find it by


class Array(NamedTuple):
    items: list[bytes]
    as_sent: msgspec.Raw
    rest: bytes
    """The body with `EMPTY` in its place. An earlier key could have had an equal array, so the
    caller must confirm that its own key now has `EMPTY`."""


class _Place(NamedTuple):
    opening: int
    comma: bytes
    stop: int


def take_array(data: bytes, key: str, cache: OrgCache | None = None) -> Array | None:
    """None unless the body is long and valid, and is mostly evenly spaced items under `key`.

    The items that `cache` knows from an earlier turn are cut out ahead of the scan.
    """
    if len(data) < _WORTH_IT_BYTES:
        return None
    known = recall_prefix(data, cache) if cache else Prefix()
    scanned = known.cut_from(data)
    try:
        items = list(map(bytes, _decoder(key).decode(scanned).items))
    except ValueError:
        return None
    if not items or 2 * (known.size + sum(map(len, items))) < len(data):
        return None
    first = known.start if known.size else scanned.find(items[0][:_START_BYTES])
    if (place := _place_of(items, scanned, first)) is None:
        return None
    if cache:
        remember_prefix(data, cache, known.extended(first, items, place.comma))
    view, stop = memoryview(data), place.stop + known.size
    rest = EMPTY.join([view[: place.opening], view[stop:]])
    return Array(known.items + items, msgspec.Raw(view[place.opening : stop]), rest)


def _place_of(items: list[bytes], data: bytes, first: int) -> _Place | None:
    """msgspec gives no offsets, so this guesses them from the first one, and checks every byte."""
    comma = found[0] if (found := _COMMA.match(data, first + len(items[0]))) else b""
    starts = list(accumulate([len(item) + len(comma) for item in items[:-1]], initial=first))
    has_items = all(map(data.startswith, items, starts))
    has_commas = has_items and all(map(data.endswith, repeat(comma), repeat(0), starts[1:]))
    opening = _OPENING.fullmatch(data, data.rfind(b"[", 0, first), first)
    closing = _CLOSING.match(data, starts[-1] + len(items[-1]))
    if has_commas and opening and closing:
        return _Place(opening.start(), comma, closing.end())
    return None


@functools.cache
def _decoder(key: str) -> msgspec.json.Decoder[Any]:
    items = ("items", list[msgspec.Raw], msgspec.field(name=key))
    return msgspec.json.Decoder(msgspec.defstruct("WithArray", [items]))
