"""Calls that only count a request's tokens. Some wrap that request in another object.

Claude checks thinking there as it does in the real call, so both need the same directive.
"""

import base64
import re
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from ..apis.body import Body, encode, inner, string_at
from .paths import readings

_PATHS = re.compile(
    r"""(
        (?P<anthropic_messages> /messages/count_tokens | /count-tokens:rawPredict )
        | (?P<openai_responses> /responses/input_tokens )
        | (?P<vertex> /publishers/[^/]+ )? /models/(?P<gemini> [^/]+ ):countTokens
        | /model/(?P<bedrock_converse> .+ )/count-tokens
    )$""",
    re.IGNORECASE | re.VERBOSE,
)
_WRAPPERS = ("generateContentRequest", "generate_content_request")


class Counted(NamedTuple):
    """The request that a call asks to have counted."""

    api: str
    model: str
    body: bytes
    wrap: Callable[[bytes], bytes] = bytes
    """Gives the call's own body, for a new `body`."""


def counts_tokens(path: str) -> bool:
    return bool(_PATHS.search(readings(path)[0]))


def request_to_count(path: str, body: bytes) -> Counted:
    """Raises `ContextError` or ValueError for a body that holds none."""
    found = _PATHS.search(readings(path)[0])
    assert found
    if model := found["bedrock_converse"]:
        return _on_bedrock(model, body)
    if model := found["gemini"]:
        return Counted("gemini", model, body) if found["vertex"] else _on_ai_studio(model, body)
    return Counted(
        "openai_responses" if found["openai_responses"] else "anthropic_messages", "", body
    )


def _on_bedrock(model: str, body: bytes) -> Counted:
    given = Body(body).get("input")
    if converse := inner(given, "converse"):
        return Counted(
            "bedrock_converse",
            model,
            encode(converse),
            lambda new: encode({"input": {"converse": msgspec.Raw(new)}}),
        )
    own = base64.b64decode(string_at(inner(given, "invokeModel"), "body"))
    if "anthropic_version" not in Body(own):
        raise ValueError("it is another vendor's")
    return Counted(
        "anthropic_messages",
        model,
        own,
        lambda new: encode({"input": {"invokeModel": {"body": new}}}),  # as base64
    )


def _on_ai_studio(model: str, body: bytes) -> Counted:
    """Bare contents can have no system instruction, so they become a whole request."""
    sent = Body(body)
    whole = next((sent.get(key) for key in _WRAPPERS if key in sent), None)
    return Counted(
        "gemini",
        model,
        encode(whole or {"model": f"models/{model}", "contents": sent.get("contents")}),
        lambda new: encode({_WRAPPERS[0]: msgspec.Raw(new)}),
    )
