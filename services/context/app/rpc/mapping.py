"""Protobuf requests to plain values, and results back to protobuf: a codec for each RPC."""

import time
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, cast

import msgspec
from msgspec import structs

from ibex.context.v1 import context_pb2 as pb

from ..apis.body import Body
from ..assembly import AssembledContext, AssembleRequest
from ..base.messages import ContentPart, Message, MessageEdit, ToolCall
from ..base.text import canonical
from ..billing.receipts import read_receipt
from ..billing.usage import read_usage
from ..chat.options import PrepareOptions
from ..chat.values import PreparedChat, PrepareRequest
from ..errors import field_error
from ..injection import Content, Injection, InjectRequest, Messages
from ..journal.owners import owners_to_forget
from ..memories import MemoryUsed, ScoredMemory, StoredMemory
from ..service.calls import Codec, Envelope, ForgetRequest, Job, Parcel, UsageReports
from ..service.job_settings import JobSettings
from ..sources.lookups import Lookup, LookupOptions
from ..telemetry.record import Counts, Ids
from .wire import decode

_INT32_MAX = 2**31 - 1  # a million images would cost more
_LONGEST_USAGE = 100_000
_Budgeted = pb.AssembleContextRequest | pb.PrepareChatRequest


class AssembleCodec:
    def __init__(self, payload: bytes, settings: JobSettings) -> None:
        self._settings = settings
        request = self._request = decode(pb.AssembleContextRequest, payload, settings.limits)
        self.envelope = Envelope(
            ids=Ids(
                request_id=request.request_id,
                trace_id=request.trace_id,
                span_id=request.span_id,
                org_id=request.org_id,
                agent_id=request.agent_id,
                session_id=request.session_id,
                directive_version_id=request.directive_version_id,
            ),
            counts=Counts(
                messages=len(request.recent_messages),
                memories=len(request.memories),
                tool_schemas=len(request.tool_schemas),
            ),
            messages_path="recent_messages",
            principal=_read_principal(request),
            lookups=read_lookup_options(request),
        )

    def request(self) -> AssembleRequest:
        return read_assemble_request(self._request, self._settings)

    def reply(self, result: AssembledContext, job: Job) -> bytes:
        lookups, timings = job.lookups, result.timings
        waited = {lookup.source: round(1000 * lookup.seconds) for lookup in lookups}
        reply = pb.AssembleContextResponse(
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
            score_schema="interim_v1" if waited.keys() - {"directive"} else "caller",
            warnings=result.warnings,
            degraded_sources=_degraded(lookups),
            request_id=self._request.request_id,
            trace_id=self._request.trace_id,
            span_id=self._request.span_id,
            metrics=pb.AssemblyMetrics(
                directive_load_ms=waited.get("directive", 0),
                hot_memory_retrieval_ms=waited.get("hot_memories", 0),
                cold_memory_retrieval_ms=waited.get("cold_memories", 0),
                budget_calculation_ms=round(timings.budget_calculation_ms),
                ranking_ms=round(timings.ranking_ms),
                packing_ms=round(timings.packing_ms),
                formatting_ms=round(timings.formatting_ms),
                total_ms=round(1000 * (time.monotonic() - job.started)),
                candidates_evaluated=len(result.memories_used),
            ),
        )
        _write_edits(reply, result.edits)
        _write_memories_used(reply, result.memories_used)
        return reply.SerializeToString()


class _WireMessages(Messages):
    """The request's own are edited, so fields that this version doesn't know come back too."""

    part = pb.ContentPart

    def system_message(self, merged: Sequence[pb.Message]) -> pb.Message:
        message = pb.Message()
        for old in merged:
            message.MergeFrom(old)
        message.role = "system"
        message.ClearField("content")
        return message

    def with_content(self, message: pb.Message, content: Content) -> pb.Message:
        (edited := copy(message)).ClearField("parts")
        if isinstance(content, str):
            edited.content = content
        else:
            edited.parts.extend(content)
        return edited


class InjectCodec:
    def __init__(self, payload: bytes, settings: JobSettings) -> None:
        request = self._request = decode(pb.InjectDirectiveRequest, payload, settings.limits)
        self.envelope = Envelope(
            ids=Ids(request_id=request.request_id), counts=Counts(messages=len(request.messages))
        )

    def request(self) -> InjectRequest[pb.Message]:
        request = self._request
        return InjectRequest(
            dialect=_WireMessages(),
            messages=request.messages,
            directive=request.directive,
            mode=request.mode,
            merge_system=request.merge_system,
            skip_if_present=request.skip_if_present,
            hoist_system=request.hoist_system,
        )

    def reply(self, result: Injection[pb.Message], job: Job) -> bytes:
        return pb.InjectDirectiveResponse(
            messages=result.messages,
            applied=result.changed,
            mode=result.mode,
            directive_present=result.directive_present,
            warnings=result.warnings,
        ).SerializeToString()


