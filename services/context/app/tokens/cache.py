"""Remembers token counts, so that a conversation's next turn counts only what is new.

It holds digests and numbers, never text. A digest is Python's own 64-bit keyed hash, whose key is
random for each process. That hashes a string's bytes in memory, which two strings of different
lengths can share, so the length goes in too.
"""

from collections.abc import Hashable
from dataclasses import replace
from itertools import cycle
from threading import Lock
from typing import Any

from .models import Model

_ENTRIES = 200_000  # 100 to 150 MB
_SPARE_ENTRIES = 1000  # a full cache frees at least this many at a time
ENTRY_BYTES = 500  # roughly
# More shards make lookups slower. A prime keeps a shard's keys from sharing their low bits, by
# which a dict indexes them.
_SHARDS = 23
_SHORTEST = 64  # characters: counting a shorter text is no slower than looking it up


class CountCache:
    """It forgets nothing until it is full.

    To grow one large dict, or to free it, would stall a call for milliseconds, so the entries are
    in shards. Each has two generations, and an entry that is used becomes new. To make room, the
    shards age in turn: the older generation goes, and the newer takes its place. So what has not
    been used lately goes first. If too little is that old, a whole shard goes.
    """

    def __init__(self) -> None:
        self._newer, self._older = _Generation.for_each_shard(), _Generation.for_each_shard()
        self._next_to_age = cycle(range(_SHARDS))
        self._room = _ENTRIES // 2  # so that all shards have aged once by the time it is full
        self._making_room = Lock()

    def get(self, digest: int) -> Any:
        newer, older = self._newer[digest % _SHARDS], self._older[digest % _SHARDS]
        value = newer.get(digest)
        if value is None and (value := older.pop(digest, None)) is not None:
            newer[digest] = value
            newer.reweigh(digest, older.reweigh(digest, 1))
        return value

    def get_all(self, digests: list[int]) -> list[Any]:
        return [self._newer[one % _SHARDS].get(one) or self.get(one) for one in digests]

    def take(self, digest: int) -> Any:
        """Removes it, so that no other thread sees it while the caller changes it."""
        for generation in (self._newer[digest % _SHARDS], self._older[digest % _SHARDS]):
            if (value := generation.pop(digest, None)) is not None:
                self._room += generation.reweigh(digest, 1)
                return value
        return None

    def put(self, digest: int, value: object, weight: int = 1) -> None:
        """`weight` is how many ordinary entries would take as much memory."""
        newer = self._newer[digest % _SHARDS]
        newer[digest] = value
        if weight > 1 or digest in newer.weights:
            newer.reweigh(digest, weight)
        self._room -= weight
        if self._room < 0:
            with self._making_room:
                self._make_room()

    def _make_room(self) -> None:
        """`_room` is only an estimate, so this weighs the shards."""
        if not any(self._older):  # then all can age at once, and nothing is lost
            self._newer, self._older = _Generation.for_each_shard(), self._newer
        while (room := _ENTRIES - self._weight()) < _SPARE_ENTRIES:
            shard = next(self._next_to_age)
            self._newer[shard], self._older[shard] = _Generation(), self._newer[shard]
        self._room = room

    def _weight(self) -> int:
        return sum([len(one) + one.extra_weight for one in self._newer + self._older])


class _Generation(dict[int, Any]):
    """Of one shard: its entries by their digests, and the weights of those that weigh over one."""

    __slots__ = ("extra_weight", "weights")

    def __init__(self) -> None:
        self.weights: dict[int, int] = {}
        self.extra_weight = 0

    @classmethod
    def for_each_shard(cls) -> list["_Generation"]:
        return [cls() for _ in range(_SHARDS)]

    def reweigh(self, digest: int, weight: int) -> int:
        """Returns what the entry weighed before."""
        before = self.weights.pop(digest, 1)
        if weight > 1:
            self.weights[digest] = weight
        self.extra_weight += weight - before
        return before


class OrgCache:
    """One call's view of the cache. No tenant finds what another has put there."""

    def __init__(self, cache: CountCache, tenant: Hashable = "") -> None:
        self._cache, self._tenant = cache, tenant
        self.hits = self.misses = 0
        self.put, self.take = cache.put, cache.take

    def scope(self, *settings: object) -> int:
        """A number that stands for this tenant, and for all else that a count depends on."""
        return hash((self._tenant, *settings))

    def get(self, digest: int) -> Any:
        """None means that the caller should count, and `put` the result."""
        value = self._cache.get(digest)
        if value is None:
            self.misses += 1
        else:
            self.hits += 1
        return value

    def get_all(self, digests: list[int]) -> list[Any]:
        values = self._cache.get_all(digests)
        misses = sum([value is None for value in values])
        self.hits, self.misses = self.hits + len(values) - misses, self.misses + misses
        return values

    def for_model(self, model: Model) -> Model:
        """The same model, with a tokenizer that looks here first."""
        return replace(model, tokenizer=_CachedTokenizer(model, self))


class _CachedTokenizer:
    def __init__(self, model: Model, counts: OrgCache) -> None:
        tokenizer = model.tokenizer
        self.name, self.adds_up = tokenizer.name, tokenizer.adds_up
        self.control_tokens = tokenizer.control_tokens
        self._count, self._counts, self._scope = tokenizer.count, counts, counts.scope(tokenizer)

    def count(self, text: str) -> int:
        if len(text) < _SHORTEST:
            return self._count(text)
        digest = hash((self._scope, text, len(text)))
        tokens: int | None = self._counts.get(digest)
        if tokens is None:
            tokens = self._count(text)
            self._counts.put(digest, tokens)
        return tokens
