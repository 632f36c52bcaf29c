"""Keeps what a call has worked out, since its conversation's next call will need most of it again.

It is one LRU, bounded in bytes, whose entries go within an hour of their last use. An entry may
hold a caller's text, so its key has the tenant in full, and no collision of digests can cross
tenants. A digest is Python's own 64-bit hash, whose key a server makes random for each worker.
"""

import time
from collections.abc import Callable
from hashlib import sha256
from operator import attrgetter
from sys import getsizeof
from threading import Lock
from typing import Any, NamedTuple, TypeVar

from cachetools import TTLCache
from msgspec import Struct
from msgspec.structs import astuple

T = TypeVar("T")

_MOST_BYTES = 128 * 1024 * 1024
_LARGEST_SHARE = 1 / 20  # of that, for one entry
_UNUSED_SECONDS = 3600
_RENEWAL_SECONDS = 300  # renewing an entry on every use would take a third of a next turn
_BYTES_AROUND_AN_ENTRY = 750  # its key, and the library's records of it


class _Key(NamedTuple):
    tenant: bytes
    kind: type
    digest: int


class _Entry(NamedTuple):
    value: Any
    size: int
    renewed: float


class Cache:
    """Threads may share it. Its values must never be changed."""

    def __init__(self, most_bytes: int = _MOST_BYTES, clock: Callable[[], float] = time.monotonic):
        self._entries = TTLCache[_Key, _Entry](
            most_bytes, _UNUSED_SECONDS, clock, getsizeof=attrgetter("size")
        )
        self._clock, self._lock = clock, Lock()

    def get(self, key: _Key) -> Any:
        with self._lock:
            try:
                entry = self._entries[key]
            except KeyError:
                return None
            if (now := self._clock()) > entry.renewed + _RENEWAL_SECONDS:
                self._entries[key] = entry._replace(renewed=now)  # which starts its hour again
        return entry.value

    def put(self, key: _Key, value: object) -> None:
        entry = _Entry(value, _BYTES_AROUND_AN_ENTRY + _size_of(value), self._clock())
        if entry.size <= self._entries.maxsize * _LARGEST_SHARE:
            with self._lock:
                self._entries[key] = entry

    def expire(self) -> None:
        """Each new entry does this too, so only an idle process has to call it."""
        with self._lock:
            self._entries.expire()


class TenantCache:
    """One call's view of the cache, in which it finds only what its own tenant has put there."""

    def __init__(self, cache: Cache, tenant: tuple[str, ...] = ()) -> None:
        self._cache, self._tenant = cache, sha256(repr(tenant).encode()).digest()
        self.hits = self.misses = 0

    def find(self, kind: type[T], inputs: tuple[object, ...], work_out: Callable[[], T]) -> T:
        """`inputs` must have all that the result of `work_out` depends on."""
        key = _Key(self._tenant, kind, hash(inputs))
        value: T | None = self._cache.get(key)
        if value is None:
            self.misses += 1
            self._cache.put(key, value := work_out())
        else:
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
