"""Opens the gRPC and metrics ports, or says in one line why it can't."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import grpc
from prometheus_client import CollectorRegistry, start_http_server

from ..errors import CommandError
from ..settings import PREFIX, Settings
from ..settings.addresses import Address


def listen(server: grpc.aio.Server, settings: Settings) -> Address:
    """Returns the address, with the port that was chosen if the setting's is 0."""
    address, credentials = settings.grpc_addr, _credentials(settings)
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


def _credentials(settings: Settings) -> grpc.ServerCredentials | None:
    cert, key, client_ca = (
        settings.tls_cert_file,
        settings.tls_key_file,
        settings.tls_client_ca_file,
    )
    if not (cert and key):
        return None
    # Given a bad file, gRPC says only that it could not bind. The ssl module is asked first.
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        trial.load_cert_chain(cert, key, password="")
    except OSError:
        raise CommandError(
            f"{PREFIX}TLS_CERT_FILE and {PREFIX}TLS_KEY_FILE: "
            "must be a readable PEM certificate and its unencrypted key"
        ) from None
    try:
        if client_ca:
            trial.load_verify_locations(client_ca)
    except OSError:
        raise CommandError(
            f"{PREFIX}TLS_CLIENT_CA_FILE: must hold readable PEM certificates"
        ) from None
    return grpc.ssl_server_credentials(
        [(key.read_bytes(), cert.read_bytes())],
        client_ca.read_bytes() if client_ca else None,
        require_client_auth=bool(client_ca),
    )
