"""Sums up each item of a body in numbers and flags, which a later turn finds in the cache."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from ..apis import SIGN_CHECKS
from ..apis.api import Api
from ..apis.body import Body, compact, decode, decode_again, objects, wrong_type
from ..apis.parts import (
    Citation,
    Loaded,
    Mark,
    Media,
    Reading,
    Reasoning,
    Source,
    Summary,
    Text,
)
from ..apis.shortening import join_texts
from ..billing import Billing, Cost
from ..budget.entries import Entry, ResultEntry, Tool
from ..markup.defusing import has_memory_tag
from ..tokens.cache import ENTRY_BYTES, OrgCache
from ..tokens.models import Model
from .options import KeptTools
from .splices import Splice

_IDS_IN_AN_ENTRY = 4  # of the cache, which counts its size in entries
_ALL_READ: frozenset[int] = frozenset()

End = Literal["own text", "in a result", "after results"]
LimitCheck = Callable[[str, str, int], None]
"""Given a path, the name of a limit and an amount, raises `ContextError` if that is too much."""


def no_limits(_path: str, _limit: str, _amount: int) -> None:
    """For callers in their own process."""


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
    """Once a cut has needed it."""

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


class ToolsOutline(NamedTuple):
    tokens: int
    deferred: Mapping[int, int]
    """What each deferred tool costs once it is loaded."""
    marks: int
    is_empty: bool


class Outliner:
    """Counts nothing, so it needs no tokenizer."""

    def __init__(self, api: Api, body: Body, check: LimitCheck = no_limits) -> None:
        self.api, self.body, self._check = api, body, check
        self._signs = SIGN_CHECKS[api.name]
        self._text_bytes = self._parts = 0

    def read_all(self, items: list[bytes], path: str) -> list[Outline]:
        """Of items as they were sent. The limits are for those, and not for what we write."""
        self._check(path, "max_messages", len(items))
        outlines = []
        for index, known in enumerate(self._known(items)):
            outline = known or self.read(items[index], f"{path}[{index}]")
            outlines.append(outline)
            self._text_bytes += outline.text_bytes
            self._parts += outline.parts
        self._check_text()
        self._check_parts()
        return outlines

    def read(self, data: bytes, path: str = "", unread: frozenset[int] = _ALL_READ) -> Outline:
        """With a `path`, the item is checked too. `unread` are calls whose results code reads."""
        item = decode(data, path, part_keys=self.api.part_keys) if path else decode_again(data)
        return self.measure(item, path, unread)

    def measure(self, item: object, path: str = "", unread: frozenset[int] = _ALL_READ) -> Outline:
        """`read`, for an item that is decoded, and with no cache. It may edit the item."""
        if not isinstance(item, dict):
            raise wrong_type(path, item, dict)
        parts = sum([len(objects(item[key])) for key in self.api.part_keys if key in item])
        if path:
            self._check_parts(parts)
            self._signs.check_item(item, path)
        reading = whole = self.api.read(item, path)
        if join_texts(self.api, item, reading):  # as clipping would
            reading = self.api.read(item, path)
        reading = reading.without(unread)
        text_bytes = len("".join(map(str, reading.every(Text))).encode())
        if path:
            self._check_text(text_bytes)
        cost = self._cost(reading)
        entry = _entry(reading, whole, cost, self._tool)
        entry.is_setting = entry.role == "system" and not self.api.is_plain_system(item)
        return _outline(reading, whole, entry, cost, parts, text_bytes)

    def _known(self, items: list[bytes]) -> list[Outline | None]:
        """The outlines that are at hand. The rest are None, and are left to `read`."""
        return [None] * len(items)

    def _tool(self, name: str) -> Tool:
        return Tool(hash(name))

    def _cost(self, reading: Reading) -> Cost:
        return Cost(results=(0,) * len(reading.results))

    def _check_text(self, more: int = 0) -> None:
        self._check("request text", "max_text_bytes", self._text_bytes + more)

    def _check_parts(self, more: int = 0) -> None:
        self._check("body parts and tool calls", "max_parts", self._parts + more)


class Meter(Outliner):
    """Also counts, for one model, and remembers what it has counted."""

    def __init__(
        self,
        api: Api,
        body: Body,
        model: Model,
        kept: KeptTools,
        cache: OrgCache,
        check: LimitCheck,
    ) -> None:
        super().__init__(api, body, check)
        self.billing, self.cache, self._kept = Billing(model, api.vendor), cache, kept
        self._scope = cache.scope(api.name, model.tokenizer, model.exact, self.billing.family, kept)

    def digest(self, *values: object) -> int:
        return hash((self._scope, *values))

    def read(self, data: bytes, path: str = "", unread: frozenset[int] = _ALL_READ) -> Outline:
        found: Outline | None = self.cache.get(self.digest(data, unread))
        if found is None:
            self.remember(data, unread, found := super().read(data, path, unread))
        return found

    def remember(self, data: bytes, unread: frozenset[int], outline: Outline) -> None:
        self.cache.put(self.digest(data, unread), outline, outline.weight)

    def tools(self) -> ToolsOutline:
        sent = [self.body.raw(key) for key in self.api.tool_keys]
        self._text_bytes += sum(len(data) for data in sent if data != b"null")
        self._check_text()
        digest = self.digest(*sent)
        found: ToolsOutline | None = self.cache.get(digest)
        if found is None:
            tools = self.api.tools(self.body)
            self._check("body.tools", "max_tool_schemas", len(tools.tools))
            deferred = {
                hash(compact(tool.name)): self.billing.tool(tool) for tool in tools.deferred
            }
            found = ToolsOutline(self.billing.tools(tools), deferred, tools.marks, not tools.tools)
            self.cache.put(digest, found)
        return found

    def _known(self, items: list[bytes]) -> list[Outline | None]:
        return self.cache.peek([self.digest(data, _ALL_READ) for data in items])

    def _cost(self, reading: Reading) -> Cost:
        return self.billing.item(reading)

    def _tool(self, name: str) -> Tool:
        return Tool(hash(name), *self._kept.of(name))


def _entry(reading: Reading, whole: Reading, cost: Cost, tool: Callable[[str], Tool]) -> Entry:
    """`whole` also has the results that the model doesn't read, which still follow their calls."""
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
    entry.loads = _digests([loaded.tool for loaded in reading.every(Loaded)])
    entry.pinned = bool(reading.every(Summary))
    entry.is_reminder = reading.role == "user" and not reading.is_request
    return entry


