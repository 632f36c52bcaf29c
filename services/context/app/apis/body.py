"""A provider's request body as JSON. What is not edited is written back as the bytes it came as."""

import json
import re
from collections.abc import Collection, Mapping
from copy import copy
from itertools import accumulate, chain
from typing import Any

import msgspec

from ..errors import ContextError, Reason, field_error

Json = dict[str, Any]
JsonText = str | bytes

MAX_DEPTH = 128
_ITEM_DEPTH = MAX_DEPTH - 2  # what is left of that inside the body's array
# Three bytes of JSON can decode to a hundred in memory, so the body's size alone is no bound.
MAX_VALUES = 1_000_000

# A float stays as its digits. Integers of any size are exact already.
_ANY = msgspec.json.Decoder(float_hook=msgspec.Raw)
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])

_NULL = msgspec.Raw(b"null")

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_BEFORE_A_VALUE = re.compile(rb"\s*[{,]\s*" + _STRING.pattern + rb"\s*:\s*", re.DOTALL)
_EVERY_BYTE = bytes(range(256))
_DEPTH_CHANGE = {**dict.fromkeys(b"[{", 1), **dict.fromkeys(b"]}", -1)}
_TYPE_NAMES = {
    dict: "an object",
    list: "a list",
    str: "a string",
    bool: "true or false",
    type(None): "null",
}


class _Repeating(dict[str, Any]):
    """An object that had a key twice."""


# Only the standard library can show a repeated key. Its numbers come out as those of `_ANY` do.
_SHOWS_REPEATS = json.JSONDecoder(
    object_pairs_hook=lambda pairs: (
        one if len(one := dict(pairs)) == len(pairs) else _Repeating(one)
    ),
    parse_int=msgspec.json.decode,
    parse_float=msgspec.Raw,
)


class Body:
    def __init__(self, text: JsonText) -> None:
        """Raises `ContextError` for anything but a JSON object within the bounds above."""
        try:
            data = self._as_sent = text if isinstance(text, bytes) else text.encode()
            # Each value takes two bytes or more.
            if len(data) > 2 * MAX_VALUES and _has_more_than(data, b"[{,", MAX_VALUES):
                rule = f"has more than {MAX_VALUES:,} JSON values"
                raise field_error("body", rule, Reason.LIMIT_EXCEEDED)
            fields = _FIELDS.decode(data)
        except RecursionError:
            raise _too_deep("body") from None
        except ValueError:
            raise field_error("body", _why_not_an_object(text)) from None
        # Parsers disagree on which of two equal keys counts, so such a body is sent as we read it.
        self.edited = _repeats_a_key(data, fields)
        self._fields = dict[str, msgspec.Raw | list[bytes]](fields)

    def copy(self) -> "Body":
        twin = copy(self)
        twin._fields = dict(self._fields)
        return twin

    def check_case(self, keys: Collection[str]) -> None:
        """Go's parser would take `Messages` for `messages`, and so read what we did not prepare."""
        for key in self._fields:
            if key not in keys and (known := key.casefold()) in (one.casefold() for one in keys):
                raise field_error("body", f"has a key that differs from `{known}` only in case")

    def check_depth(self, *, but: tuple[str, ...]) -> None:
        """The keys `but` are large, and are checked only when they are decoded."""
        for key in self._fields:
            if key not in but:
                _check_depth(self.raw(key), "body", MAX_DEPTH - 1)

    def __contains__(self, key: str) -> bool:
        """A key that is null counts as absent."""
        return key in self._fields and self._fields[key] != _NULL

    def has_key(self, key: str) -> bool:
        """Even if it is null."""
        return key in self._fields

    def raw(self, key: str) -> bytes:
        value = self._fields.get(key, _NULL)
        return encode(_encodable(value)) if isinstance(value, list) else bytes(value)

    def get(self, key: str, *kinds: type) -> Any:
        """The decoded value, or None. Given `kinds`, a value of any other type is refused."""
        if key not in self._fields:
            return None
        value = decode(self.raw(key), f"body.{key}", MAX_DEPTH - 1)
        if kinds and value is not None and type(value) not in kinds:
            raise wrong_type(f"body.{key}", value, *kinds)
        return value

    def items(self, key: str) -> list[bytes] | None:
        """An array's items, still encoded, to read only. None if the value is not an array."""
        if isinstance(value := self._fields.get(key, _NULL), list):
            return value
        try:
            return list(map(bytes, _ITEMS.decode(value)))
        except msgspec.ValidationError:
            return None

    def set(self, key: str, value: object) -> None:
        """None removes the key."""
        if value is None:
            del self._fields[key]
        else:
            self._fields[key] = msgspec.Raw(encode(value))
        self.edited = True

    def set_items(self, key: str, items: list[bytes]) -> None:
        """They are joined only when the body is encoded."""
        self._fields[key], self.edited = items, True

    def encoded(self) -> bytes:
        """If nothing has changed, that is the very bytes that were sent."""
        if not self.edited:
            return self._as_sent
        return encode({key: _encodable(value) for key, value in self._fields.items()})


