"""Decodes requests. gRPC would answer INTERNAL to bytes that don't decode; we say what's wrong."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from ..base.limits import Limits
from ..errors import ContextError, Reason, field_error

M = TypeVar("M", bound=Message)

# Two bytes on the wire can decode to over a hundred in memory, so 16 MiB of empty messages would
# take a gigabyte before any limit could be checked. Above this size, fields are counted first.
_COUNT_FIELDS_ABOVE_BYTES = 512 * 1024

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_FIELDS_PER_MESSAGE = 8  # itself, its five strings, and two that a newer client may add
_OTHER_FIELDS = 1000


def decode(kind: type[M], payload: bytes, limits: Limits) -> M:
    if len(payload) > _COUNT_FIELDS_ABOVE_BYTES:
        _check_field_count(kind, payload, limits)
    try:
        return kind.FromString(payload)
    except DecodeError:
        raise malformed(f"must be a valid {kind.__name__}, with all text in UTF-8") from None


def malformed(rule: str) -> ContextError:
    return field_error("request", rule, Reason.MALFORMED_REQUEST)


def _check_field_count(kind: type[Message], payload: bytes, limits: Limits) -> None:
    most = limits.max_messages * _FIELDS_PER_MESSAGE + limits.max_parts
    most += limits.max_memories + limits.max_tool_schemas + _OTHER_FIELDS
    messages = next((f.number for f in kind.DESCRIPTOR.fields if f.name.endswith("messages")), 0)
    with suppress(IndexError):  # cut short: the decoder will say so
        if next(islice(_field_tags(payload, messages), most, None), None) is not None:
            rule = "has more messages, parts, memories or schemas than the limits allow"
            raise field_error("request", rule, Reason.LIMIT_EXCEEDED)


def _field_tags(payload: bytes, messages: int) -> Iterator[int]:
    """The request's fields and those of its chat messages: the two levels that can repeat."""
    at = message_end = 0
    while at < len(payload):
        tag, at = _varint(payload, at)
        yield tag
        if tag & 7 == _VARINT:
            _, at = _varint(payload, at)
        elif tag & 7 == _LENGTH_DELIMITED:
            length, at = _varint(payload, at)
            if tag >> 3 == messages and at > message_end:
                message_end = at + length
            else:
                at += length
        elif tag & 7 in _FIXED_SIZES:
            at += _FIXED_SIZES[tag & 7]
        else:
            # Proto3 has no groups, and skipping one would hide the fields that follow it.
            raise malformed("has a group, or a field of no known wire type")


def _varint(payload: bytes, at: int) -> tuple[int, int]:
    if payload[at] < 0x80:
        return payload[at], at + 1
    value = 0
    for count in range(10):
        value |= (payload[at + count] & 0x7F) << 7 * count
        if payload[at + count] < 0x80:
            return value, at + count + 1
    raise malformed("has a number of more than ten bytes")
