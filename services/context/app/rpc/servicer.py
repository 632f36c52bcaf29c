"""Where a call to one of our own RPCs arrives: read it, and hand it to the service."""

import asyncio
from functools import partial
from typing import Any

import grpc

from ..base.protocol import SERVICE
from ..errors import ContextError
from ..service.service import Service
from ..telemetry.record import CallRecord
from .intake import Context, Intake
from .mapping import CODECS, JOURNAL_FAILED
from .status import CODES, refuse
from .wire import malformed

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


class Servicer(grpc.GenericRpcHandler):
    """Takes every method that is not open, so that an undeclared one also checks the token."""

    def __init__(self, service: Service, intake: Intake) -> None:
        self._service, self._intake = service, intake
        self._unknown = self._handler("unknown")
        self._handlers = {f"/{SERVICE}/{method}": self._handler(method) for method in CODECS}

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        if details.method.startswith(_OPEN_SERVICES):
            return None
        return self._handlers.get(details.method, self._unknown)

    def _handler(self, method: str) -> "grpc.RpcMethodHandler[Any, Any]":
        async def handle(_: object, context: Context) -> bytes:
            return await self._handle(method, context)

        # To a client it is unary. As a stream, it can be refused before its bytes are read.
        return grpc.stream_unary_rpc_method_handler(handle)

    async def _handle(self, method: str, context: Context) -> bytes:
        call, refusal = await self._intake.begin(CallRecord(method), context), None
        try:
            with self._intake.reporting(call, context):
                if codec := CODECS.get(method):
                    reply = await self._service.answer(call, codec, partial(_receive, context))
                    journal = call.record.journal
                    return reply + JOURNAL_FAILED if journal and journal.outcome != "ok" else reply
                call.record.code = "UNIMPLEMENTED"
        except ContextError as error:
            # A traceback's frames hold the request, and would keep it until the next collection.
            refusal = error.with_traceback(None)
        if refusal:
            return await refuse(context, refusal)
        return await context.abort(grpc.StatusCode.UNIMPLEMENTED, "no such method")


async def _receive(context: Context) -> bytes:
    payload = await context.read()
    if not isinstance(payload, bytes):
        # Usually the call has been cancelled, and gRPC is about to cancel this task.
        await asyncio.sleep(_CANCELLATION_SECONDS)
        raise malformed("must have a message")
    return payload
