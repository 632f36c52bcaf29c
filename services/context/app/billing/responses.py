"""Finds the usage in a provider's response: one object, or a stream in any of three framings."""

import base64
import struct
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from ..apis.body import Json, inner, objects

_PRELUDE = struct.Struct("!II4x")  # of AWS's frames: their length, their headers', and a checksum


def usage_in(response: bytes) -> Json | None:
    """A stream's later counts replace its earlier ones. One that was cut off has what came."""
    found: Json = {}
    for event in _events(response):
        for holder in (event, event.get("message"), event.get("response")):
            for usage in objects([inner(holder, "usage"), inner(holder, "usageMetadata")]):
                found |= {key: value for key, value in usage.items() if value}
    return found or None


def _events(response: bytes) -> Iterator[Json]:
    if response.lstrip().startswith((b"{", b"[")):
        texts = [response]
    elif response.startswith(b"\0"):
        texts = list(_payloads(response))
    else:
        texts = [line[5:] for line in response.splitlines() if line.startswith(b"data:")]
    for text in (text for text in texts if b'"usage' in text):
        with suppress(ValueError, RecursionError):
            value = msgspec.json.decode(text)
            yield from objects(value if isinstance(value, list) else [value])


def _payloads(frames: bytes) -> Iterator[bytes]:
    """On Bedrock's own path to a model, each event is wrapped once more."""
    at = 0
    while at + _PRELUDE.size < len(frames):
        length, headers = _PRELUDE.unpack_from(frames, at)
        payload = frames[at + _PRELUDE.size + headers : at + length - 4]
        with suppress(KeyError, TypeError, ValueError, RecursionError):
            payload = base64.b64decode(msgspec.json.decode(payload)["bytes"])
        yield payload
        at += max(length, _PRELUDE.size)
