"""All that is reported about one call. No field can hold a caller's text, apart from its ids."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..sources.lookups import Lookup

_ID = re.compile(r"[A-Za-z0-9_.:/+=@-]{1,128}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Ids:
    """Whose call this is, and how to follow it in logs."""

    request_id: str = ""
    trace_id: str = ""
    span_id: str = ""
    org_id: str = ""
    agent_id: str = ""
    session_id: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Counts:
    """How much was sent. None is for what the RPC doesn't take."""

    messages: int | None = None
    memories: int | None = None
    tool_schemas: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class BudgetFacts:
    tokens: int
    messages_dropped: int
    memories_included: int
    memories_dropped: int


@dataclass(frozen=True, slots=True, kw_only=True)
class InjectionFacts:
    mode: str
    applied: bool


@dataclass(frozen=True, slots=True)
class Refusal:
    reason: str
    details: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Failure:
    """An unexpected exception's type and place. Its text and its locals may quote a request."""

    error: str
    stack: list[str]


@dataclass(slots=True)
class CallRecord:
    """Filled in as the call goes. What the call never reached stays None."""

    method: str
    code: str = "OK"
    ids: dict[str, str] = field(default_factory=dict)
    counts: Counts | None = None
    lookups: list[Lookup] = field(default_factory=list)
    budget: BudgetFacts | None = None
    injection: InjectionFacts | None = None
    warnings: Sequence[str] = ()
    refusal: Refusal | None = None
    failure: Failure | None = None

    def note_ids(self, ids: Ids) -> None:
        """An id is kept only if it looks like one."""
        for name, value in named_values(ids).items():
            if value:
                self.ids[name] = str(value) if _ID.fullmatch(str(value)) else "(not an id)"


def named_values(facts: Ids | Counts | BudgetFacts | InjectionFacts | Failure) -> dict[str, object]:
    """The fields that are set."""
    return {name: value for name in facts.__slots__ if (value := getattr(facts, name)) is not None}
