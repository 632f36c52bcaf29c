"""Replaces results with placeholders. Every later turn does so again, so the edit is cached."""

from collections.abc import Collection, Sequence

from ..apis.body import Json, encode
from ..apis.parts import Result, Text, find
from .conversation import Conversation, Item
from .measuring import BATCH_ITEMS, Meter, batches
from .outlines import Cleared
from .placeholders import placeholder
from .splices import apply_splice, splice_of


class Clearing:
    def __init__(self, conversation: Conversation, meter: Meter) -> None:
        self._conversation, self._meter = conversation, meter

    def savings(self, items: list[Item], at: int) -> Sequence[int]:
        """Results are cleared oldest first, so those after `items[at]` are worked out too."""
        if items[at].outline.cleared is None:
            self._work_out(_next_with_results(items, at))
        return self._all_cleared(items[at]).savings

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
        if item.outline.cleared is None:
            self._work_out([item])
        assert item.outline.cleared
        return item.outline.cleared

    def _work_out(self, items: list[Item]) -> None:
        """Sets and caches each outline's `cleared`. A step runs over all of them, for speed."""
        edits = [self._edited(item, range(len(item.outline.entry.results))) for item in items]
        splices = [
            splice_of(item.data, item.outline.cost.results, encode(value))
            for item, (value, _) in zip(items, edits, strict=True)
        ]
        for item, (value, savings), splice in zip(items, edits, splices, strict=True):
            outline, unread = item.outline, item.results_for_code
            outline.cleared = Cleared(savings, splice, self._meter.measure(value, unread=unread))
            self._meter.remember(item.data, unread, outline)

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


def _next_with_results(items: list[Item], at: int) -> list[Item]:
    """Those in one batch that are not yet worked out. Equal items share an outline."""
    ahead = items[at : at + BATCH_ITEMS]  # sizing all the rest each time would be quadratic
    _, stop = next(batches([item.data for item in ahead]))
    new = (item for item in ahead[:stop] if item.outline.entry.results and not item.outline.cleared)
    return list({id(item.outline): item for item in new}.values())
