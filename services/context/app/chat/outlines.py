"""Sums up each item of a body in numbers and flags, which a later turn finds in the cache."""

from collections.abc import Callable, Hashable, Iterable
from typing import Literal

from msgspec import Struct

from ..apis.parts import (
    Call,
    Citation,
    Guard,
    Loaded,
    Mark,
    Media,
    Reading,
    Reasoning,
    Result,
    Source,
    Summary,
)
from ..billing import Cost
from ..budget.entries import Entry, ResultEntry, Tool
from ..markup.defusing import TAG_START, has_memory_tag
from ..tokens.cache import ENTRY_BYTES
from .splices import Splice

_IDS_IN_AN_ENTRY = 4  # of the cache, which counts its size in entries
_SPLICE_BYTES = 200  # besides its offsets
_USUAL_PARTS = {Call, Result}

End = Literal["own text", "in a result", "after results"]


class Outline(Struct, gc=False):
    """It holds no text: ids and tools' names are digests.

    Neither it nor what it holds is ever in a cycle, so they go without the garbage collector.
    """

    entry: Entry
    """Without what depends on where the item stands: its reasoning, and the tools that it loads."""
    cost: Cost
    end: End | None
    """Where text can be added to it."""
    parts: int
    text_bytes: int
    calls_by_code: tuple[int, ...] = ()
    hosted_calls: tuple[int, ...] = ()
    local_calls: tuple[int, ...] = ()
    hides_earlier: bool = False
    expires: bool = False
    affects_others: bool = False
    """Whether what the model makes of other items may depend on it."""
    has_reasoning: bool = False
    has_claudes_reasoning: bool = False
    has_guard: bool = False
    has_source: bool = False
    has_citation: bool = False
    has_memory_tag: bool = False
    images: int = 0
    marks: int = 0
    cleared: "Cleared | None" = None
    """Once a cut has reached it, or come close."""

    @property
    def weight(self) -> int:
        entry = self.entry
        ids = len(entry.calls) + len(entry.answers) + len(entry.results) + len(entry.loads)
        return 1 + ids // _IDS_IN_AN_ENTRY + (self.cleared.weight if self.cleared else 0)


class Cleared(Struct, gc=False):
    """An item with all of its results cleared."""

    savings: tuple[int, ...]
    splices: tuple[Splice, ...] | None
    """None if its edits can't be kept as offsets, and so are made anew on each turn."""
    outline: Outline

    @property
    def weight(self) -> int:
        size = sum([_SPLICE_BYTES + splice.offsets.nbytes for splice in self.splices or ()])
        return self.outline.weight + size // ENTRY_BYTES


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
    reading, whole = draft.reading, draft.whole
    entry = Entry(reading.role, cost.tokens, cost.tokens - cost.clippable)
    entry.is_reminder = reading.role == "user" and not reading.is_request
    entry.is_setting = draft.is_setting
    outline = Outline(entry, cost, _end(reading), draft.parts, draft.text_bytes)
    if TAG_START in draft.text:
        outline.has_memory_tag = has_memory_tag("".join(map(str, reading.untrusted)))
    if reading.expires:
        outline.expires = outline.affects_others = True
    if reading.calls:
        _note_calls(outline, reading.calls, tool)
    if whole.results:
        _note_results(outline, draft, tool)
    if not _USUAL_PARTS.issuperset(whole.by_type):
        _note_other_parts(outline, draft)
    return outline


def _note_calls(outline: Outline, calls: list[Call], tool: Callable[[str], Tool]) -> None:
    entry, local, unusual = outline.entry, [], []
    tools: dict[Hashable, Tool | None] = {}
    for number, call in enumerate(calls, 2):
        digest = hash(call.id or -number)  # where calls have no ids, their results name the tool
        tools[digest] = tool(call.tool)
        if call.id and call.hosted is False:
            local.append(digest)
        if call.hosted or call.by_code is not None:
            unusual.append(call)
    entry.calls, outline.local_calls = tools, tuple(local)
    if unusual:
        entry.parents = _digests([call.by_code for call in unusual])
        outline.calls_by_code = _digests([call.id for call in unusual if call.by_code is not None])
        outline.hosted_calls = _digests([call.id for call in unusual if call.hosted])
        outline.affects_others = True


def _note_results(outline: Outline, draft: Draft, tool: Callable[[str], Tool]) -> None:
    entry, results = outline.entry, []
    for at, result in enumerate(draft.reading.results):
        named = tool(result.tool) if result.tool else None
        results.append(ResultEntry(outline.cost.results[at], hash(result.call), named))
    entry.results = tuple(results)
    entry.answers = _digests([result.call for result in draft.whole.results])
    outline.affects_others |= entry.role == "assistant"  # the provider may have run the tool


def _note_other_parts(outline: Outline, draft: Draft) -> None:
    found = draft.reading.by_type
    outline.entry.loads = _digests([loaded.tool for loaded in found.get(Loaded, ())])
    outline.entry.pinned = Summary in found
    outline.hides_earlier = draft.reading.hides_earlier
    outline.affects_others |= outline.hides_earlier
    outline.has_reasoning = Reasoning in found
    outline.has_claudes_reasoning = any(one.is_claudes for one in found.get(Reasoning, ()))
    outline.has_guard = any(type(part) is Guard for part in draft.reading.parts)
    outline.has_source = Source in found
    outline.has_citation = Citation in found
    outline.images = sum([media.kind == "image" for media in found.get(Media, ())])
    outline.marks = len(draft.whole.by_type.get(Mark, ()))


def _end(reading: Reading) -> End | None:
    if reading.end is None:
        return None
    if reading.ending:
        return "in a result"
    return "after results" if reading.role == "tool" and reading.results else "own text"


def _digests(names: Iterable[str | None]) -> tuple[int, ...]:
    return tuple(map(hash, filter(None, names)))
