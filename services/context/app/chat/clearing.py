"""Replaces results with placeholders. Every later turn does so again, so the edit is cached."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from ..apis.body import Json, encode
from ..apis.parts import Result, Slot, Text, find
from ..apis.placeholders import placeholder
from ..apis.spans import spans_of
from .conversation import Conversation, Item
from .measuring import BATCH_ITEMS, Meter, batches
from .outlines import Cleared
from .splices import Splice, apply_splices, splice_of

_BYTES_FOR_A_SPLICE = 256  # of an item, or a body with countless short texts could fill the cache


class _Edit(Struct):
    """A slot that now has a placeholder."""

    slot: Slot
    result: int
    size: int
    saving: int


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
        if cleared.splices is None:
            self._conversation.replace(item, self._edited(item, positions)[0])
        elif len(positions) + cleared.savings.count(0) == len(cleared.savings):
            item.data, item.outline = apply_splices(item.data, cleared.splices), cleared.outline
        else:
            chosen = set(positions)
            splices = [splice for splice in cleared.splices if splice.result in chosen]
            self._conversation.replace_bytes(item, apply_splices(item.data, splices))

    def _all_cleared(self, item: Item) -> Cleared:
        if item.outline.cleared is None:
            self._work_out([item])
        assert item.outline.cleared
        return item.outline.cleared

    def _work_out(self, items: list[Item]) -> None:
        """Sets and caches each outline's `cleared`. A step runs over all of them, for speed."""
        edited = [self._edited(item, range(len(item.outline.entry.results))) for item in items]
        spliced = [_splices(item.data, *one) for item, one in zip(items, edited, strict=True)]
        for item, (value, edits), splices in zip(items, edited, spliced, strict=True):
            outline, unread = item.outline, item.results_for_code
            savings = [0] * len(outline.entry.results)
            for edit in edits:
                savings[edit.result] += edit.saving
            outline.cleared = Cleared(tuple(savings), splices, self._meter.measure(value, unread))
            self._meter.remember(item.data, unread, outline)

    def _edited(self, item: Item, positions: Collection[int]) -> tuple[Json, list[_Edit]]:
        value, sizes = item.value(), item.outline.entry.results
        results, edits = self._conversation.read(item, value).results, []
        for at in positions:
            edits += self._clear_result(results[at], at, sizes[at].tokens)
        return value, edits

    def _clear_result(self, result: Result, position: int, tokens: int) -> list[_Edit]:
        """A slot that is hardly larger than its placeholder stays."""
        billing, edits = self._meter.billing, []
        for slot in result.slots:
            texts = [slot] if isinstance(slot, Text) else find(Text, result.content)
            size = billing.texts(texts) if isinstance(slot, Text) else tokens
            text = placeholder("\n".join(map(str, texts)), size)
            cost = billing.text(text) + billing.text(result.frame)
            if 2 * cost <= size:
                self._conversation.api.clear(slot, text)
                edits.append(_Edit(slot, position, size, size - cost))
        return edits


def _splices(data: bytes, value: Json, edits: list[_Edit]) -> tuple[Splice, ...] | None:
    if len(edits) > 1 + len(data) // _BYTES_FOR_A_SPLICE:
        return None
    spans = spans_of([(edit.slot.holder, edit.slot.key) for edit in edits], value, data)
    if spans is None:
        return None
    splices = []
    for span, edit in sorted(zip(spans, edits, strict=True), key=lambda pair: pair[0].start):
        new = encode(edit.slot.value)
        if not (splice := splice_of(data, span, new, result=edit.result, size=edit.size)):
            return None
        splices.append(splice)
    return tuple(splices)


def _next_with_results(items: list[Item], at: int) -> list[Item]:
    """Those in one batch that are not yet worked out. Equal items share an outline."""
    ahead = items[at : at + BATCH_ITEMS]  # sizing all the rest each time would be quadratic
    _, stop = next(batches([item.data for item in ahead]))
    new = (item for item in ahead[:stop] if item.outline.entry.results and not item.outline.cleared)
    return list({id(item.outline): item for item in new}.values())
