"""A client's arguments as requests, or a clear error that quotes none of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, TypedDict

from ibex.context.v1 import context_pb2 as pb

from ..errors import field_error
from ..memories import ScoredMemory
from .dicts import as_text, to_proto

MessageDicts = Sequence[Mapping[str, Any]]
_OPTIONS = tuple(pb.AssemblyOptions.DESCRIPTOR.fields_by_name)


class AssembleFields(TypedDict, total=False):
    """The fields of an `AssembleContextRequest` and its options. A dict schema is sent as JSON."""

    directive: str | None
    recent_messages: MessageDicts
    memories: Sequence[ScoredMemory]
    tool_schemas: Sequence[str | Mapping[str, Any]]
    nonce: str | None
    include_history: bool | None
    model: str
    max_context_tokens: int
    available_tokens: int
    max_memories: int
    skip_hot_memories: bool
    skip_cold_memories: bool
    query: str
    directive_version_id: str
    org_id: str
    agent_id: str
    session_id: str
    request_id: str
    trace_id: str
    span_id: str


class InjectOptions(TypedDict, total=False):
    """The optional fields of an `InjectDirectiveRequest`."""

    merge_system: bool
    skip_if_present: bool
    request_id: str


def assemble_request(fields: AssembleFields) -> pb.AssembleContextRequest:
    with _explained(fields):
        plain: dict[str, Any] = {
            **fields,
            "recent_messages": _messages(fields.get("recent_messages", ()), "recent_messages"),
            "memories": list(map(_memory, fields.get("memories", ()))),
            "tool_schemas": list(map(as_text, fields.get("tool_schemas", ()))),
        }
        options = {name: plain.pop(name) for name in _OPTIONS if name in plain}
        return pb.AssembleContextRequest(**plain, options=pb.AssemblyOptions(**options))


def inject_request(
    messages: MessageDicts, directive: str, mode: str, options: InjectOptions
) -> pb.InjectDirectiveRequest:
    with _explained({"messages": messages, "directive": directive, "mode": mode, **options}):
        return pb.InjectDirectiveRequest(
            messages=_messages(messages, "messages"), directive=directive, mode=mode, **options
        )


def _messages(messages: MessageDicts, path: str) -> list[pb.Message]:
    return [to_proto(message, f"{path}[{index}]") for index, message in enumerate(messages)]


def _memory(memory: ScoredMemory) -> pb.ScoredMemory:
    return pb.ScoredMemory(
        memory_id=memory.memory_id,
        content=memory.content,
        category=memory.category,
        score=memory.score,
    )


@contextmanager
def _explained(arguments: Mapping[str, object]) -> Iterator[None]:
    """Only after a failure, look for the value that caused it: protobuf's errors quote text."""
    try:
        yield
    except (TypeError, ValueError):
        for name, value in arguments.items():
            for path, rule in _faults(value, name):
                raise field_error(path, rule) from None
        raise


def _faults(value: object, path: str) -> Iterable[tuple[str, str]]:
    if isinstance(value, ScoredMemory):
        value = asdict(value)
    if isinstance(value, str):
        if any("\ud800" <= character <= "\udfff" for character in value):
            yield path, "has a lone surrogate, which UTF-8 cannot carry"
    elif isinstance(value, Mapping):
        for key, item in value.items():
            inner = f"{path}.{key if str(key).isidentifier() else '(key)'}"
            yield from _faults(key, inner)
            yield from _faults(item, inner)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _faults(item, f"{path}[{index}]")
    elif not isinstance(value, int | float | None):
        yield path, f"is a {type(value).__name__}, which JSON cannot carry"
