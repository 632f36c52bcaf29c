"""Prices and clears an item's results, for `fitting.py`."""

from collections.abc import Collection, Iterable
from typing import Any

from msgspec import Struct

from ..apis.body import encode
from ..apis.shortening import clear
from ..base.cache import TenantCache
from ..billing import Billing
from .conversation import Conversation, Item


class _Priced(Struct, frozen=True):
    savings: tuple[int, ...]
    """What clearing each of an item's results would save. A small one stays, and saves nothing."""


class Clearer:
    """Every later call clears the same results again, so its work is cached.

    An item's text goes into the cache only once it is really cleared, and not when it is priced.
    """

    def __init__(self, conversation: Conversation, billing: Billing, cache: TenantCache) -> None:
        self._conversation, self._billing, self._cache = conversation, billing, cache
        self._scope = hash((conversation.api.name, billing.rules))
        self._done: dict[tuple[object, ...], tuple[bytes, _Priced]] = {}

    def savings(self, items: Iterable[Item]) -> list[tuple[int, ...]]:
        return [self._savings(item) if item.outline.results else () for item in items]

    def _savings(self, item: Item) -> tuple[int, ...]:
        key = self._scope, item.data, item.results_for_code, *range(len(item.outline.results))
        return self._cache.find(_Priced, key, lambda: self._work_out(item, key)[1]).savings

    def cleared(self, item: Item, positions: Collection[int]) -> bytes:
        key = self._scope, item.data, item.results_for_code, *sorted(positions)
        return self._cache.find(bytes, key, lambda: self._work_out(item, key)[0])

    def _work_out(self, item: Item, key: tuple[Any, ...]) -> tuple[bytes, _Priced]:
        if key not in self._done:
            results = self._conversation.read(item, value := item.value()).results
            sizes, count = item.outline.results, self._billing.text
            write = self._conversation.api.clear
            saved = tuple(clear(results[at], sizes[at].tokens, count, write) for at in key[3:])
            self._done[key] = encode(value), _Priced(saved)
        return self._done[key]
