"""What passes between a transport, the service and its workers."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from msgspec import Struct

from ..assembly import AssembleRequest
from ..billing.receipts import Receipt
from ..billing.usage import Reported
from ..chat.values import PrepareRequest, Via
from ..errors import ContextError
from ..injection import InjectRequest
from ..journal.exchanges import Answer, Question, Update
from ..sources.lookups import Lookup, LookupKeys, LookupOptions, Source
from ..telemetry.record import CallRecord, Counts, Facts, Ids
from .job_settings import JobSettings


@dataclass(slots=True, eq=False)
class Call:
    """A call as the event loop sees it. Times are by `time.monotonic`."""

    record: CallRecord
    deadline: float = math.inf
    peer: str = ""
    """Names the connection that it came on, unless a gateway shares that among its clients."""
    via: Via = field(default_factory=Via)
    size: int = 0
    """The bytes of the encoded request."""

    def time_left(self) -> float:
        return self.deadline - time.monotonic()


@dataclass(slots=True, kw_only=True)
class Envelope:
    """The small fields of a request: enough to check it and to start its lookups."""

    ids: Ids
    counts: Counts
    messages_path: str = "messages"
    principal: Ids | None = None
    """Whom the caller authenticated."""
    lookups: LookupOptions = field(default_factory=LookupOptions)
    directive_only: bool = False


class Parcel(Struct):
    """A gateway's PrepareChat request or reply. Beside the message, the body is copied less."""

    message: bytes
    body: bytes

    def __len__(self) -> int:
        return len(self.message) + len(self.body)


class ForgetRequest(Struct):
    owners: Sequence[str]


class UsageReports(Struct):
    reports: Sequence[tuple[Receipt, Reported | None]]


Request = AssembleRequest | InjectRequest[Any] | PrepareRequest | ForgetRequest | UsageReports


class Codec(Protocol):
    """Decodes one RPC's request and encodes its reply. That is CPU work, so a worker does it."""

    envelope: Envelope

    def __init__(self, payload: Any, settings: JobSettings) -> None: ...
    def request(self) -> Request: ...
    def reply(self, result: Any, job: "Job") -> bytes | Parcel: ...


class Job(Struct):
    """The CPU work of a call."""

    codec: type[Codec]
    payload: bytes | Parcel
    started: float
    stores: Mapping[Source, bool] = {}
    """What may be looked up, as in `Stores.sources`. With no `lookups`, the job stops to ask."""
    lookups: Sequence[Lookup] = ()
    via: Via = Via()
    request_id: str = ""
    """From the call's headers."""
    has_journal: bool = False
    from_journal: Answer | None = None
    """With none, the job asks as it goes, and stops if it gets no answer at once."""


class JobResult(Struct):
    facts: Facts
    answer: bytes | Parcel | Question | LookupKeys | ContextError
    """The reply, or what to find out before the job is run again, or the refusal."""
    for_journal: Update | ForgetRequest | None = None


AskJournal = Callable[[Question], Answer | None]
