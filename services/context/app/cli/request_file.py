"""Reads the commands' files. An error says where, and quotes no value."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from ibex.context.v1 import context_pb2 as pb

from ..apis.body import type_name
from ..errors import CommandError

M = TypeVar("M", bound=Message)

_BODY_KEYS = {"messages", "model", "input", "contents", "system", "instructions", "max_tokens"}
_USE_PREPARE = "Use `ibex-context prepare` on the whole body"
_EXPECTED = {
    FieldDescriptor.TYPE_BOOL: "true or false",
    FieldDescriptor.TYPE_FLOAT: "a number in the range of a 32-bit float",
    FieldDescriptor.TYPE_INT32: "a 32-bit integer",
    FieldDescriptor.TYPE_STRING: "a string, with no lone surrogate",
}


def read_text(file: str) -> str:
    """`file` is a path, or `-` for standard input."""
    with _reading(file):
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
        return data.decode(json.detect_encoding(data))


def read_request(file: str, kind: type[M]) -> M:
    """From the JSON that grpcurl takes."""
    text = read_text(file)
    with _reading(file):
        document = json.loads(text, object_pairs_hook=_without_repeats)
        if isinstance(document, list):
            raise CommandError(f"is a bare array of messages. {_USE_PREPARE}, as its `messages`")
        if (
            isinstance(document, dict)
            and (document.keys() & _BODY_KEYS) - _field_names(kind).keys()
        ):
            raise CommandError(f"looks like a provider's request body. {_USE_PREPARE}")
        return _parse(document, kind)


def read_bodies(file: str) -> list[tuple[str, str]]:
    """Each with where it is. JSON Lines start or end with a line that is a whole object."""
    text, name = read_text(file), "standard input" if file == "-" else file
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if len(lines) > 1 and any(_is_object(line) for _, line in (lines[0], lines[-1])):
        return [(f"{name}, line {number}", line) for number, line in lines]
    if text.lstrip().startswith("["):
        with _reading(file):
            bodies = json.loads(text) or [[]]
        return [(f"{name}, body {n}", json.dumps(body)) for n, body in enumerate(bodies, 1)]
    return [(name, text)]


def read_memories(file: str) -> list[pb.ScoredMemory]:
    text = read_text(file)
    with _reading(file):
        memories = json.loads(text, object_pairs_hook=_without_repeats)
        if isinstance(memories, dict) and memories.keys() == {"memories"}:
            memories = memories["memories"]
        return list(_parse({"memories": memories}, pb.PrepareChatRequest).memories)


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _parse(document: Any, kind: type[M]) -> M:
    _check(document, kind, "")
    return json_format.ParseDict(document, kind())


@contextmanager
def _reading(file: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = error.strerror
    except UnicodeDecodeError as error:
        problem = f"byte {error.start} is not valid {error.encoding.upper()}; save it as UTF-8"
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        problem = f"line {error.lineno}, column {error.colno} is not valid JSON: {cause}"
    except (RecursionError, ValueError):
        problem = "is nested too deeply, or has a number with too many digits"
    except CommandError as error:
        problem = str(error)
    else:
        return
    raise CommandError(f"{'standard input' if file == '-' else file}: {problem}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise CommandError(f"{_shown(key)} is given twice in one object")
    return result


def _check(document: object, kind: type[Message], path: str) -> None:
    """Find what json_format would refuse. Its own errors quote values and run over lines."""
    if not isinstance(document, dict):
        raise CommandError(
            f"{path or 'the request'} must be a JSON object, not {type_name(document)}"
        )
    fields = _field_names(kind)
    seen = set()
    for key, value in document.items():
        where = f"{path}.{_shown(key)}".removeprefix(".")
        if not (field := fields.get(key)):
            raise CommandError(f"{where} is not a field of {kind.DESCRIPTOR.name}")
        if field.name in seen:
            raise CommandError(f"{where} is given twice, in two spellings")
        seen.add(field.name)
        if value is None:
            continue
        if field.is_repeated and not isinstance(value, list):
            raise CommandError(f"{where} must be a list, not {type_name(value)}")
        for index, item in enumerate(value if field.is_repeated else [value]):
            at = f"{where}[{index}]" if field.is_repeated else where
            if field.message_type:
                _check(item, GetMessageClass(field.message_type), at)
            elif not _fits(item, field.name, kind):
                raise CommandError(f"{at} must be {_EXPECTED[field.type]}; found {type_name(item)}")


def _field_names(kind: type[Message]) -> dict[str, Any]:
    return {name: f for f in kind.DESCRIPTOR.fields for name in (f.name, f.json_name)}


def _fits(item: object, name: str, kind: type[Message]) -> bool:
    field = kind.DESCRIPTOR.fields_by_name[name]
    if isinstance(item, bool):  # json_format would take it for a number
        return field.type == FieldDescriptor.TYPE_BOOL
    try:
        json_format.ParseDict({name: [item] if field.is_repeated else item}, kind())
    except (json_format.ParseError, OverflowError):
        return False
    return True


def _shown(key: str) -> str:
    return key if key.isidentifier() and len(key) <= 64 else json.dumps(key[:64])
