"""Reads requests and memories from files. An error says where, and quotes no value."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from ibex.context.v1 import context_pb2 as pb

from ..apis.body import type_name
from ..errors import CommandError
from .files import name_of, read_text, reading

M = TypeVar("M", bound=Message)

_BODY_KEYS = {"messages", "model", "input", "contents", "system", "instructions", "max_tokens"}
_USE_PREPARE = "Use `ibex-context prepare` on the whole body"
_EXPECTED = {
    FieldDescriptor.TYPE_BOOL: "true or false",
    FieldDescriptor.TYPE_FLOAT: "a number in the range of a 32-bit float",
    FieldDescriptor.TYPE_INT32: "a 32-bit integer",
    FieldDescriptor.TYPE_STRING: "a string, with no lone surrogate",
}


def read_request(file: str, kind: type[M]) -> M:
    """From the JSON that grpcurl takes."""
    text = read_text(file)
    with _blaming(file):
        document = json.loads(text, object_pairs_hook=_without_repeats)
        if isinstance(document, list):
            raise CommandError(f"is a bare array of messages. {_USE_PREPARE}, as its `messages`")
        if (
            isinstance(document, dict)
            and (document.keys() & _BODY_KEYS) - _field_names(kind).keys()
        ):
            raise CommandError(f"looks like a provider's request body. {_USE_PREPARE}")
        return _parse(document, kind)


def read_memories(file: str) -> list[pb.ScoredMemory]:
    text = read_text(file)
    with _blaming(file):
        memories = json.loads(text, object_pairs_hook=_without_repeats)
        if isinstance(memories, dict) and memories.keys() == {"memories"}:
            memories = memories["memories"]
        return list(_parse({"memories": memories}, pb.PrepareChatRequest).memories)


@contextmanager
def _blaming(file: str) -> Iterator[None]:
    with reading(file):
        try:
            yield
        except CommandError as error:
            raise CommandError(f"{name_of(file)}: {error}") from None


def _parse(document: Any, kind: type[M]) -> M:
    if (message := _parsed(document, kind)) is None:
        raise CommandError(_fault_in(document, kind, ""))
    return message


def _parsed(document: Any, kind: type[M]) -> M | None:
    try:
        return json_format.ParseDict(document, kind()) if isinstance(document, dict) else None
    except (json_format.ParseError, OverflowError):
        return None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`memory_id` and `memoryId` are one field."""
    names = set()
    for key, _ in pairs:
        if (name := key.replace("_", "").lower()) in names:
            raise CommandError(f"{_shown(key)} is given twice in one object")
        names.add(name)
    return dict(pairs)


def _fault_in(document: object, kind: type[Message], path: str) -> str:
    """Narrows down what protobuf has refused, since its own errors quote values."""
    if not isinstance(document, dict):
        return f"{path or 'the request'} must be a JSON object, not {type_name(document)}"
    key, value = next(pair for pair in document.items() if _parsed(dict([pair]), kind) is None)
    path = f"{path}.{_shown(key)}".removeprefix(".")
    if not (field := _field_names(kind).get(key)):
        return f"{path} is not a field of {kind.DESCRIPTOR.name}"
    if field.is_repeated:
        if not isinstance(value, list):
            return f"{path} must be a list, not {type_name(value)}"
        at = next(at for at, one in enumerate(value) if _parsed({key: [one]}, kind) is None)
        path, value = f"{path}[{at}]", value[at]
    if field.message_type:
        return _fault_in(value, GetMessageClass(field.message_type), path)
    return f"{path} must be {_EXPECTED[field.type]}; found {type_name(value)}"


def _field_names(kind: type[Message]) -> dict[str, Any]:
    return {name: f for f in kind.DESCRIPTOR.fields for name in (f.name, f.json_name)}


def _shown(key: str) -> str:
    return key if key.isidentifier() and len(key) <= 64 else json.dumps(key[:64])
