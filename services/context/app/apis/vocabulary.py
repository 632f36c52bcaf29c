"""Reads JSON into parts, by an adapter's vocabulary.

The vocabulary says what each type and key means. Providers add new ones often, so whatever it
doesn't name is still charged for: there, every string is text, unless it is an id or binary data.
Only the vocabulary can allow a text to be clipped.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from .body import Json, type_of
from .parts import Encrypted, Media, MediaKind, Opaque, Part, Text, find

ReadPart = Callable[["PartReader", Json], list[Part]]
ReadField = Callable[["PartReader", Json, str], list[Part]]

_STRUCTURE = {"type", "role", "id", "status", "index", "media_type"}
_ID_ENDINGS = ("_id", "Id", "ignature")
_RECORDINGS: dict[str | int, MediaKind] = {"audio_url": "audio", "video_url": "video"}
_ARGUMENTS = ("arguments", "input", "tools")
# An object under one of these keys is a tool's own data, in which no key is structure.
_DATA = {"json", "value", "args", "response", "attributes"}
_PART_OR_DATA = ("content", "output", "result")
# Always text, even if it looks like base64: the provider would read it as text too.
_PROSE = {"text", "content", "output", "refusal", "stdout", "stderr", "logs", "snippet"}
_BINARY = re.compile(r"data:[^,\s]{0,200};base64,|[A-Za-z0-9+/_-]{256}[A-Za-z0-9+/_=\n-]*$")
_HOLDS_BINARY = re.compile(r';base64,|(?:^|")[A-Za-z0-9+/_-]{256}')


@dataclass(frozen=True, slots=True)
class Vocabulary:
    types: Mapping[str, ReadPart] = field(default_factory=dict)
    keys: Mapping[str, ReadField] = field(default_factory=dict)
    """Those that mean the same on any object."""
    untyped: Mapping[str, ReadField] = field(default_factory=dict)
    """For parts that have no `type`: the keys that say what they are."""

    def __or__(self, other: "Vocabulary") -> "Vocabulary":
        return Vocabulary(
            {**self.types, **other.types},
            {**self.keys, **other.keys},
            {**self.untyped, **other.untyped},
        )


def clips(*keys: str) -> ReadPart:
    """For a type whose text may be clipped, if every key on the way to it is one of these."""
    return lambda reader, node: reader.fields(node, clip=keys)


def opaque(reader: "PartReader", node: Json) -> list[Part]:
    found = reader.fields(node)
    for text in found if "signature" in node else ():
        if isinstance(text, Text):
            text.is_signed = True
    return [Opaque(found)]


def opaque_field(reader: "PartReader", node: Json, key: str) -> list[Part]:
    return [Opaque(reader.value(node, key, ()))]


def label_of_link(reader: "PartReader", node: Json, key: str) -> str:
    """For media that is not in the body: its fields, one on each line."""
    return "\n".join(f"{text.key}: {text}" for text in find(Text, reader.value(node, key, ())))


def unread(*_: object) -> list[Part]:
    """For a type or a key that the model is not shown."""
    return []


class PartReader:
    """For one item. It visits each value once, so that depth costs nothing."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._types, self._keys = vocabulary.types, vocabulary.keys
        self._untyped = vocabulary.untyped
        self._binary: dict[int, bool] = {}  # by the id of an object or a list

    def part(self, node: Json) -> list[Part]:
        if type_of(node) or self._untyped.keys().isdisjoint(node):
            return self._typed(node)
        known = (key for key in node if key in self._untyped and node[key] is not None)
        found = [part for key in known for part in self._untyped[key](self, node, key)]
        others = self.fields(node, but=self._untyped)
        return [*found, Opaque(others)] if others else found

    def fields(
        self,
        node: Json,
        clip: Collection[str] = (),
        but: Collection[str] = (),
        own: Mapping[str, list[Part]] = {},
    ) -> list[Part]:
        """`own` has what the caller has read under some of the keys."""
        found: list[Part] = []
        for key, value in node.items():
            if key in but or value is None or value == "":
                continue
            if key in own:
                found += own[key]
            elif key in self._keys:
                found += self._keys[key](self, node, key)
            elif not (key in _STRUCTURE or key.endswith(_ID_ENDINGS)):
                found += self.value(node, key, clip if key in clip else ())
        return found

    def value(self, holder: Any, key: str | int, clip: Collection[str]) -> list[Part]:
        """With `clip`, a string here may be clipped, and so may those below under these keys."""
        value = holder.get(key) if isinstance(key, str) else holder[key]
        if value is None or value == "":
            return []
        if key in _ARGUMENTS or (key in _PROSE and isinstance(value, str)):
            return [Text(holder, key, bool(clip), is_arguments=key in _ARGUMENTS)]
        if isinstance(value, list):
            return self._elements(value, clip)
        if isinstance(value, dict):
            found = self._object(value, key, clip)
            return [Text(holder, key)] if not found and self._is_data(value, key) else found
        if not isinstance(value, str):
            return [Text(holder, key)]
        if str(key).startswith("encrypted_"):
            return [Encrypted(len(value))]
        if _BINARY.match(value):
            return [Media(_RECORDINGS.get(key, "image"), value)]
        return [Text(holder, key, bool(clip))]

    def _elements(self, values: list[object], clip: Collection[str]) -> list[Part]:
        return [part for index in range(len(values)) for part in self.value(values, index, clip)]

    def _typed(self, node: Json) -> list[Part]:
        return self._types.get(type_of(node), opaque)(self, node)

    def _object(self, value: Json, key: str | int, clip: Collection[str]) -> list[Part]:
        """A part has a type, and something in it. Anything else may be a tool's own data."""
        may_be_data = key in _PART_OR_DATA
        if (key in _DATA or (may_be_data and "type" not in value)) and self._is_data(value, key):
            return []
        if "type" not in value:
            return self.fields(value, clip)
        found = self._typed(value)
        if may_be_data and found == [Opaque([])]:
            return []
        return found if clip or not found else [Opaque(found)]

    def _is_data(self, value: Json, key: str | int) -> bool:
        return (key in _DATA or key in _PART_OR_DATA) and not self._holds_binary(value)

    def _holds_binary(self, value: object) -> bool:
        if not isinstance(value, (dict, list)):
            return isinstance(value, str) and bool(_HOLDS_BINARY.search(value))
        if id(value) not in self._binary:
            fields = value.values() if isinstance(value, dict) else value
            self._binary[id(value)] = any(map(self._holds_binary, fields))
        return self._binary[id(value)]
