"""What the server and the client must agree on, beyond the proto's messages."""

SERVICE = "ibex.context.v1.ContextAssemblyService"
TOKEN_KEY = "x-ibex-context-service-token"
CREDENTIAL_KEY = "x-ibex-context-credential"
"""The LiteLLM callback sends a digest of the end client's key here."""
VIA_KEY = "x-ibex-context-via"
"""And here, as JSON, what else it knows of the call."""
STATUS_KEY = "grpc-status-details-bin"


def fits_in_a_header(token: str) -> bool:
    return bool(token) and token.isascii() and token.isprintable() and " " not in token
