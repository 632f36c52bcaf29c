"""PrepareChat's request and result, and the forms that a body takes in Python."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar, cast

import msgspec
from msgspec import Struct

from ..apis.body import Body, JsonText, as_plain, type_name
from ..base.messages import MessageEdit
from ..errors import field_error
from ..journal.owners import Whose
from ..memories import MemoryUsed
from .options import PrepareOptions

B = TypeVar("B")
BodyForm = TypeVar("BodyForm", str, bytes, dict[str, Any])


class Via(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one of our gateways knows of a call, beyond its options."""

    route: str = ""
    credential: str = ""
    """A digest of the end client's."""
    is_observed: bool = False
    """Whether it is to go on as it came."""
    is_summary: bool = False
    strips_betas: bool = False
    memories: Literal["", "fixed", "owned", "unowned"] = ""
    """Those that the gateway gives its calls, if any: one list, or a person's, or anyone's."""


class PrepareRequest(Struct, frozen=True, kw_only=True):
    api: str
    body: JsonText | Body
    options: PrepareOptions = {}
    via: Via = Via()
    whose: Whose = Whose()
    time: float = msgspec.field(default_factory=lambda: time.time())
    team: str = ""
    request_id: str = ""
    memories_looked_up: bool = False
    """Whether this call, or another of its conversation, has its memories from a store."""
    lookup_failed: bool = False
    may_be_summary: bool = True

    @property
    def model(self) -> str:
        return self.options.get("model", "")

    @property
    def memories_in_use(self) -> bool:
        given = self.options.get("memories") or self.options.get("max_memory_tokens")
        return bool(given or self.memories_looked_up or self.via.memories)


@dataclass(frozen=True, slots=True, kw_only=True)
class PreparedChat(Generic[B]):
    """The fields mean what those of `PrepareChatResponse` do. No limit is None here."""

    body: B
    changed: bool
    headers: Mapping[str, str]
    tokens_before: int
    token_limit: int | None
    tokens_exact: bool
    encoding: str
    edits: Sequence[MessageEdit]
    memories_used: Sequence[MemoryUsed]
    nonce: str
    directive_present: bool
    mode: str
    warnings: Sequence[str]
    directive_tokens: int
    history_tokens: int
    memory_tokens: int
    tool_tokens: int
    model_entry: str | None = None
    """The name that the model has in the model table."""
    degraded_sources: Sequence[str] = ()
    request_id: str = ""
    cache_break: str = field(default="", compare=False)
    receipt: str = field(default="", compare=False, repr=False)
    """These two tell of earlier calls too, so results that differ only in them are equal."""

    @property
    def tokens_used(self) -> int:
        return self.directive_tokens + self.history_tokens + self.memory_tokens + self.tool_tokens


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
    return cast(BodyForm, msgspec.json.decode(text))
