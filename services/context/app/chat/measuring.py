"""Checks and measures a body's items, or finds their outlines in the cache.

New items are read in batches, and each step runs over a whole batch before the next one starts.
Measured, that takes a fifth less time than taking each item through all the steps.
"""

from bisect import bisect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from itertools import accumulate, repeat
from typing import NamedTuple

from ..apis import SIGN_CHECKS
from ..apis.api import Api
from ..apis.body import Body, Json, compact, decode_again, objects
from ..apis.items import decode_item
from ..apis.parts import Reading
from ..apis.shortening import join_texts
from ..billing import Billing, Cost
from ..budget.entries import Tool
from ..errors import ContextError
from ..tokens.cache import OrgCache
from ..tokens.models import Model
from .options import KeptTools
from .outlines import Draft, Outline, outline_of

BATCH_ITEMS, _BATCH_BYTES = 64, 128 * 1024  # a decoded batch can take 35 times its bytes
_ALL_READ: frozenset[int] = frozenset()

LimitCheck = Callable[[str, str, int], None]
"""Given a path, the name of a limit and an amount, raises `ContextError` if that is too much."""


def no_limits(_path: str, _limit: str, _amount: int) -> None:
    """For callers in their own process."""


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

    def for_body(self, body: Body) -> "Outliner":
        """The same, for a body of our own making."""
        other = copy(self)
        other.body, other._check = body, no_limits
        return other

    def read_all(self, items: list[bytes], path: str) -> list[Outline]:
        """Of items as they were sent. The limits are for those, and not for what we write."""
        self._check(path, "max_messages", len(items))
        outlines: list[Outline] = []
        for start, stop in batches(items):
            outlines += self._read_or_refuse(items[start:stop], path, start)
        self._check_text()
        self._check_parts()
        return outlines

    def read(self, data: bytes, unread: frozenset[int] = _ALL_READ) -> Outline:
        """Of an item that needs no checks. `unread` are the calls whose results code reads."""
        return self.measure(decode_again(data), unread)

    def measure(self, item: Json, unread: frozenset[int] = _ALL_READ) -> Outline:
        """`read`, for an item that is decoded, and with no cache. It may edit the item."""
        draft = self._draft(item, "", self._count_parts(item), unread)
        return outline_of(draft, self._costs([draft.reading])[0], self._tool)

    def _read_or_refuse(self, batch: list[bytes], path: str, start: int) -> list[Outline]:
        """A batch that fails is read again item by item, so that the error names the first."""
        if len(batch) > 1:
            with suppress(ContextError):
                return self._read_batch(batch, path)
        return [self._read_batch([one], f"{path}[{n}]")[0] for n, one in enumerate(batch, start)]

    def _read_batch(self, batch: list[bytes], path: str) -> list[Outline]:
        outlines = self._find_or_read(batch, path)
        self._text_bytes += sum([outline.text_bytes for outline in outlines])
        self._parts += sum([outline.parts for outline in outlines])
        return outlines

    def _find_or_read(self, batch: list[bytes], path: str) -> list[Outline]:
        distinct = list(dict.fromkeys(batch))
        outlines = dict(zip(distinct, self._read_new(distinct, path), strict=True))
        return [outlines[data] for data in batch]

    def _read_new(self, batch: list[bytes], path: str) -> list[Outline]:
        """Limits are checked before reading, and before counting."""
        items = [decode_item(data, path, self.api.part_keys) for data in batch]
        parts = list(map(self._count_parts, items))
        self._check_parts(sum(parts))
        self._signs.check_items(items, path)
        drafts = list(map(self._draft, items, repeat(path), parts))
        self._check_text(sum([draft.text_bytes for draft in drafts]))
        costs = self._costs([draft.reading for draft in drafts])
        return list(map(outline_of, drafts, costs, repeat(self._tool)))

    def _count_parts(self, item: Json) -> int:
        count = 0
        for key in self.api.part_keys:
            count += len(objects(item[key])) if key in item else 0
        return count

    def _draft(
        self, item: Json, path: str, parts: int, unread: frozenset[int] = _ALL_READ
    ) -> Draft:
        reading = whole = self.api.read(item, path)
        if join_texts(self.api, item, reading):  # as clipping would
            reading = self.api.read(item, path)
        reading = reading.without(unread)
        text = "".join(map(str, reading.texts))
        is_setting = reading.role == "system" and not self.api.is_plain_system(item)
        return Draft(reading, whole, is_setting, parts, text, len(text.encode()))

    def _tool(self, name: str) -> Tool:
        return Tool(hash(name))

    def _costs(self, readings: list[Reading]) -> list[Cost]:
        return [Cost(results=(0,) * len(reading.results)) for reading in readings]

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
        self._tools: dict[str, Tool] = {}
        self._scope = cache.scope(api.name, model.tokenizer, model.exact, self.billing.family, kept)

    def digest(self, *values: object) -> int:
        return hash((self._scope, *values))

    def read(self, data: bytes, unread: frozenset[int] = _ALL_READ) -> Outline:
        found: Outline | None = self.cache.get(*self._digests([data], unread))
        if found is None:
            self.remember(data, unread, found := super().read(data, unread))
        return found

    def remember(self, data: bytes, unread: frozenset[int], outline: Outline) -> None:
        [digest] = self._digests([data], unread)
        self.cache.put(digest, outline, outline.weight)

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

    def _find_or_read(self, batch: list[bytes], path: str) -> list[Outline]:
        digests = self._digests(batch, _ALL_READ)
        known = self.cache.get_all(digests)
        if all(known):
            return known
        missing = {digests[at]: batch[at] for at, found in enumerate(known) if not found}
        new = dict(zip(missing, self._read_new(list(missing.values()), path), strict=True))
        for digest, outline in new.items():
            self.cache.put(digest, outline, outline.weight)
        return [found or new[digest] for found, digest in zip(known, digests, strict=True)]

    def _digests(self, items: list[bytes], unread: frozenset[int]) -> list[int]:
        return [hash((self._scope, data, unread)) for data in items]

    def _costs(self, readings: list[Reading]) -> list[Cost]:
        return self.billing.items(readings)

    def _tool(self, name: str) -> Tool:
        if name not in self._tools:
            self._tools[name] = Tool(hash(name), *self._kept.of(name))
        return self._tools[name]


def batches(items: list[bytes]) -> Iterator[tuple[int, int]]:
    """Where each starts and stops. An item that is too large for one is a batch by itself."""
    offsets, start = list(accumulate(map(len, items), initial=0)), 0
    while start < len(items):
        fitting = bisect(offsets, offsets[start] + _BATCH_BYTES) - 1 - start
        stop = start + min(max(1, fitting), BATCH_ITEMS)
        yield start, stop
        start = stop
