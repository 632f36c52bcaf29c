"""A receipt carries what is known of a call to whichever replica later gets its usage.

With that usage it gives the call's line of the bill: its cost, and what it would have cost without
us. We know both bodies' sizes, and the last call's. The provider says how much it read from its
cache. Without us it would have read the same part of the untouched body, or else, if the break was
our own doing, all of the last call's.
"""

import base64
import zlib
from typing import Literal

import msgspec
from msgspec import Struct

from ..errors import field_error
from ..tokens.models import ModelTable
from ..tokens.prices import Prices
from .usage import Reported, Usage, with_its_extras

CacheBreak = Literal[
    "",
    "first",
    "expired",
    "model",
    "tools",
    "directive",
    "system",
    "settings",
    "history",
    "memories",
    "trimming",
    "unknown",
    "provider",
]

_FORMAT, _CHECKSUM_BYTES, _LONGEST = b"\x01", 4, 4096


class Sizes(Struct, frozen=True, array_like=True):
    """By our own count."""

    untouched: int = 0
    sent: int = 0


class Receipt(Struct, frozen=True, kw_only=True, array_like=True):
    """Replicas of two releases may run together, so new fields go last, with a default."""

    route: str
    team: str
    conversation: str
    request_id: str
    model_entry: str | None
    family: str
    prices: Prices
    prices_assumed: bool
    cache_break: CacheBreak = "unknown"
    is_our_break: bool = False
    """Or may be, if its cause is unknown."""
    cache: Literal["none", "automatic", "marked", "marked by us"] = "none"
    shortest_cached: int = 0
    sizes: Sizes = Sizes()
    last: Sizes = Sizes()
    """The call before. What it sent is 0 if that is not known."""
    prompt: Sizes = Sizes()
    """What comes ahead of the history: the tools, the system prompt and the directive."""

    def encoded(self) -> str:
        data = _FORMAT + msgspec.msgpack.encode(self)
        return base64.urlsafe_b64encode(data + _checksum(data)).decode()


class UsageLine(Struct, kw_only=True):
    """As it is logged, and as `report` reads it."""

    route: str | None = None
    team: str | None = None
    model_entry: str | None = None
    conversation: str | None = None
    request_id: str | None = None
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    dollars: float | None = None
    saved_dollars: float | None = None
    prices_assumed: bool = False
    cache_break: str = ""


class Billed(Struct):
    line: UsageLine
    family: str
    is_reported: bool


def read_receipt(text: str) -> Receipt:
    """Raises `ContextError`."""
    try:
        whole = base64.b64decode(text, b"-_", validate=True) if len(text) <= _LONGEST else b""
        data, checksum = whole[:-_CHECKSUM_BYTES], whole[-_CHECKSUM_BYTES:]
        if not (data.startswith(_FORMAT) and checksum == _checksum(data)):
            raise ValueError
        return msgspec.msgpack.decode(data[1:], type=Receipt)
    except ValueError:
        raise field_error("receipt", "must be that of a PrepareChat reply, unchanged") from None


def bill(receipt: Receipt, reported: Reported | None, models: ModelTable) -> Billed:
    """`reported` is None for a response that had no usage."""
    line = UsageLine(
        route=receipt.route or None,
        team=receipt.team or None,
        model_entry=receipt.model_entry,
        conversation=receipt.conversation or None,
        request_id=receipt.request_id or None,
        prices_assumed=receipt.prices_assumed,
        cache_break=receipt.cache_break,
    )
    if reported:
        usage, whole, prices = reported.input, with_its_extras(reported), receipt.prices
        line.input_tokens, line.output_tokens = whole.input.total, whole.output
        line.cache_read_tokens, line.cache_write_tokens = whole.input.read, whole.input.written
        line.cache_break = receipt.cache_break or "provider" * _was_missed(receipt, usage)
        if prices:
            line.dollars = round(sum(reported.dollars(prices, models)), 9)
            saved = _without_us(receipt, usage).dollars(prices) - usage.dollars(prices)
            line.saved_dollars = round(saved, 9)
    return Billed(line, receipt.family, is_reported=bool(reported))


def _was_missed(receipt: Receipt, usage: Usage) -> bool:
    """Whether most of the last call, which this one extends, was not read from the cache."""
    expected = usage.total * receipt.last.sent / max(1, receipt.sizes.sent)
    if receipt.cache == "none" or expected < 1.1 * receipt.shortest_cached:
        return False
    cacheable = usage.total if receipt.cache == "automatic" else usage.read + usage.written
    return usage.read < min(expected, cacheable) / 2


def _without_us(receipt: Receipt, usage: Usage) -> Usage:
    sizes, last, prompt = receipt.sizes, receipt.last, receipt.prompt
    scale = min(2, max(0.5, usage.total / max(1, sizes.sent)))  # their tokens for one of ours

    def added_to(part: Sizes) -> float:
        return scale * (part.sent - part.untouched)

    def share(tokens: float, of: Sizes) -> float:
        """How much of that call's history they cover."""
        history = usage.total * of.sent / max(1, sizes.sent) - scale * prompt.sent
        return min(1, max(0, tokens - scale * prompt.sent) / max(1, history))

    total = max(0, round(usage.total - added_to(sizes)))
    if receipt.cache == "marked by us" or total < receipt.shortest_cached <= usage.total:
        return Usage(total, 0, 0)
    is_marked = receipt.cache == "marked" and share(usage.read + usage.written, sizes) > 0.5
    is_cached = is_marked or receipt.cache == "automatic"
    if receipt.is_our_break and is_cached:
        read = total - scale * (sizes.untouched - last.untouched)
    elif receipt.is_our_break and usage.written:  # only its prompt is marked
        return Usage(
            total, min(total, max(0, round(usage.read + usage.written - added_to(prompt)))), 0
        )
    else:
        earlier = Sizes(last.untouched, last.sent or sizes.sent - sizes.untouched + last.untouched)
        in_history = share(usage.read, earlier) * (added_to(earlier) - added_to(prompt))
        read = usage.read and usage.read - added_to(prompt) - in_history
    is_too_short = read < receipt.shortest_cached and sizes.untouched != sizes.sent
    read = 0 if is_too_short else min(total, max(0, round(read)))
    if not usage.written or not is_cached:
        return Usage(
            total, read, *(min(n, total - read) for n in (usage.written, usage.written_long))
        )
    # What follows the last mark is not written. But if the break was ours, we may have moved that.
    unmarked = 0 if receipt.is_our_break else usage.unread - usage.written
    written = max(0, total - read - unmarked)
    return Usage(total, read, written, written * usage.written_long // usage.written)


def _checksum(data: bytes) -> bytes:
    """It catches damage. Only the service token keeps a forger out."""
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)
