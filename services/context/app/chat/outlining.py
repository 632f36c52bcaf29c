"""Checks each item of a body, and sums it up as an outline, unless the cache has that already."""

from functools import partial
from typing import Literal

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
        self._cache, self._seen = cache, dict[tuple[object, ...], Outline]()
        self._scope = hash((api.name, control, billing and billing.rules))

    def outline(self, data: bytes, path: str, for_code: frozenset[str] = frozenset()) -> Outline:
        """`for_code` are the calls whose results code reads, and the model does not."""
        key = self._scope, data, for_code
        if (outline := self._seen.get(key)) is None:
            work_out = partial(self._work_out, data, path, for_code)
            outline = self._cache.find(Outline, key, work_out) if self._cache else work_out()
            self._seen[key] = outline
        return outline

    def _work_out(self, data: bytes, path: str, for_code: frozenset[str]) -> Outline:
        api = self.api
        value = decode_item(data, path, api.part_keys)
        SIGN_CHECKS[api.name].check_item(value, path)
        parts = sum(len(objects(value.get(key))) for key in api.part_keys)
        reading = whole = api.read(value, path)
        if join_texts(api, value, reading):  # as clipping would
            reading = api.read(value, path)
        reading = reading.without(for_code)
        role, found, text = reading.role, reading.by_type, "".join(map(str, reading.texts))
        untrusted = "".join(map(str, reading.untrusted))
        cost = self._billing.item(reading) if self._billing else Cost([0] * len(reading.results))
        calls, results = reading.calls, zip(cost.results, reading.results, strict=True)
        words, (kind, source) = reading.short_words, reading.kind
        return Outline(
            role=role,
            tokens=cost.tokens,
            unclippable=cost.tokens - cost.clippable,
            reasoning=cost.reasoning,
            calls=tuple(
                CallOutline(c.id, c.tool, c.hosted, c.by_code).of(c.tool, c.arguments)
                for c in calls
            ),
            results=tuple(ResultOutline(n, r.call, r.tool, r.length) for n, r in results),
            answers=tuple(result.call for result in whole.results if result.call),
            loads=tuple(loaded.tool for loaded in found.get(Loaded, ()) if loaded.tool),
            quote=self._billing.text(quoting(words)) + 1 if words and self._billing else 0,
            is_pinned=Summary in found,
            kind=kind,
            source=source,
            is_setting=role == "system" and not api.is_plain_system(value),
            end=_end(reading),
            said=_said(reading),
            exact=exact_digest(whole),
            parts=parts,
            text_bytes=len(text.encode()),
            images=sum(media.kind == "image" for media in found.get(Media, ())),
            breakpoints=len(whole.by_type.get(Breakpoint, ())),
            hides_earlier=reading.hides_earlier,
            expires=reading.expires,
            affects_others=_affects_others(whole),
            has_reasoning=Reasoning in found,
            has_claudes_reasoning=any(one.is_claudes for one in found.get(Reasoning, ())),
            has_guard=Guard in map(type, reading.parts),
            has_document=Document in found,
            has_citation=Citation in found,
            has_memory_tag=has_memory_tag(untrusted),
            has_control_token=self._control.escape(untrusted) != untrusted,
            has_large_image=cost.has_large_image,
            is_estimate=cost.is_estimate,
            has_unseen_media=cost.has_unseen_media,
        )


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


def _end(reading: Reading) -> Literal["own text", "in a result", "after results"] | None:
    if reading.end is None:
        return None
    if reading.ending:
        return "in a result"
    return "after results" if reading.role == "tool" and reading.results else "own text"


def _affects_others(reading: Reading) -> bool:
    is_by_provider = reading.role == "assistant" and reading.results
    is_unusual = any(call.hosted or call.by_code is not None for call in reading.calls)
    return bool(is_by_provider or is_unusual or reading.expires or reading.hides_earlier)
