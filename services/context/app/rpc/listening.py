"""Opens the gRPC port, or says in one line why it can't."""

import socket
from dataclasses import replace

import grpc

from ..addresses import Address
from ..errors import CommandError
from ..settings import PREFIX, Settings


def listen(server: grpc.aio.Server, settings: Settings) -> Address:
    """Returns the address, with the port that was chosen if the setting's is 0."""
    address = settings.grpc_addr
    try:
        _try_binding(address)
        port = server.add_insecure_port(str(address))
    except (OSError, RuntimeError) as error:
        raise cannot_listen(address, "GRPC_ADDR", error) from None
    return replace(address, port=port)


def cannot_listen(address: Address, setting: str, error: Exception) -> CommandError:
    cause = getattr(error, "strerror", None) or "the address is not available"
    return CommandError(f"cannot listen on {address} ({PREFIX}{setting}): {cause}")


def _try_binding(address: Address) -> None:
    # gRPC does not say why it could not bind; a plain socket does.
    family, _, _, _, where = socket.getaddrinfo(address.host, address.port)[0]
    with socket.socket(family) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(where)
