"""Checks each item of a body, and sums it up, unless the cache has that already."""

from functools import cache, partial
from typing import Literal

from msgspec import Struct

from ..apis import SIGN_CHECKS
from ..apis.api import Api
from ..apis.body import decode_item, objects
from ..apis.claude import BILLING_HEADER
from ..apis.parts import (
    Breakpoint,
    Citation,
    Document,
    Guard,
    Loaded,
    Media,
    Reading,
    Reasoning,
    Summary,
)
from ..apis.shortening import join_texts, quoting
from ..base.cache import TenantCache
from ..base.text import digest
from ..billing import Billing, Cost
from ..markup.control_tokens import ControlTokens
from ..markup.defusing import has_memory_tag
from ..trimming.outlines import CallOutline, Outline, ResultOutline

End = Literal["own text", "in a result", "after results"] | None
Mark = Literal[
    "reasoning",
    "Claude's reasoning",
    "guard",
    "document",
    "citation",
    "memory tag",
    "control token",
    "large image",
    "unseen media",
    "estimate",
    "hides earlier",
    "expires",
    "affects others",  # what the model makes of other messages may depend on it
]


class Traits(Struct, frozen=True, kw_only=True):
    """What the stages know of an item without decoding it. It depends on no other item."""

    outline: Outline
    """For trimming."""
    marks: frozenset[Mark]
    end: End
    """Where text can be added to it."""
    said: bytes
    """A digest of what a client never changes: users' and the model's words, and calls' ids."""
    exact: bytes
    """A digest of all that the model reads but thinking. Either is empty if there is none."""
    parts: int
    text_bytes: int
    images: int
    breakpoints: int


class Outliner:
    """For one call. With no `billing` it counts nothing, and so needs no tokenizer."""

    def __init__(
        self,
        api: Api,
        control: ControlTokens,
        billing: Billing | None = None,
        cache: TenantCache | None = None,
    ) -> None:
        self.api, self._billing, self._control = api, billing, control
        self._cache, self._seen = cache, dict[tuple[object, ...], Traits]()
        self._scope = hash((api.name, control, billing and billing.rules))

    def traits(self, data: bytes, path: str, for_code: frozenset[str] = frozenset()) -> Traits:
        """`for_code` are the calls whose results code reads, and the model does not."""
        key = self._scope, data, for_code
        if (traits := self._seen.get(key)) is None:
            work_out = partial(self._work_out, data, path, for_code)
            traits = self._cache.find(Traits, key, work_out) if self._cache else work_out()
            self._seen[key] = traits
        return traits

    def _work_out(self, data: bytes, path: str, for_code: frozenset[str]) -> Traits:
        api = self.api
        value = decode_item(data, path, api.part_keys)
        SIGN_CHECKS[api.name].check_item(value, path)
        parts = sum(len(objects(value.get(key))) for key in api.part_keys)
        reading = whole = api.read(value, path)
        if join_texts(api, value, reading):  # as clipping would
            reading = api.read(value, path)
        reading = reading.without(for_code)
        cost = self._billing.item(reading) if self._billing else Cost([0] * len(reading.results))
        is_setting = reading.role == "system" and not api.is_plain_system(value)
        return Traits(
            outline=self._outline(reading, whole, cost, is_setting=is_setting),
            marks=self._marks(reading, whole, cost),
            end=_end(reading),
            said=_said(reading),
            exact=exact_digest(whole),
            parts=parts,
            text_bytes=len("".join(map(str, reading.texts)).encode()),
            images=sum(media.kind == "image" for media in reading.by_type.get(Media, ())),
            breakpoints=len(whole.by_type.get(Breakpoint, ())),
        )

    def _outline(
        self, reading: Reading, whole: Reading, cost: Cost, *, is_setting: bool
    ) -> Outline:
        """`whole` also has the results that only code reads."""
        words, (kind, source) = reading.short_words, reading.kind
        results = zip(cost.results, reading.results, strict=True)
        return Outline(
            role=reading.role,
            tokens=cost.tokens,
            unclippable=cost.tokens - cost.clippable,
            reasoning=cost.reasoning,
            calls=tuple(
                CallOutline(c.id, c.tool, c.hosted, c.by_code).of(c.tool, c.arguments)
                for c in reading.calls
            ),
            results=tuple(ResultOutline(n, r.call, r.tool, r.length) for n, r in results),
            answers=tuple(result.call for result in whole.results if result.call),
            loads=tuple(one.tool for one in reading.by_type.get(Loaded, ()) if one.tool),
            quote=self._billing.text(quoting(words)) + 1 if words and self._billing else 0,
            is_pinned=Summary in reading.by_type,
            kind=kind,
            source=source,
            is_setting=is_setting,
        )

    def _marks(self, reading: Reading, whole: Reading, cost: Cost) -> frozenset[Mark]:
        found, untrusted = reading.by_type, "".join(map(str, reading.untrusted))
        marks: dict[Mark, bool] = {
            "reasoning": Reasoning in found,
            "Claude's reasoning": any(one.is_claudes for one in found.get(Reasoning, ())),
            "guard": Guard in map(type, reading.parts),
            "document": Document in found,
            "citation": Citation in found,
            "memory tag": has_memory_tag(untrusted),
            "control token": self._control.escape(untrusted) != untrusted,
            "large image": cost.has_large_image,
            "unseen media": cost.has_unseen_media,
            "estimate": cost.is_estimate,
            "hides earlier": reading.hides_earlier,
            "expires": reading.expires,
            "affects others": _affects_others(whole),
        }
        return _shared(frozenset(mark for mark, applies in marks.items() if applies))


@cache
def _shared(marks: frozenset[Mark]) -> frozenset[Mark]:
    """Few sets occur, and each is larger than all the rest of an item's traits."""
    return marks


def _said(reading: Reading) -> bytes:
    words = reading.own_words if reading.role in ("user", "assistant") else ""
    calls = [call.id + call.tool for call in reading.calls]
    said = "\0".join([words.rpartition("</think>")[2].strip(), *calls]).encode()
    return digest(said) if said else b""


def exact_digest(reading: Reading) -> bytes:
    """The provider takes no notice of Claude Code's billing header, which may change."""
    texts = [str(text) for text in reading.texts]
    texts = [one.partition("\n")[2] if one.startswith(BILLING_HEADER) else one for one in texts]
    texts += [one.data for one in reading.by_type.get(Media, ())]
    texts += [call.id for call in reading.calls]
    return digest("\0".join([reading.role, *texts]).encode()) if texts else b""


def _end(reading: Reading) -> End:
    if reading.end is None:
        return None
    if reading.ending:
        return "in a result"
    return "after results" if reading.role == "tool" and reading.results else "own text"


def _affects_others(reading: Reading) -> bool:
    is_by_provider = reading.role == "assistant" and reading.results
    is_unusual = any(call.hosted or call.by_code is not None for call in reading.calls)
    return bool(is_by_provider or is_unusual or reading.expires or reading.hides_earlier)