class PrepareCodec:
    def __init__(self, payload: bytes, settings: JobSettings) -> None:
        request = self._request = decode(pb.PrepareChatRequest, payload, settings.limits)
        self.envelope = Envelope(
            ids=Ids(
                request_id=request.request_id,
                org_id=request.org_id,
                agent_id=request.agent_id,
                session_id=request.session_id,
                directive_version_id=request.directive_version_id,
                team=request.team,
            ),
            counts=Counts(memories=len(request.memories)),
            principal=_read_principal(request),
            lookups=read_lookup_options(request),
        )

    def request(self) -> PrepareRequest:
        return read_prepare_request(self._request)

    def reply(self, result: PreparedChat[Body], job: Job) -> bytes:
        return self.reply_with(result.body.encoded(), result, job)

    def reply_with(self, body: bytes, result: PreparedChat[Body], job: Job) -> bytes:
        reply = pb.PrepareChatResponse(
            body=cast(str, body),  # a string field also takes UTF-8
            changed=result.changed,
            headers=result.headers or None,
            tokens_before=min(result.tokens_before, _INT32_MAX),
            tokens_used=min(result.tokens_used, _INT32_MAX),
            token_limit=result.token_limit or 0,
            tokens_exact=result.tokens_exact,
            encoding=result.encoding,
            nonce=result.nonce,
            directive_present=result.directive_present,
            mode=result.mode,
            degraded_sources=_degraded(job.lookups),
            request_id=self._request.request_id,
            warnings=result.warnings,
            directive_tokens=result.directive_tokens,
            history_tokens=min(result.history_tokens, _INT32_MAX),
            memory_tokens=result.memory_tokens,
            tool_tokens=result.tool_tokens,
            cache_break=result.cache_break,
            receipt=result.receipt,
        )
        _write_edits(reply, result.edits)
        _write_memories_used(reply, result.memories_used)
        return reply.SerializeToString()


class GatewayCodec:
    """For a PrepareChat request whose body is beside it."""

    def __init__(self, payload: Parcel, settings: JobSettings) -> None:
        self._codec, self._body = PrepareCodec(payload.message, settings), payload.body
        self.envelope = self._codec.envelope

    def request(self) -> PrepareRequest:
        return structs.replace(self._codec.request(), body=self._body)

    def reply(self, result: Any, job: Job) -> Parcel:
        reply = self._codec.reply_with(b"", replace(result, edits=()), job)
        return Parcel(reply, result.body.encoded())


class DirectiveOnlyCodec(GatewayCodec):
    """The body gets only its directive, which may be looked up."""

    def __init__(self, payload: Parcel, settings: JobSettings) -> None:
        super().__init__(payload, settings)
        self.envelope = replace(self.envelope, counts=Counts(), directive_only=True)

    def reply(self, result: Any, job: Job) -> Parcel:
        reply = pb.PrepareChatResponse(
            headers=result.headers,
            directive_present=result.directive_present,
            receipt=result.receipt,
        )
        return Parcel(reply.SerializeToString(), result.body)


class ForgetCodec:
    def __init__(self, payload: bytes, settings: JobSettings) -> None:
        request = self._request = decode(pb.ForgetRequest, payload, settings.limits)
        ids = Ids(org_id=request.org_id, agent_id=request.agent_id)
        self.envelope = Envelope(ids=ids, counts=Counts())

    def request(self) -> ForgetRequest:
        request = self._request
        return ForgetRequest(owners_to_forget(request.org_id, request.user_id, request.agent_id))

    def reply(self, result: None, job: Job) -> bytes:
        return pb.ForgetResponse().SerializeToString()


class UsageCodec:
    def __init__(self, payload: bytes, settings: JobSettings) -> None:
        self._request = decode(pb.ReportUsageRequest, payload, settings.limits)
        self.envelope = Envelope(ids=Ids(), counts=Counts())

    def request(self) -> UsageReports:
        receipt, text = read_receipt(self._request.receipt), self._request.usage
        try:
            usage = msgspec.json.decode(text if len(text) <= _LONGEST_USAGE else "")
        except (ValueError, RecursionError):
            raise field_error(
                "usage", f"must be JSON, of up to {_LONGEST_USAGE} characters"
            ) from None
        return UsageReports([(receipt, None if usage is None else read_usage(usage))])

    def reply(self, result: None, job: Job) -> bytes:
        return pb.ReportUsageResponse().SerializeToString()


