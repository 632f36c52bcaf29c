"""What the server and the client must agree on, beyond the proto's messages."""

SERVICE = "ibex.context.v1.ContextAssemblyService"
TOKEN_KEY = "x-ibex-context-service-token"
STATUS_KEY = "grpc-status-details-bin"


def fits_in_a_header(token: str) -> bool:
    return bool(token) and token.isascii() and token.isprintable() and " " not in token
