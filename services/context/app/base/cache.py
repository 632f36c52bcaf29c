"""Keeps what a call has worked out, since its conversation's next call will need most of it again.

It is bounded in bytes. The entry that was used longest ago goes first, and any goes within an hour
of its last use.

An entry may hold a caller's text, so its key has the tenant in full, and no collision of digests
can cross tenants. A digest is Python's own 64-bit hash, whose key is random for each worker.
"""

import time
from collections import OrderedDict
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
_LIFE_SECONDS = 3590  # an idle worker looks every few seconds
_BYTES_AROUND_AN_ENTRY = 380  # its key, and its place in a table

_Key = tuple[bytes, type, int]


class _Entry(Struct, gc=False):
    value: Any
    size: int
    last_used: float


class Cache:
    """Threads may share it. Its values must never be changed."""

    def __init__(self, most_bytes: int = _MOST_BYTES, clock: Callable[[], float] = time.monotonic):
        self._most_bytes, self._clock, self._lock = most_bytes, clock, Lock()
        self._entries, self._bytes, self._now = OrderedDict[_Key, _Entry](), 0, clock()

    def get(self, key: _Key) -> Any:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            entry.last_used = self._now
            return entry.value

    def put(self, key: _Key, value: object) -> None:
        size = _size_of(value)
        with self._lock:
            if size <= self._most_bytes * _LARGEST_SHARE and key not in self._entries:
                self._entries[key] = _Entry(value, size, self._now)
                self._bytes += size
            while self._bytes > self._most_bytes:
                self._remove_oldest()

    def expire(self) -> None:
        """Each call starts with this, so only an idle process has to."""
        with self._lock:
            self._now = self._clock()
            while oldest := next(iter(self._entries.values()), None):
                if oldest.last_used + _LIFE_SECONDS > self._now:
                    break
                self._remove_oldest()

    def _remove_oldest(self) -> None:
        self._bytes -= self._entries.popitem(last=False)[1].size


class TenantCache:
    """One call's view of the cache, in which it finds only what its own tenant has put there."""

    def __init__(self, cache: Cache, tenant: tuple[str, ...] = ()) -> None:
        self._cache, self._tenant = cache, sha256(repr(tenant).encode()).digest()
        self.hits = self.misses = 0
        cache.expire()

    def find(self, kind: type[T], inputs: tuple[object, ...], work_out: Callable[[], T]) -> T:
        """`inputs` must have all that the result of `work_out` depends on."""
        key = self._tenant, kind, hash(inputs)
        value: T | None = self._cache.get(key)
        if value is None:
            self.misses += 1
            self._cache.put(key, value := work_out())
        else:
            self.hits += 1
        return value


def _size_of(value: object) -> int:
    """As an entry, with all that it holds."""
    size, pending = _BYTES_AROUND_AN_ENTRY, [value]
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
