"""Sums up each item of a body in numbers and flags, which a later turn finds in the cache."""

from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct

from ..apis.parts import Citation, Loaded, Mark, Media, Reading, Reasoning, Source, Summary
from ..billing import Cost
from ..budget.entries import Entry, ResultEntry, Tool
from ..markup.defusing import TAG_START, has_memory_tag
from ..tokens.cache import ENTRY_BYTES
from .splices import Splice

_IDS_IN_AN_ENTRY = 4  # of the cache, which counts its size in entries

End = Literal["own text", "in a result", "after results"]


class Outline(Struct, kw_only=True):
    """It holds no text: ids and tools' names are digests."""

    entry: Entry
    """Without what depends on where the item stands: its reasoning, and the tools that it loads."""
    cost: Cost
    end: End | None
    """Where text can be added to it."""
    calls_by_code: tuple[int, ...] = ()
    hosted_calls: tuple[int, ...] = ()
    local_calls: tuple[int, ...] = ()
    hides_earlier: bool
    expires: bool
    affects_others: bool
    """Whether what the model makes of other items may depend on it."""
    has_reasoning: bool
    has_source: bool
    has_citation: bool
    has_memory_tag: bool
    images: int
    marks: int
    parts: int
    text_bytes: int
    cleared: "Cleared | None" = None
    """Once a cut has reached it, or come close."""

    @property
    def weight(self) -> int:
        entry = self.entry
        ids = len(entry.calls) + len(entry.answers) + len(entry.results) + len(entry.loads)
        return 1 + ids // _IDS_IN_AN_ENTRY + (self.cleared.weight if self.cleared else 0)


class Cleared(Struct):
    """An item with all of its results cleared."""

    savings: tuple[int, ...]
    splice: "Splice | None"
    outline: Outline

    @property
    def weight(self) -> int:
        return self.outline.weight + (
            0 if self.splice is None else self.splice.nbytes // ENTRY_BYTES
        )


class Draft(Struct):
    """An item that has been read, and not yet counted."""

    reading: Reading
    whole: Reading
    """It also has the results that the model doesn't read, which still follow their calls."""
    is_setting: bool
    parts: int
    text: str
    """All of its `Text` parts, joined."""
    text_bytes: int


def outline_of(draft: Draft, cost: Cost, tool: Callable[[str], Tool]) -> Outline:
    reading, whole, found = draft.reading, draft.whole, draft.reading.by_type
    hides_earlier = reading.hides_earlier
    is_hosted_result = reading.role == "assistant" and bool(whole.results)
    outline = Outline(
        entry=_entry(draft, cost, tool),
        cost=cost,
        end=_end(reading),
        hides_earlier=hides_earlier,
        expires=reading.expires,
        affects_others=hides_earlier or reading.expires or is_hosted_result,
        has_reasoning=Reasoning in found,
        has_source=Source in found,
        has_citation=Citation in found,
        has_memory_tag=TAG_START in draft.text
        and has_memory_tag("".join(map(str, reading.untrusted))),
        images=sum(media.kind == "image" for media in found[Media]) if Media in found else 0,
        marks=len(whole.by_type.get(Mark, ())),
        parts=draft.parts,
        text_bytes=draft.text_bytes,
    )
    if calls := reading.calls:
        outline.local_calls = _digests([call.id for call in calls if call.hosted is False])
    if unusual := [call for call in calls if call.hosted or call.by_code is not None]:
        outline.calls_by_code = _digests([call.id for call in unusual if call.by_code is not None])
        outline.hosted_calls = _digests([call.id for call in unusual if call.hosted])
        outline.affects_others = True
    return outline


def _entry(draft: Draft, cost: Cost, tool: Callable[[str], Tool]) -> Entry:
    reading, whole = draft.reading, draft.whole
    entry = Entry(reading.role, cost.tokens, cost.tokens - cost.clippable)
    if whole.results:
        entry.answers = _digests([result.call for result in whole.results])
        entry.results = tuple(
            ResultEntry(tokens, hash(result.call), tool(result.tool) if result.tool else None)
            for result, tokens in zip(reading.results, cost.results, strict=True)
        )
    if calls := reading.calls:
        # Where calls have no ids, their results name the tool.
        entry.calls = {hash(call.id or -n): tool(call.tool) for n, call in enumerate(calls, 2)}
        entry.parents = _digests([call.by_code for call in calls])
    if loads := reading.by_type.get(Loaded):
        entry.loads = _digests([loaded.tool for loaded in loads])
    entry.pinned = Summary in reading.by_type
    entry.is_reminder = reading.role == "user" and not reading.is_request
    entry.is_setting = draft.is_setting
    return entry


def _end(reading: Reading) -> End | None:
    if reading.end is None:
        return None
    if reading.ending:
        return "in a result"
    return "after results" if reading.role == "tool" and reading.results else "own text"


def _digests(names: Iterable[str | None]) -> tuple[int, ...]:
    return tuple(map(hash, filter(None, names)))
