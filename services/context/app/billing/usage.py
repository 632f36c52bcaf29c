"""What a provider says that a call used, in any API's spelling, and what that costs."""

from dataclasses import dataclass
from typing import NamedTuple

from ..apis.body import inner, objects, string_at, type_name, type_of
from ..errors import field_error
from ..tokens.models import ModelTable
from ..tokens.prices import USUAL, Prices, Tier, tier_for

MILLION = 1e6
_MOST_TOKENS = 10**9
# Claude and Converse leave these out of their count of input.
_READ_APART = ("cache_read_input_tokens", "cacheReadInputTokens")
_WRITTEN_APART = ("cache_creation_input_tokens", "cacheWriteInputTokens")
_READ = (
    "cached_tokens",
    "cached_input_tokens",
    "prompt_cache_hit_tokens",
    "cachedContentTokenCount",
    "cached_content_token_count",  # as Google's SDK spells its counts
)
_WRITTEN = ("cache_write_tokens", "cache_write_input_tokens", "cache_creation_tokens")
_LIFETIMES = ("cache_creation", "cache_creation_token_details", "cache_write_tokens_details")
_OUTPUT = (
    "output_tokens",
    "completion_tokens",
    "outputTokens",
    "candidatesTokenCount",
    "candidates_token_count",
)


@dataclass(frozen=True, slots=True)
class Usage:
    """Of input."""

    total: int
    read: int
    written: int
    """Only where the provider charges for that."""
    written_long: int = 0
    """Of `written`, those that were asked to last an hour or more."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.total + other.total,
            self.read + other.read,
            self.written + other.written,
            self.written_long + other.written_long,
        )

    @property
    def unread(self) -> int:
        return self.total - self.read

    def cost(self, tier: Tier = USUAL) -> float:
        """In millionths of a dollar, or with no tier, in tokens at the price of input."""
        return (
            (self.unread - self.written) * tier.input
            + self.read * tier.read
            + (self.written - self.written_long) * tier.write(is_long=False)
            + self.written_long * tier.write(is_long=True)
        )

    def dollars(self, prices: Prices) -> float:
        """0 with no prices."""
        return self.cost(tier_for(prices, self.total)) / MILLION if prices else 0


NO_USAGE = Usage(0, 0, 0)
_NO_INPUT = "has no count of input tokens, in any provider's spelling"


class Reported(NamedTuple):
    input: Usage
    output: int = 0
    model: str = ""
    """If it is not the one that was called."""
    extras: tuple["Reported", ...] = ()
    """What Claude's own counts leave out, such as a compaction or an advisor's turn."""

    def dollars(self, prices: Prices, models: ModelTable) -> tuple[float, float]:
        """For input and for output. `prices` are those of the model that was called."""
        own = (self.model and models.resolve(self.model).prices) or prices
        output = tier_for(own, self.input.total).output if own else 0
        sums = [(self.input.dollars(own), self.output * (output or 0) / MILLION)]
        sums += (extra.dollars(prices, models) for extra in self.extras)
        return sum(one[0] for one in sums), sum(one[1] for one in sums)


def read_usage(usage: object) -> Reported:
    """Raises `ContextError` unless it is a provider's usage object."""
    if (reported := usage_if_counted(usage)) is None:
        raise field_error("usage", _NO_INPUT)
    return reported


def usage_if_counted(usage: object) -> Reported | None:
    """None if it counts nothing. Raises `ContextError` if it is damaged."""
    if not isinstance(usage, dict):
        raise field_error("usage", f"must be a JSON object, not {type_name(usage)}")
    own = _read(usage)
    if not own.input.total:
        if own.output:
            raise field_error("usage", _NO_INPUT)
        return None
    extras = [one for one in objects(usage.get("iterations")) if type_of(one) != "message"]
    if extras and "prompt_tokens" in usage:  # LiteLLM has added them in, whatever their models
        own = _sum([_read(one) for one in objects(usage["iterations"]) if one not in extras])
    parts = (_read(one)._replace(model=string_at(one, "model")) for one in extras)
    return own._replace(extras=tuple(parts))


def with_its_extras(reported: Reported) -> Reported:
    return _sum([reported, *reported.extras])


def _read(usage: object) -> Reported:
    details = inner(usage, "prompt_tokens_details") or inner(usage, "input_tokens_details")
    read_apart, written_apart = _count(usage, *_READ_APART), _count(usage, *_WRITTEN_APART)
    read = read_apart or _count(usage, *_READ) or _count(details, *_READ)
    written = written_apart or _count(usage, *_WRITTEN) or _count(details, *_WRITTEN)
    whole = _count(usage, "prompt_tokens", "promptTokenCount", "prompt_token_count")
    total = whole or _count(usage, "input_tokens", "inputTokens") + read_apart + written_apart
    if total < read_apart + written_apart:  # a gateway that has only renamed Claude's count
        total += read_apart + written_apart
    if total < read + written:
        raise field_error("usage", "has more cached tokens than input tokens")

    lives = (inner(holder, key) for holder in (usage, details) for key in _LIFETIMES)
    long = max(_count(one, "ephemeral_1h_input_tokens", "ttl_12h_tokens") for one in lives)
    hours = (one for one in objects(inner(usage, "cacheDetails")) if one.get("ttl") == "1h")
    long += sum(_count(one, "inputTokens") for one in hours)

    output = _count(usage, *_OUTPUT) + _count(usage, "thoughtsTokenCount", "thoughts_token_count")
    about = inner(usage, "completion_tokens_details") or inner(usage, "output_tokens_details")
    reasoning = _count(about, "reasoning_tokens")
    if _count(usage, "total_tokens") == total + output + reasoning:  # xAI counts it apart
        output += reasoning
    return Reported(Usage(total, read, written, min(long, written)), output)


def _sum(parts: list[Reported]) -> Reported:
    usage = sum((one.input for one in parts), NO_USAGE)
    return Reported(usage, sum(one.output for one in parts))


def _count(holder: object, *keys: str) -> int:
    """The first that is not 0."""
    for key in keys:
        value = inner(holder, key)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if value is not None and not (type(value) is int and 0 <= value <= _MOST_TOKENS):
            raise field_error(f"usage.{key}", "must be a whole number, from 0 to a billion")
        if isinstance(value, int) and value:
            return value
    return 0
