"""What happens around every call: the token, failures as statuses, and the report."""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc

from ..errors import ContextError, Reason
from ..logs import describe_failure
from .arrivals import Arrivals
from .auth import TokenCheck
from .calls import Call
from .names import SERVICE, TOKEN_KEY
from .reporting import Reporter
from .servicer import Receive, Servicer
from .status import CODES, refuse
from .wire import malformed

_Context = grpc.aio.ServicerContext[Any, Any]
_Answer = Callable[[Receive, Call], Awaitable[bytes]]

# No token for these, in any version: grpcurl tries a newer reflection first, and moves on to ours
# only when told UNIMPLEMENTED.
_OPEN_SERVICES = ("/grpc.health.", "/grpc.reflection.")
_CANCELLATION_SECONDS = 0.05
_CLOCK_SLACK_SECONDS = 0.005  # a caller's own deadline passes a little ahead of our copy
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-")


class Dispatcher(grpc.GenericRpcHandler):
    """Takes every method that is not open, so that an undeclared one also checks the token."""

    def __init__(
        self, servicer: Servicer, arrivals: Arrivals, check_token: TokenCheck, reporter: Reporter
    ) -> None:
        self._arrivals, self._check_token, self._reporter = arrivals, check_token, reporter
        self._unknown = self._handler("unknown", None)
        self._handlers = {
            f"/{SERVICE}/{method}": self._handler(method, answer)
            for method, answer in [
                ("AssembleContext", servicer.assemble_context),
                ("InjectDirective", servicer.inject_directive),
            ]
        }

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        if details.method.startswith(_OPEN_SERVICES):
            return None
        return self._handlers.get(details.method, self._unknown)

    def _handler(self, method: str, answer: _Answer | None) -> "grpc.RpcMethodHandler[Any, Any]":
        # To a client it is unary. As a stream, it can be refused before its bytes are read.
        return grpc.stream_unary_rpc_method_handler(partial(self._handle, method, answer))

    async def _handle(
        self, method: str, answer: _Answer | None, _: object, context: _Context
    ) -> bytes:
        left = context.time_remaining()
        call = Call(method, math.inf if left is None else time.monotonic() + left)
        refusal, arrived = None, self._arrivals.note()
        try:
            self._check_token(_read_metadata(context, call))
            if answer:
                return await answer(partial(_receive, context, call, arrived), call)
            call.code = "UNIMPLEMENTED"
        except (asyncio.CancelledError, GeneratorExit):
            expired = call.time_left() < _CLOCK_SLACK_SECONDS
            call.code = "DEADLINE_EXCEEDED" if expired else "CANCELLED"
            raise
        except BaseException as error:  # a panic in a Rust extension is no Exception
            refusal = _as_refusal(error, call)
        finally:
            self._reporter.add(call)
        try:
            if refusal:
                return await refuse(context, refusal)
            return await context.abort(grpc.StatusCode.UNIMPLEMENTED, "no such method")
        finally:
            arrived()


def _read_metadata(context: _Context, call: Call) -> list[str]:
    """Notes the caller's ids, and returns the tokens that it offers."""
    tokens = []
    metadata: Any = context.invocation_metadata()
    for key, value in metadata:
        if key == TOKEN_KEY:
            tokens.append(value)
        elif key == "x-request-id":
            call.note_ids(request_id=value)
        elif key == "traceparent" and (trace := _TRACEPARENT.match(value)):
            call.note_ids(trace_id=trace[1], span_id=trace[2])
    return tokens


async def _receive(context: _Context, call: Call, arrived: Callable[[], None]) -> bytes:
    payload = await context.read()
    arrived()
    if not isinstance(payload, bytes):
        # Usually the call has been cancelled, and word of that is about to cancel this task.
        await asyncio.sleep(_CANCELLATION_SECONDS)
        raise malformed("must have a message")
    call.size = len(payload)
    return payload


def _as_refusal(error: BaseException, call: Call) -> ContextError:
    if not isinstance(error, ContextError):
        call.facts.update(describe_failure(error))
        error = ContextError(Reason.INTERNAL, "internal error")
    call.code = CODES[error.reason].name
    call.facts.update(reason=error.reason, **error.details)
    # A traceback's frames hold the request, and would keep it until the next garbage collection.
    return error.with_traceback(None)
