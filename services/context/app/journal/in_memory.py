"""The journal in one process's memory."""

import secrets
import time
from collections import OrderedDict
from collections.abc import Sequence
from threading import Lock
from typing import NamedTuple

from .exchanges import Answer, Question, Update

DEFAULT_HOURS = 24
_MOST_BYTES = 64 * 1024 * 1024
_BYTES_AROUND = 650  # an entry: its key, its owners' and the records of it


class _Stored(NamedTuple):
    value: bytes
    owners: Sequence[str]
    expires: float


class MemoryJournal:
    """When it is full, what was written longest ago goes. Threads may share it."""

    def __init__(self, hours: float = DEFAULT_HOURS, most_bytes: int = _MOST_BYTES) -> None:
        self._seconds, self._room, self._lock = 3600 * hours, most_bytes, Lock()
        # Under an owner's own key is the mark of its having been forgotten.
        self._stored = OrderedDict[str, _Stored]()

    def read(self, question: Question) -> Answer:
        self.expire()
        with self._lock:
            values = {key: one.value for key in question.keys if (one := self._stored.get(key))}
            return Answer(values, self._forgotten(question.owners))

    def write(self, update: Update) -> None:
        with self._lock:
            if update.forgotten == self._forgotten(update.owners):
                for key, value in update.values.items():
                    self._put(key, value, update.owners)
        self.expire()

    def forget(self, owners: Sequence[str]) -> None:
        with self._lock:
            for owner in owners:
                for key in [key for key, one in self._stored.items() if owner in one.owners]:
                    self._remove(key)
                self._put(owner, secrets.token_bytes(8), ())
        self.expire()

    def expire(self) -> None:
        now = time.time()
        with self._lock:
            while oldest := next(iter(self._stored), None):
                if self._room >= 0 and self._stored[oldest].expires > now:
                    break
                self._remove(oldest)

    def _forgotten(self, owners: Sequence[str]) -> bytes:
        return b"".join(self._stored[owner].value for owner in owners if owner in self._stored)

    def _put(self, key: str, value: bytes, owners: Sequence[str]) -> None:
        self._remove(key)
        self._stored[key] = _Stored(value, owners, time.time() + self._seconds)
        self._room -= len(value) + _BYTES_AROUND

    def _remove(self, key: str) -> None:
        if one := self._stored.pop(key, None):
            self._room += len(one.value) + _BYTES_AROUND
