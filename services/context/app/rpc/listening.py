"""Opens the gRPC and metrics ports, or says in one line why it can't."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import grpc
from prometheus_client import CollectorRegistry, start_http_server

from ..base.limits import PREFIX
from ..errors import CommandError
from ..settings import Settings
from ..settings.addresses import Address
from .tls import server_credentials


def listen(server: grpc.aio.Server, settings: Settings) -> Address:
    """Returns the address, with the port that was chosen if the setting's is 0."""
    address, credentials = settings.grpc_addr, server_credentials(settings)
    with _binding(address, "GRPC_ADDR"):
        # gRPC does not say why it could not bind; a plain socket does.
        family, _, _, _, where = socket.getaddrinfo(address.host, address.port)[0]
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(where)
        if credentials:
            return replace(address, port=server.add_secure_port(str(address), credentials))
        return replace(address, port=server.add_insecure_port(str(address)))


def export_metrics(registry: CollectorRegistry, address: Address) -> Address:
    with _binding(address, "METRICS_ADDR"):
        server, _ = start_http_server(address.port, address.host, registry)
    return replace(address, port=server.server_port)


@contextmanager
def _binding(address: Address, setting: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "the address is not available"
        raise CommandError(f"cannot listen on {address} ({PREFIX}{setting}): {cause}") from None
