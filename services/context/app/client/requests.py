"""A client's arguments as requests, or a clear error that quotes none of them."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Annotated, Any, TypedDict, TypeVar, cast

from ibex.context.v1 import context_pb2 as pb

from ..apis.body import as_plain, type_name, wrong_type
from ..base.text import has_lone_surrogate
from ..chat.options import PrepareOptions, ServerOptions, check_keywords
from ..chat.values import body_as_text
from ..errors import field_error
from ..memories import ScoredMemory
from .dicts import to_proto
from .prompts import to_prompt_message

M = TypeVar("M")

MessageDicts = Sequence[Any]
"""Each is a dict, or an SDK's message object."""
_OPTIONS = tuple(pb.AssemblyOptions.DESCRIPTOR.fields_by_name)
# A path names only these keys. Any other, such as one in a tool's input, is the caller's text.
_OUR_KEYS = {"content", "function", "input"}.union(
    *(
        kind.DESCRIPTOR.fields_by_name
        for kind in (pb.Message, pb.ContentPart, pb.ToolCall, pb.ScoredMemory)
    )
)
_DEEPEST_SEARCH = 100


class AssembleFields(ServerOptions, total=False):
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
    max_output_tokens: int
    trimming: str
    max_memories: int
    distinct_content: bool
    trace_id: str
    span_id: str


class InjectOptions(TypedDict, total=False):
    """The optional fields of an `InjectDirectiveRequest`."""

    merge_system: bool
    skip_if_present: bool
    hoist_system: bool
    request_id: str


class PrepareFields(PrepareOptions, ServerOptions, total=False):
    """With the fields that only a server can use."""


class ForgetFields(TypedDict, total=False):
    org_id: Annotated[str, "as it was in their calls"]
    user_id: Annotated[str, "the end user"]
    agent_id: Annotated[str, "an agent whose memories are looked up"]


def prepare_request(body: object, api: str, fields: PrepareFields) -> pb.PrepareChatRequest:
    check_keywords(fields, PrepareFields)
    return _filled(pb.PrepareChatRequest(), {"api": api, "body": body_as_text(body), **fields})


def assemble_request(fields: AssembleFields) -> pb.AssembleContextRequest:
    check_keywords(fields, AssembleFields)
    return _filled(pb.AssembleContextRequest(), fields)


def inject_request(
    messages: MessageDicts, directive: str, mode: str, options: InjectOptions
) -> pb.InjectDirectiveRequest:
    check_keywords(options, InjectOptions)
    fields = {"messages": messages, "directive": directive, "mode": mode, **options}
    return _filled(pb.InjectDirectiveRequest(), fields)


def forget_request(fields: ForgetFields) -> pb.ForgetRequest:
    check_keywords(fields, ForgetFields)
    return _filled(pb.ForgetRequest(), fields)


def usage_request(receipt: str, usage: object) -> pb.ReportUsageRequest:
    try:
        if not isinstance(usage, str | bytes):
            usage = json.dumps(usage, default=as_plain)
    except (TypeError, ValueError, RecursionError):
        raise field_error("usage", "must hold only what JSON can carry") from None
    return _filled(pb.ReportUsageRequest(), {"receipt": receipt, "usage": usage})


def _filled(request: M, fields: Mapping[str, object]) -> M:
    for name, value in fields.items():
        _set(cast(Any, request).options if name in _OPTIONS else request, name, value)
    return request


def _set(request: object, name: str, value: object) -> None:
    """None leaves a field out."""
    try:
        if value is None:
            return
        if name not in _ITEMS:
            setattr(request, name, value)
        elif isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            raise wrong_type(name, value, list)
        else:
            items = [_ITEMS[name](item, f"{name}[{index}]") for index, item in enumerate(value)]
            getattr(request, name).extend(items)
    except (TypeError, ValueError, OverflowError, RecursionError):
        # Their texts may quote the value, so we find the cause ourselves.
        found = "" if name in _ITEMS else f": {type_name(value)}"
        fault = next(_faults(value, name), (name, f"has a value of the wrong type or range{found}"))
        raise field_error(*fault) from None


def _memory(memory: object, path: str) -> pb.ScoredMemory:
    if not isinstance(memory, ScoredMemory):
        raise field_error(path, f"must be a ScoredMemory, not {type_name(memory)}")
    return pb.ScoredMemory(
        memory_id=memory.memory_id,
        content=memory.content,
        category=memory.category,
        score=memory.score,
    )


def _schema(schema: object, _path: str) -> str:
    if isinstance(schema, str):
        return schema
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":"))


_ITEMS: dict[str, Callable[[Any, str], object]] = {
    "messages": to_proto,
    "recent_messages": to_prompt_message,
    "memories": _memory,
    "tool_schemas": _schema,
    **dict.fromkeys(["keep_tools", "keep_latest_tools"], lambda name, _: name),
}


def _faults(value: object, path: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    if isinstance(value, ScoredMemory):
        value = asdict(value)
    if depth > _DEEPEST_SEARCH:
        yield path, "is nested too deeply"
    elif isinstance(value, str):
        if has_lone_surrogate(value):
            yield path, "has a lone surrogate, which UTF-8 cannot carry"
    elif isinstance(value, Mapping):
        for key, item in value.items():
            inner = f"{path}.{key if key in _OUR_KEYS else '*'}"
            yield from _faults(key, inner, depth + 1)
            yield from _faults(item, inner, depth + 1)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _faults(item, f"{path}[{index}]", depth + 1)
    elif hasattr(value, "model_dump"):
        yield from _faults(as_plain(value), path, depth + 1)
    elif not isinstance(value, int | float | None):
        yield path, f"holds a {type(value).__name__}, which JSON cannot carry"
