"""What a transport hands to the service: a call's deadline and record, and its request."""

import math
import time
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from ..sources.lookups import LookupOptions
from ..telemetry.record import CallRecord, Counts, Ids

Request_co = TypeVar("Request_co", covariant=True)
Result_contra = TypeVar("Result_contra", contravariant=True)


@dataclass(slots=True)
class Call:
    """Times are by `time.monotonic`."""

    record: CallRecord
    deadline: float = math.inf
    started: float = field(default_factory=time.monotonic)
    size: int = 0
    """The bytes of the encoded request."""
    fetched: int = 0
    """The characters that lookups have added to it."""

    def time_left(self) -> float:
        return self.deadline - time.monotonic()


@dataclass(frozen=True, slots=True, kw_only=True)
class Envelope:
    """The small fields of a request: enough to check it and to start its lookups."""

    ids: Ids
    counts: Counts
    principal: Ids | None = None
    """Whom the caller authenticated."""
    lookups: LookupOptions = field(default_factory=LookupOptions)


class Codec(Protocol[Request_co, Result_contra]):
    """One request in its transport's encoding, and the way to encode the reply.

    Decoding and encoding are CPU work like any other, so the service decides when they run. It
    calls these once each, in this order.
    """

    def envelope(self) -> Envelope: ...
    def request(self) -> Request_co: ...
    def reply(self, result: Result_contra, call: Call) -> bytes: ...
