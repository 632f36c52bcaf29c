"""Replaces results with placeholders. Every later turn does so again, so the edit is cached."""

from collections.abc import Collection, Sequence

from ..apis.body import Json, encode
from ..apis.parts import Result, Text, find
from .conversation import Conversation, Item
from .measuring import Meter
from .outlines import Cleared
from .placeholders import placeholder
from .splices import apply_splice, splice_of


class Clearing:
    def __init__(self, conversation: Conversation, meter: Meter) -> None:
        self._conversation, self._meter = conversation, meter

    def savings(self, item: Item) -> Sequence[int]:
        return self._all_cleared(item).savings

    def clear(self, item: Item, positions: Collection[int]) -> None:
        """Those are among the results that save anything."""
        cleared = self._all_cleared(item)
        is_whole = len(positions) + cleared.savings.count(0) == len(cleared.savings)
        if is_whole and cleared.splice is not None:
            item.data = apply_splice(item.data, item.outline.cost.results, cleared.splice)
            item.outline = cleared.outline
        else:
            self._conversation.replace(item, self._edited(item, positions)[0])

    def _all_cleared(self, item: Item) -> Cleared:
        outline, unread = item.outline, item.results_for_code
        if outline.cleared is None:
            value, savings = self._edited(item, range(len(outline.entry.results)))
            splice = splice_of(item.data, outline.cost.results, encode(value))
            outline.cleared = Cleared(savings, splice, self._meter.measure(value, unread=unread))
            self._meter.remember(item.data, unread, outline)
        return outline.cleared

    def _edited(self, item: Item, positions: Collection[int]) -> tuple[Json, tuple[int, ...]]:
        value, sizes = item.value(), item.outline.entry.results
        results = self._conversation.read(item, value).results
        savings = [0] * len(results)
        for at in positions:
            savings[at] = self._clear_result(results[at], sizes[at].tokens)
        return value, tuple(savings)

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
