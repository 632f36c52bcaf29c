"""Sums up each item of a body in numbers and flags, which a later turn finds in the cache."""

from collections.abc import Callable
from dataclasses import dataclass

from ..apis.api import Api
from ..apis.body import Body, decode, objects, wrong_type
from ..apis.parts import Mark, Reading, Reasoning, Summary, Text, find
from ..apis.shortening import join_texts
from ..billing import Billing, Cost
from ..budget.entries import Entry
from ..markup.defusing import has_memory_tag
from ..tokens.cache import OrgCache
from ..tokens.models import Model

_MOST_CACHED_IDS = 16  # keeps every entry of the cache small

LimitCheck = Callable[[str, str, int], None]
"""Given a path, the name of a limit and an amount, raises `ContextError` if that is too much."""


def no_limits(_path: str, _limit: str, _amount: int) -> None:
    """For callers in their own process."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Outline:
    """It holds no text: a call's id and its tool's name are digests."""

    entry: Entry
    """Without its reasoning, which is billed or not by where the item stands."""
    cost: Cost
    takes_text: bool
    has_reasoning: bool
    has_memory_tag: bool
    marks: int
    parts: int
    text_bytes: int


class Outliner:
    """Counts nothing, so it needs no tokenizer."""

    def __init__(self, api: Api, check: LimitCheck = no_limits) -> None:
        self.api, self._check = api, check
        self._text_bytes = self._parts = 0

    def read_all(self, items: list[bytes], path: str) -> list[Outline]:
        """Of items as they were sent. The limits are for those, and not for what we write."""
        self._check(path, "max_messages", len(items))
        outlines = []
        for index, data in enumerate(items):
            outlines.append(found := self.read(data, f"{path}[{index}]", sent=True))
            self._text_bytes += found.text_bytes
            self._parts += found.parts
        self._check_size(0, 0)
        return outlines

    def read(self, data: bytes, path: str = "body", *, sent: bool = False) -> Outline:
        item = decode(data, path)
        if not isinstance(item, dict):
            raise wrong_type(path, item, dict)
        parts = sum(len(objects(item.get(key))) for key in self.api.part_keys)
        if sent:
            self._check_size(0, parts)
        reading = self.api.read(item, path)
        if join_texts(self.api, item, reading):  # as clipping would
            reading = self.api.read(item, path)
        texts = list(map(str, find(Text, reading.parts)))
        text_bytes = sum(len(text.encode()) for text in texts)
        if sent:
            self._check_size(text_bytes, 0)
        cost = self._cost(reading)
        return Outline(
            entry=_entry(reading, cost),
            cost=cost,
            takes_text=reading.end is not None,
            has_reasoning=bool(find(Reasoning, reading.parts)),
            has_memory_tag=reading.role in ("user", "tool") and any(map(has_memory_tag, texts)),
            marks=len(find(Mark, reading.parts)),
            parts=parts,
            text_bytes=text_bytes,
        )

    def _cost(self, reading: Reading) -> Cost:
        return Cost()

    def _check_size(self, more_text: int, more_parts: int) -> None:
        self._check("request text", "max_text_bytes", self._text_bytes + more_text)
        self._check("body parts and tool calls", "max_parts", self._parts + more_parts)


class Meter(Outliner):
    """Also counts, for one model, and remembers what it has counted."""

    def __init__(self, api: Api, model: Model, cache: OrgCache, check: LimitCheck) -> None:
        super().__init__(api, check)
        self.billing, self._cache = Billing(model, api.vendor), cache
        self._scope = cache.scope(api.name, model.tokenizer, model.exact, self.billing.family)

    def read(self, data: bytes, path: str = "body", *, sent: bool = False) -> Outline:
        digest = hash((self._scope, data))
        found: Outline | None = self._cache.get(digest)
        if found is None:
            found = super().read(data, path, sent=sent)
            if len(found.entry.calls) + len(found.entry.answers) <= _MOST_CACHED_IDS:
                self._cache.put(digest, found)
        return found

    def tools(self, body: Body) -> tuple[int, int]:
        """Their tokens, and their cache marks."""
        sent = [body.raw(key) for key in self.api.tool_keys]
        self._text_bytes += sum(len(data) for data in sent if data != b"null")
        self._check_size(0, 0)
        digest = hash((self._scope, *sent))
        found: tuple[int, int] | None = self._cache.get(digest)
        if found is None:
            tools = self.api.tools(body)
            self._check("body.tools", "max_tool_schemas", len(tools.tools))
            self._cache.put(digest, found := (self.billing.tools(tools), tools.marks))
        return found

    def _cost(self, reading: Reading) -> Cost:
        return self.billing.item(reading)


def _entry(reading: Reading, cost: Cost) -> Entry:
    return Entry(
        reading.role,
        cost.tokens,
        cost.tokens - cost.clippable,
        cost.tokens - cost.clearable,
        results=len(reading.results) if reading.role != "assistant" else 0,
        calls={hash(call.id): hash(call.tool) for call in reading.calls if call.id},
        answers=tuple(hash(result.call) for result in reading.results if result.call),
        pinned=bool(find(Summary, reading.parts)),
    )