CODECS: dict[str, type[Codec]] = {
    "AssembleContext": AssembleCodec,
    "InjectDirective": InjectCodec,
    "PrepareChat": PrepareCodec,
    "Forget": ForgetCodec,
    "ReportUsage": UsageCodec,
}
JOURNAL_FAILED = pb.PrepareChatResponse(degraded_sources=["journal"]).SerializeToString()
"""To append to an encoded reply, which is ready before the journal is written."""


def read_assemble_request(
    request: pb.AssembleContextRequest, settings: JobSettings
) -> AssembleRequest:
    return AssembleRequest(
        directive=request.directive,
        recent_messages=[read_message(message) for message in request.recent_messages],
        memories=read_scored_memories(request.memories),
        tool_schemas=request.tool_schemas,
        nonce=request.nonce,
        model=request.model,
        max_context_tokens=request.max_context_tokens,
        available_tokens=request.available_tokens,
        max_memories=request.options.max_memories,
        distinct_content=request.options.distinct_content,
        include_history=(
            request.include_history
            if request.HasField("include_history")
            else settings.history_by_default
        ),
        trimming=request.trimming.strip() or settings.trimming,
        max_output_tokens=request.max_output_tokens,
    )


def read_prepare_request(request: pb.PrepareChatRequest) -> PrepareRequest:
    fields = [*request.ListFields(), *request.options.ListFields()]
    given = {field.name: value for field, value in fields}
    options: Any = {name: given[name] for name in given.keys() & PrepareOptions.__annotations__}
    options["memories"] = read_scored_memories(request.memories)
    return PrepareRequest(api=request.api, body=given.get("body", ""), options=options)


def read_message(message: pb.Message) -> Message:
    parts, calls = message.parts, message.tool_calls
    return Message(
        message.role,
        message.content if message.HasField("content") else None,
        [ContentPart(p.type, p.text, p.extra_json) for p in parts] if parts else (),
        [ToolCall(c.id, c.name, c.arguments, c.extra_json) for c in calls] if calls else (),
        message.tool_call_id,
        message.name,
        message.extra_json,
    )


def read_scored_memories(memories: Iterable[pb.ScoredMemory]) -> list[ScoredMemory]:
    return [
        ScoredMemory(m.memory_id, m.content, m.category, m.score if m.HasField("score") else 1.0)
        for m in memories
    ]


def _read_principal(request: _Budgeted) -> Ids | None:
    if not request.HasField("principal_context"):
        return None
    return Ids(org_id=request.principal_context.org_id, agent_id=request.principal_context.agent_id)


def read_lookup_options(request: _Budgeted) -> LookupOptions:
    return LookupOptions(
        has_directive=request.HasField("directive"),
        has_memories=bool(request.memories),
        skip_hot_memories=request.options.skip_hot_memories,
        skip_cold_memories=request.options.skip_cold_memories,
        query=request.query,
        user_id=request.user_id if isinstance(request, pb.PrepareChatRequest) else "",
        directive_version_id=request.directive_version_id,
    )


def _degraded(lookups: Iterable[Lookup]) -> list[str]:
    """Hot before cold, whichever failed first."""
    return sorted((lookup.source for lookup in lookups if lookup.outcome != "ok"), reverse=True)


def _write_edits(
    reply: pb.AssembleContextResponse | pb.PrepareChatResponse, edits: Iterable[MessageEdit]
) -> None:
    add = reply.edits.add
    for edit in edits:
        add(index=edit.index, action=edit.action, tokens_saved=edit.tokens_saved)


def _write_memories_used(
    reply: pb.AssembleContextResponse | pb.PrepareChatResponse, account: Iterable[MemoryUsed]
) -> None:
    entries = reply.memories_used
    for used in account:
        entry, memory = entries.add(), used.memory
        entry.memory_id = memory.memory_id
        entry.category = canonical(memory.category)
        entry.composite_score = memory.score
        entry.rank = used.rank
        entry.exclusion = used.exclusion
        entry.token_estimate = used.tokens
        if isinstance(memory, StoredMemory):
            entry.relevance_score = entry.similarity = memory.similarity
            entry.confidence = memory.confidence