def _outline(
    reading: Reading, whole: Reading, entry: Entry, cost: Cost, parts: int, text_bytes: int
) -> Outline:
    hides_earlier = reading.hides_earlier
    is_hosted_result = reading.role == "assistant" and bool(whole.results)
    outline = Outline(
        entry=entry,
        cost=cost,
        end=_end(reading),
        hides_earlier=hides_earlier,
        expires=reading.expires,
        affects_others=hides_earlier or reading.expires or is_hosted_result,
        has_reasoning=bool(reading.every(Reasoning)),
        has_source=bool(reading.every(Source)),
        has_citation=bool(reading.every(Citation)),
        has_memory_tag=has_memory_tag("".join(map(str, reading.untrusted))),
        images=[media.kind for media in reading.every(Media)].count("image"),
        marks=len(whole.every(Mark)),
        parts=parts,
        text_bytes=text_bytes,
    )
    if calls := reading.calls:
        outline.calls_by_code = _digests([call.id for call in calls if call.by_code is not None])
        outline.hosted_calls = _digests([call.id for call in calls if call.hosted])
        outline.local_calls = _digests([call.id for call in calls if call.hosted is False])
        outline.affects_others |= any(call.hosted or call.by_code is not None for call in calls)
    return outline


def _end(reading: Reading) -> End | None:
    if reading.end is None:
        return None
    if reading.ending:
        return "in a result"
    return "after results" if reading.role == "tool" and reading.results else "own text"


def _digests(names: Iterable[str | None]) -> tuple[int, ...]:
    return tuple(map(hash, filter(None, names)))
