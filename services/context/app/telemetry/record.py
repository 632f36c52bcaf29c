"""All that is reported about one call. No field can hold a caller's text, apart from its ids."""

import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from ..base.protocol import SERVICE
from ..base.text import as_id, directive_digest, is_blank, is_id
from ..billing.receipts import Billed
from ..sources.lookups import Lookup

DirectiveFate = Literal["present", "absent", "none"]
"""Whether the model will read it, or else there is none to add."""


class Ids(Struct):
    """Whose call this is, and how to follow it in logs."""

    request_id: str = ""
    trace_id: str = ""
    span_id: str = ""
    org_id: str = ""
    agent_id: str = ""
    session_id: str = ""
    team: str = ""
    directive_version_id: str = ""


class Counts(Struct):
    """How much was sent. None is for what the RPC doesn't take."""

    messages: int | None = None
    memories: int | None = None
    tool_schemas: int | None = None


class BudgetFacts(Struct):
    model_entry: str | None
    family: str
    token_limit: int | None
    tokens: int
    tokens_saved: int
    messages_dropped: int
    messages_cleared: int
    messages_clipped: int
    messages_escaped: int
    memories_included: int
    memories_dropped: int
    count_cache_hits: int
    count_cache_misses: int


class InjectionFacts(Struct):
    mode: str
    applied: bool


class ChatFacts(Struct):
    conversation: str
    cache_break: str
    memory_ids: list[str] | None
    """Of those that this call added."""


class Failure(Struct):
    """An unexpected exception's type and place. Its text and its locals may quote a request."""

    error: str
    stack: list[str]


class Facts(Struct):
    """What a worker learns of a call. What the call never reached stays None."""

    ids: dict[str, str] = {}
    counts: Counts | None = None
    budget: BudgetFacts | None = None
    injection: InjectionFacts | None = None
    chat: ChatFacts | None = None
    directive: DirectiveFate | None = None
    directive_digest: str = ""
    billed: Sequence[Billed] = ()
    warnings: Sequence[str] = ()
    failure: Failure | None = None

    def note_ids(self, ids: Ids) -> None:
        self.ids |= {name: as_id(value) for name, value in asdict(ids).items() if value}

    def note_directive(self, directive: str | None, *, is_present: bool) -> None:
        given = None if is_blank(directive or "") else directive
        self.directive = "present" if is_present else "absent" if given else "none"
        self.directive_digest = directive_digest(given) if given else ""


@dataclass
class Refusal:
    reason: str
    details: Mapping[str, str]


@dataclass
class CallRecord:
    """Filled in as the call goes. Times are by `time.monotonic`."""

    method: str
    service: str = SERVICE
    started: float = field(default_factory=time.monotonic)
    ended: float = 0
    code: str = "OK"
    header_ids: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    """The caller's trace headers, to pass on. They are not reported."""
    facts: Facts = field(default_factory=Facts)
    work: list[tuple[float, float]] = field(default_factory=list)
    """When each of its jobs was queued, and when it ended."""
    lookups: list[Lookup] = field(default_factory=list)
    lookups_began: float = 0
    journal: Lookup | None = None
    """The last thing asked of a shared one."""
    refusal: Refusal | None = None
    gateway: dict[str, str | int] = field(default_factory=dict)
    """What became of an HTTP request, and its route's name from the operator's file."""

    @property
    def is_observed(self) -> bool:
        return "observe_only" in self.gateway

    @property
    def all_lookups(self) -> list[Lookup]:
        return [*self.lookups, self.journal] if self.journal else self.lookups

    def passed_on(self) -> dict[str, str]:
        """The headers that let a store's log and spans be matched with this call."""
        request_id = (self.header_ids | self.facts.ids).get("request_id", "")
        return self.headers | ({"x-request-id": request_id} if is_id(request_id) else {})

    def fields(self) -> dict[str, object]:
        """By name, for a log line or a span."""
        facts = self.facts
        fields: dict[str, object] = {**self.header_ids, **facts.ids, **self.gateway}
        groups = facts.counts, facts.budget, facts.injection, facts.chat, facts.failure
        for group in filter(None, groups):
            fields |= {name: value for name, value in asdict(group).items() if value is not None}
        if facts.directive:
            fields["directive"] = facts.directive
        if facts.directive_digest:
            fields["directive_digest"] = facts.directive_digest
        if self.is_observed:  # the rest says what we would have done
            fields["applied"] = False
            if facts.directive == "present":
                fields["directive"] = "withheld"
        if facts.warnings:
            fields["warnings"] = list(facts.warnings)
        if self.refusal:
            fields |= {"reason": self.refusal.reason, **self.refusal.details}
        for lookup in self.all_lookups:
            detail = f" ({lookup.detail})" if lookup.detail else ""
            fields[f"{lookup.source}_lookup"] = lookup.outcome + detail
        return fields


def describe_failure(error: BaseException) -> Failure:
    stack = [
        f"{PurePath(frame.f_code.co_filename).name}:{line} {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    return Failure(type(error).__name__, stack)
