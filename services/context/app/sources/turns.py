"""Keeps the outcome of a turn's search, so that its later steps get the same memories.

A turn's first step always searches. The second finds that outcome by the user's request, and keeps
it under the model's first answer too, so that a later turn with the same words can't replace it.
"""

import asyncio
from dataclasses import replace
from hashlib import sha256
from sys import getsizeof

from cachetools import TTLCache

from .lookups import Lookup, LookupKeys

_MOST_BYTES = 64 * 1024 * 1024
_UNUSED_SECONDS, _SWEEP_SECONDS = 3540, 60
_BYTES_AROUND = 600  # an entry, and each of its memories


class TurnOutcomes:
    def __init__(self) -> None:
        self._kept: TTLCache[bytes, Lookup] = TTLCache(
            _MOST_BYTES, _UNUSED_SECONDS, getsizeof=_size_of
        )

    def find(self, keys: LookupKeys) -> Lookup | None:
        if not keys.turn.answers:
            return None
        by_request, by_answer = _keys_of(keys)
        found = self._kept.get(by_answer) if keys.turn.answers > 1 else None
        found = found or self._kept.get(by_request)
        return found and replace(found, seconds=0, is_reused=True)

    def keep(self, keys: LookupKeys, lookup: Lookup) -> None:
        """This also starts its hour again."""
        by_request, by_answer = _keys_of(keys)
        self._kept[by_answer if keys.turn.answers else by_request] = lookup

    async def sweep(self) -> None:
        """So that an idle server holds no memories either."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self._kept.expire()


def _keys_of(keys: LookupKeys) -> tuple[bytes, bytes]:
    whose, turn = (keys.org_id, keys.user_id, keys.query), keys.turn
    starts = (repr((whose, turn.words, one)) for one in (turn.before, turn.first_answer))
    by_request, by_answer = (sha256(start.encode()).digest() for start in starts)
    return by_request, by_answer


def _size_of(lookup: Lookup) -> int:
    memories = lookup.result.memories
    texts = (text for one in memories for text in (one.memory_id, one.content, one.category))
    return _BYTES_AROUND * (1 + len(memories)) + sum(map(getsizeof, texts))
