"""What happens around every call: reading it, turning failures into statuses, and reporting it."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc

from ..errors import ContextError, Reason
from ..logs import describe_failure
from .calls import Call
from .names import SERVICE
from .reporting import Reporter
from .servicer import Servicer
from .status import CODES, refuse
from .wire import malformed

_Context = grpc.aio.ServicerContext[Any, Any]
_Answer = Callable[[bytes, Call], Awaitable[bytes]]


class Dispatcher(grpc.GenericRpcHandler):
    def __init__(self, servicer: Servicer, reporter: Reporter) -> None:
        self._reporter = reporter
        answers = {
            "AssembleContext": servicer.assemble_context,
            "InjectDirective": servicer.inject_directive,
        }
        # To a client these are unary. Handling them as streams lets us act before the request's
        # bytes are read.
        self._handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            f"/{SERVICE}/{method}": grpc.stream_unary_rpc_method_handler(
                partial(self._handle, method, answer)
            )
            for method, answer in answers.items()
        }

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        return self._handlers.get(details.method)

    async def _handle(self, method: str, answer: _Answer, _: object, context: _Context) -> bytes:
        left = context.time_remaining()
        call = Call(method, math.inf if left is None else time.monotonic() + left)
        try:
            payload = await context.read()
            if not isinstance(payload, bytes):
                raise malformed("must be one message, within the size limit")
            call.size = len(payload)
            return await answer(payload, call)
        except asyncio.CancelledError:
            call.code = "CANCELLED"
            raise
        except BaseException as error:  # a panic in a Rust extension is no Exception
            refusal = _as_refusal(error, call)
        finally:
            self._reporter.add(call)
        return await refuse(context, refusal)


def _as_refusal(error: BaseException, call: Call) -> ContextError:
    if not isinstance(error, ContextError):
        call.facts.update(describe_failure(error))
        error = ContextError(Reason.INTERNAL, "internal error")
    call.code = CODES[error.reason].name
    call.facts.update(reason=error.reason, **error.details)
    return error
