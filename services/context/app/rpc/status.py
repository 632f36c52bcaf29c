"""Refusals as gRPC statuses: the one place where a reason gets its code."""

from typing import Any, NoReturn

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from ..errors import ContextError, Reason

_DOMAIN = "ibex.context.v1"

CODES: dict[str, grpc.StatusCode] = {
    Reason.MALFORMED_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    Reason.INVALID_FIELD: grpc.StatusCode.INVALID_ARGUMENT,
    Reason.LIMIT_EXCEEDED: grpc.StatusCode.INVALID_ARGUMENT,
    Reason.BUDGET_TOO_SMALL: grpc.StatusCode.INVALID_ARGUMENT,
    Reason.DIRECTIVE_MISSING: grpc.StatusCode.FAILED_PRECONDITION,
    Reason.DIRECTIVE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
    Reason.OVERLOADED: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Reason.BAD_TOKEN: grpc.StatusCode.UNAUTHENTICATED,
    Reason.PRINCIPAL_MISMATCH: grpc.StatusCode.PERMISSION_DENIED,
    Reason.INTERNAL: grpc.StatusCode.INTERNAL,
}


async def refuse(context: grpc.aio.ServicerContext[Any, Any], error: ContextError) -> NoReturn:
    status = status_pb2.Status(code=CODES[error.reason].value[0], message=error.message)
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=error.reason, domain=_DOMAIN, metadata=error.details)
    )
    wire = rpc_status.to_status(status)
    await context.abort(wire.code, wire.details, wire.trailing_metadata)
