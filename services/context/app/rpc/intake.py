"""What every gRPC call goes through, on either service: the token, its record, and shutdown."""

import asyncio
import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import grpc
import msgspec

from ..base.protocol import CREDENTIAL_KEY, TOKEN_KEY, VIA_KEY
from ..base.text import as_id
from ..chat.values import Via
from ..errors import ContextError, Reason
from ..service.calls import Call
from ..service.service import Service
from ..settings import Settings
from ..telemetry.record import CallRecord, Refusal, describe_failure
from ..telemetry.reporting import Reporter
from .auth import TokenCheck
from .status import CODES

Context = grpc.aio.ServicerContext[Any, Any]

_POLL_SECONDS = 0.002
_CLOCK_SLACK_SECONDS = 0.005  # a caller's own deadline passes a little ahead of our copy
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f-]{2,64}")


class Intake:
    def __init__(self, service: Service, settings: Settings, reporter: Reporter) -> None:
        self._service, self.reporter = service, reporter
        self._check_token = TokenCheck(settings.grpc_service_token)
        self._open: set[Call] = set()
        self.closing = asyncio.Event()

    async def begin(self, record: CallRecord, context: Context) -> Call:
        if self.closing.is_set():
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the server is shutting down")
        left = context.time_remaining()
        call = Call(record, math.inf if left is None else time.monotonic() + left, context.peer())
        self._open.add(call)
        context.add_done_callback(lambda _: self._end(call))  # type: ignore[arg-type]
        return call

    @contextmanager
    def reporting(self, call: Call, context: Context) -> Iterator[None]:
        """Checks the token on entry, and reports the call on exit. Raises only `ContextError`."""
        record = call.record
        try:
            self._check_token(_read_metadata(context, call))
            yield
        except (asyncio.CancelledError, GeneratorExit):
            expired = call.time_left() < _CLOCK_SLACK_SECONDS
            if "http_status" not in record.gateway:  # Envoy hangs up on being told to refuse
                record.code = "DEADLINE_EXCEEDED" if expired else "CANCELLED"
            raise
        except Exception as error:
            raise note_failure(error, record) from None
        finally:
            self.reporter.add(record)

    def check_token(self, context: Context) -> None:
        """For a stream that is not reported as a call."""
        self._check_token(_read_metadata(context, Call(CallRecord(""))))

    async def close(self, seconds: float) -> bool:
        """Turns new calls away, and says whether those in flight were answered in time."""
        self.closing.set()
        deadline = time.monotonic() + seconds
        while self._open and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        return not self._open

    def _end(self, call: Call) -> None:
        """gRPC has written the whole reply to the socket, or the call is over."""
        self._open.remove(call)
        self._service.release(call)


def note_failure(error: Exception, record: CallRecord) -> ContextError:
    if not isinstance(error, ContextError):
        record.facts.failure = describe_failure(error)
        error = ContextError(Reason.INTERNAL, "internal error")
    record.code = CODES[error.reason].name
    record.refusal = Refusal(error.reason, error.details)
    return error


def _read_metadata(context: Context, call: Call) -> list[str]:
    """Notes the caller's ids, and returns the tokens that it offers."""
    tokens, record, credential = [], call.record, ""
    metadata: Any = context.invocation_metadata()
    for key, value in metadata:
        if key == TOKEN_KEY:
            tokens.append(value)
        elif key == CREDENTIAL_KEY:
            credential = value
        elif key == VIA_KEY:
            with suppress(ValueError):
                call.via = msgspec.json.decode(value, type=Via)
        elif key == "x-request-id" and value:
            record.header_ids["request_id"] = as_id(value)
        elif key == "traceparent" and (trace := _TRACEPARENT.fullmatch(value)):
            record.header_ids.update(trace_id=trace[1], span_id=trace[2])
            record.headers[key] = value
        elif key == "tracestate" and value.isascii() and value.isprintable():
            record.headers[key] = value
    if credential:
        call.via = msgspec.structs.replace(call.via, credential=credential)
    if call.via.is_observed:
        record.gateway["observe_only"] = True
    return tokens
