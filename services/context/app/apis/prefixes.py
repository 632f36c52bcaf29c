"""Remembers where a long body's items lie, so that its next turn scans only the new ones.

The cache holds their lengths and one digest of them all, and no text. A body whose earlier items
have changed or moved fails that digest, and is scanned whole.
"""

from struct import Struct
from typing import NamedTuple

from ..tokens.cache import ENTRY_BYTES, OrgCache

UNSETTLED_ITEMS = 8
"""At a conversation's end. A client may send these differently next time, to move its marks."""

_MOST_ITEMS = 20_000
_SAMPLE_STEP, _SAMPLE_BYTES = 64 * 1024, 256


class Prefix(NamedTuple):
    """The first items of an array, which are known to be valid JSON."""

    start: int = 0
    size: int = 0
    """With the comma after each item."""
    layout: bytes = b""
    """The lengths of the pieces, as a `struct` format."""
    pieces: tuple[bytes, ...] = ()
    """Each item, and then its comma."""

    @property
    def items(self) -> list[bytes]:
        return list(self.pieces[::2])

    def cut_from(self, data: bytes) -> bytes:
        return data[: self.start] + data[self.start + self.size :] if self.size else data

    def extended(self, start: int, items: list[bytes], comma: bytes) -> "Prefix":
        """With the items that follow it. The array's first item is at `start`."""
        settled = items[:-UNSETTLED_ITEMS][: _MOST_ITEMS - len(self.pieces) // 2]
        pieces = [piece for item in settled for piece in (item, comma)]
        sizes = tuple(map(len, pieces))
        layout = self.layout + b"%ds" * len(sizes) % sizes
        return Prefix(start, self.size + sum(sizes), layout, (*self.pieces, *pieces))


def recall_prefix(data: bytes, cache: OrgCache) -> Prefix:
    """The one that an earlier turn had, if this body has it too. Otherwise an empty one."""
    if found := cache.take(_digest_of(data, cache)):
        start, layout, digest = found
        reader = Struct(layout)
        if start + reader.size < len(data):
            pieces = reader.unpack_from(data, start)
            if hash(pieces) == digest:
                return Prefix(start, reader.size, layout, pieces)
    return Prefix()


def remember_prefix(data: bytes, cache: OrgCache, prefix: Prefix) -> None:
    if prefix.pieces:
        entry = prefix.start, prefix.layout, hash(prefix.pieces)
        cache.put(_digest_of(data, cache), entry, 1 + len(prefix.layout) // ENTRY_BYTES)


def _digest_of(data: bytes, cache: OrgCache) -> int:
    """Conversations often begin alike, so each is known by a sample from near its middle."""
    at = len(data) // 2 // _SAMPLE_STEP * _SAMPLE_STEP
    return cache.scope("prefix", data[at : at + _SAMPLE_BYTES])
