"""What the journal holds. Later releases must read this format, so add fields but change none."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

_FORMAT = b"\x01"


class Memory(NamedTuple):
    id: str
    content: str
    category: str
    score: float


class Block(Struct, frozen=True):
    """The memories that follow one user request."""

    turn: int
    nonce: str
    memories: Sequence[Memory]


class PastCall(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It has no text. A conversation's calls are numbered by how many answers they have."""

    answers: int
    time: float
    digests: dict[str, bytes] = {}
    """Of each part of the request that a prompt cache depends on."""
    tokens_before: int = 0
    tokens_used: int = 0
    lifetime: int = 0
    """Of what it put in the cache, in seconds, if that is known."""
    cold: Sequence[int] = ()
    """The numbers of the calls that found the cache lost, and so could clear results for free."""
    is_edited: bool = False
    """Whether this call or an earlier one differed from the client's."""
    last_change: int = 0
    """The number of the newest call that changed the history."""
    has_rival: bool = False
    """Whether the same request also went out with another body, which may have got the answer."""


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    setup: bytes
    """A digest of the model's name and the client's system prompt."""
    turn: int
    last: PastCall
    before: PastCall | None = None
    """The call one answer earlier, for a retry of the last to follow."""
    was_edited: bool = False
    """Whether any call before the last was."""
    blocks: Sequence[Block] = ()
    chosen: Sequence[Memory] | None = None
    """The turn's full set, some of which may be in earlier blocks. None if they have no owner."""
    fixed: bytes = b""
    """A digest of the route's own list, if they are from that."""
    is_observed: bool = False
    """Whether its blocks are only those that would have been sent."""


def encoded(entry: Entry) -> bytes:
    return _FORMAT + zlib.compress(msgspec.msgpack.encode(entry))


def decoded(value: bytes | None) -> Entry | None:
    """None for one that is damaged, or in a later format."""
    if not (value and value.startswith(_FORMAT)):
        return None
    try:
        return msgspec.msgpack.decode(zlib.decompress(value[1:]), type=Entry)
    except (zlib.error, ValueError):
        return None
