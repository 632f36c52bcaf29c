"""Decodes an item of a body's array, unless the provider's parser could read it differently."""

import json
from collections.abc import Collection
from typing import Any

import msgspec

from ..errors import field_error
from .body import ITEM_DEPTH, Json, check_depth, too_many_digits, wrong_type


class _Repeating(dict[str, Any]):
    """An object that had a key twice."""


def _object(pairs: list[tuple[str, Any]]) -> Json:
    value = dict(pairs)
    return value if len(value) == len(pairs) else _Repeating(value)


# Only the standard library shows a repeated key. Numbers must come out as `body.decode_again` gives
# them: floats as their digits, and integers within msgspec's limit on length.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=msgspec.json.decode, parse_float=msgspec.Raw
)


def decode_item(data: bytes, path: str, part_keys: Collection[str]) -> Json:
    """`data` is valid JSON. `part_keys` are those under which an item has its parts."""
    check_depth(data, path, ITEM_DEPTH)
    try:
        item, _ = _DECODER.raw_decode(data.decode())
    except msgspec.ValidationError:
        raise too_many_digits(path) from None
    if not isinstance(item, dict):
        raise wrong_type(path, item, dict)
    _check_keys(item, path, part_keys)
    return item


def _check_keys(item: Json, path: str, part_keys: Collection[str]) -> None:
    """Refuses an item, or a part of one, with two keys that a parser could take for the same.

    One of the two may be a key that we would add.
    """
    pending: list[object] = [item]
    for value in pending:  # which grows as parts are found
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            seen = set()
            for key in value:
                seen.add(known := key.casefold())
                if key in part_keys:
                    pending.append(value[key])
                elif value is item and known in part_keys:
                    raise field_error(path, f"has a key that differs from `{known}` only in case")
            if len(seen) < len(value) or isinstance(value, _Repeating):
                raise field_error(path, "has two keys that are equal, or differ only in case")
