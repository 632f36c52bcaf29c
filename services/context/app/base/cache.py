"""Keeps what a call has worked out, since its conversation's next call will need most of it again.

It has two generations. New entries go in the young one, and an old one that is used moves there.
When the young one is full, or half an hour has passed, the old one is dropped and it takes its
place. So the cache is bounded in bytes, and an entry goes within an hour of its last use.

An entry may hold a caller's text, so its key has the tenant in full, and no collision of digests
can cross tenants. A digest is Python's own 64-bit hash, whose key is random for each worker.
"""

import time
from collections.abc import Callable
from hashlib import sha256
from sys import getsizeof
from threading import Lock
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

T = TypeVar("T")

_MOST_BYTES = 128 * 1024 * 1024
_LARGEST_SHARE = 1 / 20  # of that, for one entry
_GENERATION_SECONDS = 1800
_BYTES_AROUND_AN_ENTRY = 250  # its key, and its place in a table

_Key = tuple[bytes, type, int]


class Cache:
    """Threads may share it. Its values must never be changed."""

    def __init__(self, most_bytes: int = _MOST_BYTES, clock: Callable[[], float] = time.monotonic):
        self._most_bytes, self._clock, self._lock = most_bytes, clock, Lock()
        self.young, self._old = dict[_Key, Any](), dict[_Key, Any]()
        self._young_bytes, self._born = 0, clock()

    def take_old(self, key: _Key) -> Any:
        return self._old.pop(key, None)

    def put(self, key: _Key, value: object) -> None:
        size = _BYTES_AROUND_AN_ENTRY + _size_of(value)
        if size <= self._most_bytes * _LARGEST_SHARE:
            with self._lock:
                if self._young_bytes + size > self._most_bytes // 2:
                    self._age(self._clock())
                self.young[key] = value
                self._young_bytes += size

    def expire(self) -> None:
        """Each call does this too, so only an idle process has to."""
        with self._lock:
            while self._clock() >= self._born + _GENERATION_SECONDS:
                self._age(self._born + _GENERATION_SECONDS)

    def _age(self, now: float) -> None:
        self._old, self.young, self._young_bytes, self._born = self.young, {}, 0, now


class TenantCache:
    """One call's view of the cache, in which it finds only what its own tenant has put there."""

    def __init__(self, cache: Cache, tenant: tuple[str, ...] = ()) -> None:
        self._cache, self._tenant = cache, sha256(repr(tenant).encode()).digest()
        self.hits = self.misses = 0
        cache.expire()

    def find(self, kind: type[T], inputs: tuple[object, ...], work_out: Callable[[], T]) -> T:
        """`inputs` must have all that the result of `work_out` depends on."""
        key = self._tenant, kind, hash(inputs)
        value: T | None = self._cache.young.get(key)
        if value is None:
            if (value := self._cache.take_old(key)) is None:
                self.misses += 1
                self._cache.put(key, value := work_out())
                return value
            self._cache.put(key, value)
        self.hits += 1
        return value


def _size_of(value: object) -> int:
    """With all that it holds."""
    size, pending = 0, [value]
    for one in pending:  # which grows
        size += getsizeof(one)
        if isinstance(one, Struct):
            pending += filter(None, astuple(one))
        elif isinstance(one, tuple):
            pending += one
        elif isinstance(one, dict):
            pending += [*one, *one.values()]
        elif isinstance(one, bytes):
            size += len(one) // 2  # which the JSON encoder may have allocated beyond its end
    return size
