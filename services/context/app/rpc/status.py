"""Refusals as gRPC statuses: the one place where a reason gets its code."""

import asyncio
from functools import lru_cache
from typing import Any, NoReturn

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from ..errors import ContextError, FinalError, Reason

_DOMAIN = "ibex.context.v1"
_DO_NOT_RETRY = (("grpc-retry-pushback-ms", "-1"),)

CODES: dict[str, grpc.StatusCode] = {
    Reason.MALFORMED_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    Reason.INVALID_FIELD: grpc.StatusCode.INVALID_ARGUMENT,
    Reason.LIMIT_EXCEEDED: grpc.StatusCode.INVALID_ARGUMENT,
    Reason.BUDGET_TOO_SMALL: grpc.StatusCode.INVALID_ARGUMENT,
    Reason.DIRECTIVE_MISSING: grpc.StatusCode.FAILED_PRECONDITION,
    Reason.DIRECTIVE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
    Reason.JOURNAL_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
    Reason.OVERLOADED: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Reason.BAD_TOKEN: grpc.StatusCode.UNAUTHENTICATED,
    Reason.PRINCIPAL_MISMATCH: grpc.StatusCode.PERMISSION_DENIED,
    Reason.INTERNAL: grpc.StatusCode.INTERNAL,
}


async def refuse(context: grpc.aio.ServicerContext[Any, Any], error: ContextError) -> NoReturn:
    status = _status(error.reason, error.message, tuple(error.details.items()))
    trailers = (*status.trailing_metadata, *_DO_NOT_RETRY * isinstance(error, FinalError))
    try:
        await context.abort(status.code, status.details, trailers)
    except grpc.aio.InternalError:  # the call has just expired, which is not worth a warning
        raise asyncio.CancelledError from None


@lru_cache(maxsize=32)  # an overloaded server sends the same refusal many times a second
def _status(reason: str, message: str, details: tuple[tuple[str, str], ...]) -> grpc.Status:
    status = status_pb2.Status(code=CODES[reason].value[0], message=message)
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=reason, domain=_DOMAIN, metadata=dict(details))
    )
    return rpc_status.to_status(status)
