"""A refusal in the error format of the provider whose path was called.

Clients match the words for a prompt that is too long, and start compacting.
"""

import re
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import unquote

from ..apis import APIS
from ..apis.body import Json
from .outcomes import Refused
from .paths import chat_path


class _Names(NamedTuple):
    """Of one kind of error."""

    anthropic: str
    google: str
    amazon: str


_INVALID = _Names("invalid_request_error", "INVALID_ARGUMENT", "ValidationException")
_NAMES = {
    HTTPStatus.FORBIDDEN: _Names("permission_error", "PERMISSION_DENIED", "AccessDeniedException"),
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: _INVALID._replace(anthropic="request_too_large"),
    HTTPStatus.INTERNAL_SERVER_ERROR: _Names("api_error", "INTERNAL", "InternalServerException"),
    HTTPStatus.SERVICE_UNAVAILABLE: _Names(
        "api_error", "UNAVAILABLE", "ServiceUnavailableException"
    ),
}


_TOO_LONG = {
    "anthropic": "prompt is too long: {} tokens > {} maximum",
    "google": "The input token count ({}) exceeds the maximum number of tokens allowed ({}).",
    "openai": "This model's maximum context length is {1} tokens. However, your messages have {0}.",
}


def in_words_of(vendor: str, refusal: Refused) -> str:
    if not refusal.too_long:
        return refusal.message
    return _TOO_LONG.get(vendor, "Input is too long for requested model.").format(*refusal.too_long)


def error_reply(path: str, anthropic_version: str, refusal: Refused) -> tuple[dict[str, str], Json]:
    """The response's headers and body."""
    names, headers = _NAMES.get(refusal.status, _INVALID), {"content-type": "application/json"}
    vendor = APIS[chat.api].vendor if (chat := chat_path(path)) else ""
    path = unquote(path.partition("?")[0])
    if "/model/" in path:
        message = in_words_of("amazon", refusal)
        return headers | {"x-amzn-errortype": names.amazon}, {"message": message}
    if vendor == "anthropic" or (not vendor and anthropic_version):
        error = {"type": names.anthropic, "message": in_words_of("anthropic", refusal)}
        return headers, {"type": "error", "error": error}
    if vendor == "google" or (not vendor and re.search("/v1beta|/publishers/|:[A-Za-z]+$", path)):
        message = in_words_of("google", refusal)
        return headers, {
            "error": {"code": refusal.status, "message": message, "status": names.google}
        }
    kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
    code = "context_length_exceeded" if refusal.too_long else None
    return headers, {
        "error": {
            "message": in_words_of("openai", refusal),
            "type": kind,
            "param": None,
            "code": code,
        }
    }
