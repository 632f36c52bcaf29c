"""Protobuf messages to plain values, and back."""

from collections.abc import Iterable, Sequence

from ibex.context.v1 import context_pb2 as pb

from ..account import AssembledContext
from ..assembly import AssembleRequest
from ..memories import ScoredMemory, StoredMemory
from ..messages import ContentPart, Message, ToolCall
from ..sources.outcomes import Lookup
from ..text import canonical

_LOOKUP_TIMES = {
    "directive": "directive_load_ms",
    "hot_memories": "hot_memory_retrieval_ms",
    "cold_memories": "cold_memory_retrieval_ms",
}


def read_message(message: pb.Message) -> Message:
    parts, calls = message.parts, message.tool_calls
    return Message(
        message.role,
        message.content or ("" if message.HasField("content") else None),
        [ContentPart(p.type, p.text, p.extra_json) for p in parts] if parts else (),
        [ToolCall(c.id, c.name, c.arguments, c.extra_json) for c in calls] if calls else (),
        message.tool_call_id,
        message.name,
        message.extra_json,
    )


def read_request(request: pb.AssembleContextRequest, include_history: bool) -> AssembleRequest:
    """`include_history` is the default for a request that doesn't say."""
    return AssembleRequest(
        directive=request.directive,
        recent_messages=list(map(read_message, request.recent_messages)),
        memories=[
            ScoredMemory(
                m.memory_id, m.content, m.category, m.score or (0.0 if m.HasField("score") else 1.0)
            )
            for m in request.memories
        ],
        tool_schemas=request.tool_schemas,
        nonce=request.nonce,
        model=request.model,
        max_context_tokens=request.max_context_tokens,
        available_tokens=request.available_tokens,
        max_memories=request.options.max_memories,
        include_history=(
            request.include_history if request.HasField("include_history") else include_history
        ),
    )


def write_response(
    result: AssembledContext, request: pb.AssembleContextRequest
) -> pb.AssembleContextResponse:
    timings = result.timings
    response = pb.AssembleContextResponse(
        assembled_context=result.assembled_context,
        nonce=result.nonce,
        encoding=result.encoding,
        tokens_exact=result.tokens_exact,
        token_limit=result.token_limit or 0,
        tokens_used=result.tokens_used,
        directive_tokens=result.directive_tokens,
        history_tokens=result.history_tokens,
        memory_tokens=result.memory_tokens,
        tool_tokens=result.tool_tokens,
        messages_dropped=result.messages_dropped,
        memories_included=result.memories_included,
        score_schema="caller",
        request_id=request.request_id,
        trace_id=request.trace_id,
        span_id=request.span_id,
        metrics=pb.AssemblyMetrics(
            budget_calculation_ms=round(timings.budget_calculation_ms),
            ranking_ms=round(timings.ranking_ms),
            packing_ms=round(timings.packing_ms),
            formatting_ms=round(timings.formatting_ms),
            candidates_evaluated=len(result.memories_used),
        ),
    )
    add = response.memories_used.add
    for used in result.memories_used:
        # Assignments take half the time of keyword arguments.
        entry, memory = add(), used.memory
        entry.memory_id = memory.memory_id
        entry.category = canonical(memory.category)
        entry.composite_score = memory.score
        entry.rank = used.rank
        entry.exclusion = used.exclusion
        entry.token_estimate = used.tokens
        if isinstance(memory, StoredMemory):
            entry.relevance_score = entry.similarity = memory.similarity
            entry.confidence = memory.confidence
    return response


def write_lookups(response: pb.AssembleContextResponse, lookups: Iterable[Lookup]) -> None:
    for lookup in lookups:
        setattr(response.metrics, _LOOKUP_TIMES[lookup.source], round(1000 * lookup.seconds))
        if lookup.source != "directive":
            response.score_schema = "interim_v1"
        if lookup.outcome != "ok":
            response.degraded_sources.append(lookup.source)
    response.degraded_sources.sort(reverse=True)  # hot, then cold, whichever failed first


def write_edits(
    originals: Sequence[pb.Message], before: Sequence[Message], after: Sequence[Message]
) -> list[pb.Message]:
    """Turn `after`, an edit of `before`, into protobuf, given what `before` was read from.

    Plain values can't hold fields that this version doesn't know, so whatever survived the edit
    is taken from its original, and the one new message starts as the originals that it replaces.
    """
    pairs = list(zip(before, originals, strict=True))
    original_of = {id(message): original for message, original in pairs}
    kept = set(map(id, after))
    replaced = [(message, original) for message, original in pairs if id(message) not in kept]
    return [
        original_of[id(message)] if id(message) in original_of else _rewrite(message, replaced)
        for message in after
    ]


def _rewrite(message: Message, replaced: Iterable[tuple[Message, pb.Message]]) -> pb.Message:
    result = pb.Message()
    original_parts: dict[int, pb.ContentPart] = {}
    for old, original in replaced:
        result.MergeFrom(original)
        original_parts.update(zip(map(id, old.parts), original.parts, strict=True))
    result.role = message.role
    if message.content is None:
        result.ClearField("content")
    else:
        result.content = message.content
    result.ClearField("parts")
    result.parts.extend(
        original_parts.get(id(part)) or pb.ContentPart(type=part.type, text=part.text)
        for part in message.parts
    )
    return result
