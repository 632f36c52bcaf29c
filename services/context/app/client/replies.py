"""Replies as plain values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from ibex.context.v1 import context_pb2 as pb

from ..base.messages import Action, MessageEdit
from ..chat.values import BodyForm, PreparedChat, body_like
from ..memories import MemoryUsed, ScoredMemory
from .dicts import from_proto


@dataclass(frozen=True, slots=True)
class Injected:
    """The reply of `InjectDirective`, its messages as dicts."""

    messages: list[dict[str, Any]]
    applied: bool
    mode: str
    directive_present: bool
    warnings: Sequence[str] = ()


def read_injected(reply: pb.InjectDirectiveResponse) -> Injected:
    messages = list(map(from_proto, reply.messages))
    return Injected(
        messages, reply.applied, reply.mode, reply.directive_present, tuple(reply.warnings)
    )


def read_prepared(reply: pb.PrepareChatResponse, body: BodyForm) -> PreparedChat[BodyForm]:
    result: PreparedChat[Any] = PreparedChat(
        body=body_like(body, reply.body),
        changed=reply.changed,
        headers=dict(reply.headers),
        tokens_before=reply.tokens_before,
        token_limit=reply.token_limit or None,
        tokens_exact=reply.tokens_exact,
        encoding=reply.encoding,
        edits=[MessageEdit(e.index, cast(Action, e.action), e.tokens_saved) for e in reply.edits],
        memories_used=[_memory_used(used) for used in reply.memories_used],
        nonce=reply.nonce,
        directive_present=reply.directive_present,
        mode=reply.mode,
        warnings=list(reply.warnings),
        directive_tokens=reply.directive_tokens,
        history_tokens=reply.history_tokens,
        memory_tokens=reply.memory_tokens,
        tool_tokens=reply.tool_tokens,
        degraded_sources=tuple(reply.degraded_sources),
        request_id=reply.request_id,
        cache_break=reply.cache_break,
        receipt=reply.receipt,
    )
    return result


def _memory_used(used: pb.MemoryUsed) -> MemoryUsed:
    """A reply doesn't repeat a memory's content."""
    memory = ScoredMemory(used.memory_id, "", used.category, used.composite_score)
    return MemoryUsed(memory, used.rank, used.token_estimate, cast(Any, used.exclusion))
