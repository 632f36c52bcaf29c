"""A client's arguments as requests, or a clear error that quotes none of them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypedDict

from ibex.context.v1 import context_pb2 as pb

from ..errors import field_error
from ..memories import ScoredMemory
from .dicts import as_text, to_proto

MessageDicts = Sequence[Mapping[str, Any]]
_OPTIONS = tuple(pb.AssemblyOptions.DESCRIPTOR.fields_by_name)
# A path names only these keys. Any other, such as one in a tool's input, is the caller's text.
_OUR_KEYS = {"content", "function", "input"}.union(
    *(
        kind.DESCRIPTOR.fields_by_name
        for kind in (pb.Message, pb.ContentPart, pb.ToolCall, pb.ScoredMemory)
    )
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_DEEPEST_SEARCH = 100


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
    _check_names(fields, AssembleFields)
    request = pb.AssembleContextRequest()
    for name, value in fields.items():
        _set(request.options if name in _OPTIONS else request, name, value)
    return request


def inject_request(
    messages: MessageDicts, directive: str, mode: str, options: InjectOptions
) -> pb.InjectDirectiveRequest:
    _check_names(options, InjectOptions)
    request = pb.InjectDirectiveRequest()
    fields = {"messages": messages, "directive": directive, "mode": mode, **options}
    for name, value in fields.items():
        _set(request, name, value)
    return request


def _check_names(fields: Mapping[str, object], known: type) -> None:
    """A typing slip is no `ContextError`, which a proxy that fails open would swallow."""
    if unknown := fields.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def _set(request: object, name: str, value: object) -> None:
    """None leaves a field out."""
    try:
        if value is None:
            return
        if name not in _ITEMS:
            setattr(request, name, value)
        elif isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            raise field_error(name, "must be a list")
        else:
            items = [_ITEMS[name](item, f"{name}[{index}]") for index, item in enumerate(value)]
            getattr(request, name).extend(items)
    except (TypeError, ValueError, OverflowError, RecursionError):
        # Their texts may quote the value, so we find the cause ourselves.
        fault = next(_faults(value, name), (name, "has a value of the wrong type or range"))
        raise field_error(*fault) from None


def _memory(memory: object, path: str) -> pb.ScoredMemory:
    if not isinstance(memory, ScoredMemory):
        raise field_error(path, "must be a ScoredMemory")
    return pb.ScoredMemory(
        memory_id=memory.memory_id,
        content=memory.content,
        category=memory.category,
        score=memory.score,
    )


_ITEMS: dict[str, Callable[[Any, str], object]] = {
    "messages": to_proto,
    "recent_messages": to_proto,
    "memories": _memory,
    "tool_schemas": lambda schema, _: as_text(schema),
}


def _faults(value: object, path: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    if isinstance(value, ScoredMemory):
        value = asdict(value)
    if depth > _DEEPEST_SEARCH:
        yield path, "is nested too deeply"
    elif isinstance(value, str):
        if _SURROGATE.search(value):
            yield path, "has a lone surrogate, which UTF-8 cannot carry"
    elif isinstance(value, Mapping):
        for key, item in value.items():
            inner = f"{path}.{key if key in _OUR_KEYS else '*'}"
            yield from _faults(key, inner, depth + 1)
            yield from _faults(item, inner, depth + 1)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _faults(item, f"{path}[{index}]", depth + 1)
    elif not isinstance(value, int | float | None):
        yield path, f"holds a {type(value).__name__}, which JSON cannot carry"
