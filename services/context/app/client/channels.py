"""The calling side of the transport: channels, and failed calls as errors."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2

from ..base.protocol import SERVICE, STATUS_KEY, TOKEN_KEY, fits_in_a_header
from ..errors import ContextError, Reason

_File = str | PathLike[str]
_CLOSED_HERE = "Channel closed!"  # how gRPC describes a call whose own client has been closed


class ServiceError(ContextError):
    """A call failed with the gRPC status `code`.

    `reason` is empty when the failure was not the service's own refusal, as with a deadline. The
    exception is a call that an overloaded server shed unseen: it is CANCELLED, and OVERLOADED.
    """

    def __init__(
        self,
        code: grpc.StatusCode,
        reason: str,
        message: str,
        details: dict[str, str] | None = None,
    ) -> None:
        super().__init__(reason, message, details)
        self.args = (code, reason, message)
        self.code = code

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.code.name, self.reason, self.message)))


@dataclass(frozen=True, slots=True, kw_only=True)
class TLS:
    """PEM files for calling a server over TLS. Without `ca_file`, the usual roots are trusted.

    `cert_file` and `key_file` are for mutual TLS. `server_name` is the name on the server's
    certificate, where that is not the host being called.
    """

    ca_file: _File | None = None
    cert_file: _File | None = None
    key_file: _File | None = None
    server_name: str | None = None

    def __post_init__(self) -> None:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("a client certificate and its key go together")


@dataclass(frozen=True, slots=True)
class Target:
    """A server, and how to reach it."""

    addr: str
    token: str | None = field(default=None, repr=False)
    tls: TLS | None = None
    round_robin: bool = False

    def __post_init__(self) -> None:
        if self.token and not fits_in_a_header(self.token):  # gRPC's own error would quote it
            raise ValueError("a token must be printable ASCII, with no spaces")

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return ((TOKEN_KEY, self.token),) if self.token else ()

    def channel(self) -> grpc.Channel:
        if self.tls:
            return grpc.secure_channel(self.addr, _credentials(self.tls), self._options())
        return grpc.insecure_channel(self.addr, self._options())

    def async_channel(self) -> grpc.aio.Channel:
        if self.tls:
            return grpc.aio.secure_channel(self.addr, _credentials(self.tls), self._options())
        return grpc.aio.insecure_channel(self.addr, self._options())

    def _options(self) -> list[tuple[str, Any]]:
        options: dict[str, Any] = {
            "grpc.max_receive_message_length": -1,  # the server bounds its replies
            "grpc.enable_http_proxy": 0,  # an http_proxy meant for providers must not get prompts
            # By default, a restarted server may go unnoticed for two minutes.
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 1000,
        }
        if self.round_robin:
            options["grpc.service_config"] = json.dumps(
                {
                    "loadBalancingConfig": [{"round_robin": {}}],
                    "healthCheckConfig": {"serviceName": SERVICE},
                }
            )
        if self.tls and self.tls.server_name:
            options["grpc.ssl_target_name_override"] = self.tls.server_name
        return list(options.items())


@contextmanager
def service_errors() -> Iterator[None]:
    """Turn a failed call, synchronous or not, into a `ServiceError`."""
    try:
        yield
    except grpc.RpcError as error:
        if error.code() is grpc.StatusCode.CANCELLED and error.details() != _CLOSED_HERE:
            message = "overloaded: the server shed the call"
            raise ServiceError(error.code(), Reason.OVERLOADED, message) from None
        info = error_details_pb2.ErrorInfo()
        trailers: Any = error.trailing_metadata() or ()
        for key, value in trailers:
            if key == STATUS_KEY:
                for detail in status_pb2.Status.FromString(value).details:
                    detail.Unpack(info)
        raise ServiceError(
            error.code(), info.reason, error.details() or "", dict(info.metadata)
        ) from None


def _credentials(tls: TLS) -> grpc.ChannelCredentials:
    files = (tls.ca_file, tls.key_file, tls.cert_file)
    return grpc.ssl_channel_credentials(*(Path(f).read_bytes() if f else None for f in files))
