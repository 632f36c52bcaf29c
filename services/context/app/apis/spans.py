"""Where values lie in the bytes of valid JSON. msgspec gives their bytes, but no offsets."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_BEFORE_A_FIELD = re.compile(rb"\s*[{,]\s*" + STRING.pattern + rb"\s*:\s*", re.DOTALL)
_BEFORE_AN_ITEM = re.compile(rb"\s*[\[,]\s*")
_END = re.compile(rb"\s*[}\]]")

Members = dict[str, msgspec.Raw] | list[msgspec.Raw]
_MEMBERS = msgspec.json.Decoder(Members)


def starts_of(members: Members, data: bytes, at: int = 0) -> list[int] | None:
    """Where each member starts, in the object or list at offset `at`. None if a key is repeated."""
    before = _BEFORE_A_FIELD if isinstance(members, dict) else _BEFORE_AN_ITEM
    starts = []
    for value in members.values() if isinstance(members, dict) else members:
        if not ((gap := before.match(data, at)) and data.startswith(value, gap.end())):
            return None
        starts.append(gap.end())
        at = gap.end() + len(value)
    return starts if not members or _END.match(data, at) else None


def spans_of(
    places: Sequence[tuple[Any, str | int]], value: Any, data: bytes
) -> list[slice] | None:
    """The span of each place, which is an object or a list inside `value`, and a key.

    `value` was decoded from `data`. Returns None if a place is not in `data`, a key on the way is
    repeated, or an object has since become a list.
    """
    numbers = {(id(holder), key): number for number, (holder, key) in enumerate(places)}
    found: dict[int, slice] = {}
    pending = [(value, 0, msgspec.Raw(data))]
    for holder, at, text in pending:  # which grows, so the shallowest are searched first
        if len(found) == len(places):
            break
        members: Any = _MEMBERS.decode(text)
        is_reshaped = isinstance(members, dict) != isinstance(holder, dict)
        if is_reshaped or (starts := starts_of(members, data, at)) is None:
            return None
        keys = members if isinstance(members, dict) else range(len(members))
        for key, start in zip(keys, starts, strict=True):
            if (number := numbers.get((id(holder), key))) is not None:
                found[number] = slice(start, start + len(members[key]))
            elif isinstance(holder[key], dict | list):
                pending.append((holder[key], start, members[key]))
    return [found[number] for number in range(len(places))] if len(found) == len(places) else None
