"""Where a gRPC call arrives: check its token, read it, hand it to the service, and report it."""

import asyncio
import math
import re
import time
from functools import partial
from typing import Any

import grpc

from ..errors import ContextError, Reason
from ..protocol import SERVICE, TOKEN_KEY
from ..service.calls import Call
from ..service.service import Service
from ..settings import Settings
from ..telemetry.record import CallRecord, Refusal, as_id, describe_failure
from ..telemetry.reporting import Reporter
from .auth import TokenCheck
from .mapping import CODECS
from .status import CODES, refuse
from .wire import malformed

_Context = grpc.aio.ServicerContext[Any, Any]

METHODS = (*CODECS, "unknown")
STATUSES = (
    "OK",
    "CANCELLED",
    "DEADLINE_EXCEEDED",
    "UNIMPLEMENTED",
    *{c.name for c in CODES.values()},
)
# These need no token, in any version: grpcurl tries a newer reflection service first, and moves on
# to ours only when told UNIMPLEMENTED.
_OPEN_SERVICES = ("/grpc.health.", "/grpc.reflection.")
_CANCELLATION_SECONDS = 0.05
_POLL_SECONDS = 0.002
_CLOCK_SLACK_SECONDS = 0.005  # a caller's own deadline passes a little ahead of our copy
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f-]{2,64}")


class Servicer(grpc.GenericRpcHandler):
    """Takes every method that is not open, so that an undeclared one also checks the token."""

    def __init__(self, service: Service, settings: Settings, reporter: Reporter) -> None:
        self._service, self._reporter = service, reporter
        self._calls: set[Call] = set()
        self._closing = False
        self._check_token = TokenCheck(settings.grpc_service_token)
        self._unknown = self._handler("unknown")
        self._handlers = {f"/{SERVICE}/{method}": self._handler(method) for method in CODECS}

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        if details.method.startswith(_OPEN_SERVICES):
            return None
        return self._handlers.get(details.method, self._unknown)

    async def close(self, seconds: float) -> bool:
        """Turns new calls away, and says whether those in flight were answered in time."""
        self._closing, deadline = True, time.monotonic() + seconds
        while self._calls and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        return not self._calls

    def _handler(self, method: str) -> "grpc.RpcMethodHandler[Any, Any]":
        # To a client it is unary. As a stream, it can be refused before its bytes are read.
        return grpc.stream_unary_rpc_method_handler(partial(self._handle, method))

    async def _handle(self, method: str, _: object, context: _Context) -> bytes:
        if self._closing:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the server is shutting down")
        left = context.time_remaining()
        record = CallRecord(method)
        call = Call(record, math.inf if left is None else time.monotonic() + left, context.peer())
        self._calls.add(call)
        context.add_done_callback(lambda _: self._end(call))  # type: ignore[arg-type]
        refusal = None
        try:
            self._check_token(_read_metadata(context, record))
            if method in CODECS:
                return await self._service.answer(call, CODECS[method], partial(_receive, context))
            record.code = "UNIMPLEMENTED"
        except (asyncio.CancelledError, GeneratorExit):
            expired = call.time_left() < _CLOCK_SLACK_SECONDS
            record.code = "DEADLINE_EXCEEDED" if expired else "CANCELLED"
            raise
        except Exception as error:
            refusal = _as_refusal(error, record)
        finally:
            self._reporter.add(record)
        if refusal:
            return await refuse(context, refusal)
        return await context.abort(grpc.StatusCode.UNIMPLEMENTED, "no such method")

    def _end(self, call: Call) -> None:
        """gRPC has written the whole reply to the socket, or the call is over."""
        self._calls.remove(call)
        self._service.release(call)


def _read_metadata(context: _Context, record: CallRecord) -> list[str]:
    """Notes the caller's ids, and returns the tokens that it offers."""
    tokens = []
    metadata: Any = context.invocation_metadata()
    for key, value in metadata:
        if key == TOKEN_KEY:
            tokens.append(value)
        elif key == "x-request-id" and value:
            record.header_ids["request_id"] = as_id(value)
        elif key == "traceparent" and (trace := _TRACEPARENT.fullmatch(value)):
            record.header_ids.update(trace_id=trace[1], span_id=trace[2])
            record.headers[key] = value
        elif key == "tracestate" and value.isascii() and value.isprintable():
            record.headers[key] = value
    return tokens


async def _receive(context: _Context) -> bytes:
    payload = await context.read()
    if not isinstance(payload, bytes):
        # Usually the call has been cancelled, and gRPC is about to cancel this task.
        await asyncio.sleep(_CANCELLATION_SECONDS)
        raise malformed("must have a message")
    return payload


def _as_refusal(error: Exception, record: CallRecord) -> ContextError:
    if not isinstance(error, ContextError):
        record.facts.failure = describe_failure(error)
        error = ContextError(Reason.INTERNAL, "internal error")
    record.code = CODES[error.reason].name
    record.refusal = Refusal(error.reason, error.details)
    # A traceback's frames hold the request, and would keep it until the next garbage collection.
    return error.with_traceback(None)