def _encodable(value: msgspec.Raw | list[bytes]) -> object:
    return list(map(msgspec.Raw, value)) if isinstance(value, list) else value


def decode(data: bytes, path: str, depth: int = _ITEM_DEPTH) -> Any:
    """`depth` is how deep the value may nest."""
    _check_depth(data, path, depth)
    try:
        return _ANY.decode(data)
    except msgspec.ValidationError:
        raise _too_many_digits(path) from None
    except ValueError:
        raise field_error(path, "is not valid JSON") from None


def _check_depth(data: bytes, path: str, depth: int) -> None:
    if data.count(b"[") + data.count(b"{") > depth:
        brackets = _only(_STRING.sub(b"", data), b"[]{}")
        if max(accumulate(map(_DEPTH_CHANGE.__getitem__, brackets)), default=0) > depth:
            raise _too_deep(path)


def decode_item(data: bytes, path: str, part_keys: Collection[str]) -> Json:
    """Refuses an item that a provider could read differently. Its parts are under `part_keys`."""
    _check_depth(data, path, _ITEM_DEPTH)
    try:
        item = _SHOWS_REPEATS.decode(data.decode())
    except msgspec.ValidationError:
        raise _too_many_digits(path) from None
    except UnicodeDecodeError:
        raise field_error(path, "is not UTF-8") from None
    if not isinstance(item, dict):
        raise wrong_type(path, item, dict)
    _check_keys(item, path, part_keys)
    return item


def decode_again(data: bytes) -> Json:
    """An object that has been decoded before, and so needs no checks."""
    value: Json = _ANY.decode(data)
    return value


def encode(value: object) -> bytes:
    return msgspec.json.encode(value)


def compact(value: object) -> str:
    """A string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else encode(value).decode()


def as_plain(value: object) -> Any:
    """An SDK's object as the dict that the SDK would send. For `json.dumps(default=…)`."""
    if isinstance(value, Mapping):
        return dict(value)
    if not hasattr(value, "model_dump"):
        raise TypeError
    return value.model_dump(mode="json", by_alias=True, exclude_unset=True)


def objects(value: object) -> list[Json]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def objects_under(key: str, holders: list[Json]) -> list[Json]:
    lists = [value for holder in holders if isinstance(value := holder.get(key), list)]
    return objects(list(chain.from_iterable(lists)))


def inner(value: object, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None


def string_at(value: object, *keys: str) -> str:
    if isinstance(value, dict):
        for key in keys:
            if isinstance(text := value.get(key), str):
                return text
    return ""


def type_of(node: object) -> str:
    kind = node.get("type") if isinstance(node, dict) else None
    return kind if isinstance(kind, str) else ""


def as_count(value: object) -> int | None:
    """A number of tokens, which lenient servers also take as 64000.0 or "64000"."""
    try:
        return max(0, int(float(compact(value))))
    except (ValueError, OverflowError):
        return None


def type_name(value: object) -> str:
    if isinstance(value, int | float | msgspec.Raw) and not isinstance(value, bool):
        return "a number"
    return _TYPE_NAMES.get(type(value)) or f"a {type(value).__name__}"


def wrong_type(path: str, value: object, *kinds: type) -> ContextError:
    expected = " or ".join(_TYPE_NAMES.get(kind, "an integer") for kind in kinds)
    return field_error(path, f"must be {expected}, not {type_name(value)}")


def _repeats_a_key(data: bytes, fields: Mapping[str, msgspec.Raw]) -> bool:
    """If none is repeated, the values that were decoded follow one another to the object's end."""
    at = 0
    for value in fields.values():
        if not ((key := _BEFORE_A_VALUE.match(data, at)) and data.startswith(value, key.end())):
            return True
        at = key.end() + len(value)
    return bool(fields) and data[at:].strip() != b"}"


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


def _why_not_an_object(text: JsonText) -> str:
    """The standard library says where JSON breaks by line and column, which msgspec doesn't."""
    try:
        value = json.loads(text.decode() if isinstance(text, bytes) else text)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").partition(" (")[0]
        return f"is not valid JSON at line {error.lineno}, column {error.colno}: {cause}"
    except UnicodeDecodeError:
        return "is not UTF-8"
    except UnicodeEncodeError:
        return "has a lone surrogate, such as half of an emoji, which UTF-8 cannot carry"
    except (ValueError, RecursionError):
        return "is not valid JSON: it has NaN or Infinity, or is nested too deeply"
    return f"must be a JSON object, not {type_name(value)}"


def _has_more_than(data: bytes, marks: bytes, most: int) -> bool:
    """Outside strings. Most bodies pass without the slower step of finding those."""
    return len(_only(data, marks)) > most and len(_only(_STRING.sub(b"", data), marks)) > most


def _only(data: bytes, kept: bytes) -> bytes:
    return data.translate(None, _EVERY_BYTE.translate(None, kept))


def _too_many_digits(path: str) -> ContextError:
    return field_error(path, "has a number with too many digits")


def _too_deep(path: str) -> ContextError:
    return field_error(path, f"is nested more than {MAX_DEPTH} levels deep")
