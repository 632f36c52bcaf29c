"""Prices and clears an item's results, for `fitting.py`."""

from collections.abc import Collection

from msgspec import Struct

from ..apis.body import encode
from ..apis.shortening import clear
from ..billing import Billing
from ..cache import TenantCache
from .conversation import Conversation, Item


class Savings(Struct, frozen=True):
    """What clearing each of an item's results would save. A small one stays, and saves nothing."""

    each: tuple[int, ...]


class Clearer:
    """Every later call clears the same results again, so its work is cached.

    An item's text goes into the cache only once it is really cleared, and not when it is priced.
    """

    def __init__(self, conversation: Conversation, billing: Billing, cache: TenantCache) -> None:
        self._conversation, self._billing, self._cache = conversation, billing, cache
        self._done: dict[tuple[object, ...], tuple[bytes, Savings]] = {}

    def savings(self, item: Item) -> tuple[int, ...]:
        every = tuple(range(len(item.outline.results)))
        key = self._key(item, every)
        return self._cache.find(Savings, key, lambda: self._work_out(item, every)[1]).each

    def clear(self, item: Item, positions: Collection[int]) -> None:
        chosen = tuple(sorted(positions))
        key = self._key(item, chosen)
        data = self._cache.find(bytes, key, lambda: self._work_out(item, chosen)[0])
        self._conversation.replace(item, data)

    def _key(self, item: Item, positions: tuple[int, ...]) -> tuple[object, ...]:
        api = self._conversation.api
        return api.name, self._billing.rules, item.data, item.results_for_code, positions

    def _work_out(self, item: Item, positions: tuple[int, ...]) -> tuple[bytes, Savings]:
        if (key := self._key(item, positions)) not in self._done:
            results = self._conversation.read(item, value := item.value()).results
            sizes, count = item.outline.results, self._billing.text
            write = self._conversation.api.clear
            saved = tuple(clear(results[at], sizes[at].tokens, count, write) for at in positions)
            self._done[key] = encode(value), Savings(saved)
        return self._done[key]
