"""Remembers token counts, so that a conversation's next turn counts only what is new.

It holds digests and numbers, never text. A digest is Python's own 64-bit keyed hash, whose key is
random for each process. That hashes a string's bytes in memory, which two strings of different
lengths can share, so the length goes in too.
"""

from dataclasses import replace
from threading import Lock
from typing import Any

from .models import Model

_ENTRIES = 100_000  # in each of two generations; about 100 MB in all
ENTRY_BYTES = 500  # roughly
# More shards make lookups slower. A prime keeps a shard's keys from sharing their low bits, by
# which a dict indexes them.
_SHARDS = 11
_SHORTEST = 64  # characters: counting a shorter text is no slower than looking it up


class CountCache:
    """When the newer generation is full, the older goes. An entry that is used becomes new.

    To grow one large dict, or to free it, would stall a call for milliseconds. So a generation is
    several small ones, its shards, and one that is leaving is freed a shard at a time.
    """

    def __init__(self) -> None:
        self._newer, self._older, self._leaving = _generation(), _generation(), _generation()
        self._weights: dict[int, int] = {}  # of the newer generation's entries that weigh over one
        self._older_weights: dict[int, int] = {}
        self._room = 0  # in entries, until another shard must be freed
        self._freeing = Lock()

    def get(self, digest: int) -> Any:
        shard = digest % _SHARDS
        value = self._newer[shard].get(digest)
        if value is None and (value := self._older[shard].get(digest)) is not None:
            self.put(digest, value, self._older_weights.get(digest, 1))
        return value

    def get_all(self, digests: list[int]) -> list[Any]:
        return [self._newer[one % _SHARDS].get(one) or self.get(one) for one in digests]

    def take(self, digest: int) -> Any:
        """Removes it, so that no other thread sees it while the caller changes it."""
        older = self._older[digest % _SHARDS].pop(digest, None)
        if (value := self._newer[digest % _SHARDS].pop(digest, None)) is None:
            return older
        self._room += self._weights.pop(digest, 1)
        return value

    def put(self, digest: int, value: object, weight: int = 1) -> None:
        """`weight` is how many ordinary entries would take as much memory."""
        self._newer[digest % _SHARDS][digest] = value
        self._room -= weight
        if weight > 1:
            self._weights[digest] = weight
        if self._room <= 0:
            with self._freeing:
                while self._room <= 0:
                    self._free_a_shard()

    def _free_a_shard(self) -> None:
        if not self._leaving:
            self._newer, self._older, self._leaving = _generation(), self._newer, self._older
            self._weights, self._older_weights, self._room = {}, self._weights, 0
        self._leaving.pop()
        self._room += _ENTRIES // _SHARDS


def _generation() -> list[dict[int, Any]]:
    return [{} for _ in range(_SHARDS)]


class OrgCache:
    """One call's view of the cache. No org can see, even by timing, what another has sent."""

    def __init__(self, cache: CountCache, org_id: str = "") -> None:
        self._cache, self._org_id = cache, org_id.lower()
        self.hits = self.misses = 0
        self.put, self.take = cache.put, cache.take

    def scope(self, *settings: object) -> int:
        """A number that stands for this org, and for all else that a count depends on."""
        return hash((self._org_id, *settings))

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
