"""Decodes requests. gRPC would answer INTERNAL to bytes that don't decode; we say what's wrong."""

from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from ..errors import ContextError, Reason, field_error

M = TypeVar("M", bound=Message)


def decode(kind: type[M], payload: bytes) -> M:
    try:
        return kind.FromString(payload)
    except DecodeError:
        raise malformed(f"must be a valid {kind.__name__}, with all text in UTF-8") from None


def malformed(rule: str) -> ContextError:
    return field_error("request", rule, Reason.MALFORMED_REQUEST)
