"""Replaces results with placeholders. Every later turn does so again, so the edit is cached."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..apis.body import encode
from ..apis.parts import Result, Text, find
from ..tokens.cache import ENTRY_BYTES
from .conversation import Conversation, Item
from .outlines import Meter, Outline
from .placeholders import placeholder
from .splices import Splice, apply_splice, splice_of


class _Cleared(NamedTuple):
    """An item with all of its results cleared."""

    savings: tuple[int, ...]
    splice: Splice | None
    outline: Outline


class Clearing:
    def __init__(self, conversation: Conversation, meter: Meter) -> None:
        self._conversation, self._meter = conversation, meter
        self._found: dict[Item, _Cleared] = {}

    def savings(self, item: Item) -> Sequence[int]:
        return self._all_cleared(item).savings

    def clear(self, item: Item, positions: Collection[int]) -> None:
        """Those are among the results that save anything."""
        savings, splice, outline = self._all_cleared(item)
        if splice is not None and len(positions) + savings.count(0) == len(savings):
            item.data = apply_splice(item.data, item.outline.cost.results, splice)
        else:
            item.data, _ = self._edited(item, positions)
            outline = self._meter.read(item.data, unread=item.results_for_code)
        item.outline = outline

    def _all_cleared(self, item: Item) -> _Cleared:
        if found := self._found.get(item):
            return found
        meter = self._meter
        digest = meter.digest("cleared", item.data, item.results_for_code)
        if not (found := meter.cache.get(digest)):
            data, savings = self._edited(item, range(len(item.outline.entry.results)))
            splice = splice_of(item.data, item.outline.cost.results, data)
            found = _Cleared(savings, splice, meter.measure(data, unread=item.results_for_code))
            size = 0 if splice is None else splice.nbytes
            meter.cache.put(digest, found, found.outline.weight + 1 + size // ENTRY_BYTES)
        self._found[item] = found
        return found

    def _edited(self, item: Item, positions: Collection[int]) -> tuple[bytes, tuple[int, ...]]:
        value, sizes = item.value(), item.outline.entry.results
        results = self._conversation.read(item, value).results
        savings = [0] * len(results)
        for at in positions:
            savings[at] = self._clear_result(results[at], sizes[at].tokens)
        return encode(value), tuple(savings)

    def _clear_result(self, result: Result, tokens: int) -> int:
        """Returns what that saved. A result that is hardly larger than its placeholder stays."""
        billing, saving = self._meter.billing, 0
        for slot in result.slots:
            texts = [slot] if isinstance(slot, Text) else find(Text, result.content)
            size = billing.texts(texts) if isinstance(slot, Text) else tokens
            text = placeholder("\n".join(map(str, texts)), size)
            cost = billing.text(text) + billing.text(result.frame)
            if 2 * cost <= size:
                self._conversation.api.clear(slot, text)
                saving += size - cost
        return saving
