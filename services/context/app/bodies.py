"""What `prepare` takes in Python, with or without a server: its options, and a body's forms."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, TypeVar, cast

from .errors import field_error
from .memories import ScoredMemory
from .providers.body import type_name

BodyForm = TypeVar("BodyForm", str, bytes, dict[str, Any])


class PrepareOptions(TypedDict, total=False):
    """Fields of a `PrepareChatRequest` and its options. None leaves one out."""

    directive: str | None
    mode: str
    memories: Sequence[ScoredMemory]
    model: str
    max_input_tokens: int
    max_memory_tokens: int
    memory_placement: str
    nonce: str | None
    merge_system: bool
    skip_if_present: bool
    hoist_system: bool
    cache_breakpoints: bool
    max_memories: int
    distinct_content: bool


def check_keywords(given: Mapping[str, object], known: type) -> None:
    """A misspelt keyword raises no `ContextError`, which a proxy that fails open would swallow."""
    if unknown := given.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def body_as_text(body: object) -> str:
    try:
        if isinstance(body, str | bytes):
            return body if isinstance(body, str) else body.decode()
        if not isinstance(body, Mapping):
            raise field_error("body", f"must be a dict or JSON text, not {type_name(body)}")
        return json.dumps(body, ensure_ascii=False, separators=(",", ":"), default=as_plain)
    except (TypeError, ValueError, RecursionError):  # their texts may quote the body
        raise field_error("body", "must be UTF-8, or hold only what JSON can carry") from None


def body_like(original: BodyForm, text: str) -> BodyForm:
    if isinstance(original, str):
        return text
    if isinstance(original, bytes):
        return text.encode()
    return cast(BodyForm, json.loads(text))


def as_plain(value: object) -> Any:
    """An SDK's object as the dict that the SDK would send. For `json.dumps(default=…)`."""
    if isinstance(value, Mapping):
        return dict(value)
    if not hasattr(value, "model_dump"):
        raise TypeError
    return value.model_dump(mode="json", by_alias=True, exclude_unset=True)
