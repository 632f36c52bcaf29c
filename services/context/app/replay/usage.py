"""The input tokens of one request, split as a provider bills them."""

from dataclasses import dataclass
from typing import Self

from ..apis.body import as_count, inner
from ..tokens.prices import USUAL, Tier

# Claude and Converse leave these out of their count of input.
_READ_APART = ("cache_read_input_tokens", "cacheReadInputTokens")
_WRITTEN_APART = ("cache_creation_input_tokens", "cacheWriteInputTokens")
_READ = (
    "cached_tokens",
    "cached_input_tokens",
    "prompt_cache_hit_tokens",
    "cachedContentTokenCount",
)
_WRITTEN = ("cache_write_tokens", "cache_write_input_tokens", "cache_creation_tokens")
_OUTPUT = ("output_tokens", "completion_tokens", "outputTokens", "candidatesTokenCount")


@dataclass(frozen=True, slots=True)
class Usage:
    total: int
    read: int
    written: int
    """Only where the provider charges for that."""
    written_long: int = 0
    """Of `written`, those that were asked to last an hour or more."""

    @classmethod
    def reported(cls, usage: object) -> Self | None:
        """From a reply, in any provider's spelling."""
        details = inner(usage, "prompt_tokens_details") or inner(usage, "input_tokens_details")
        read_apart, written_apart = _count(usage, *_READ_APART), _count(usage, *_WRITTEN_APART)
        read = read_apart or _count(usage, *_READ) or _count(details, *_READ)
        written = written_apart or _count(usage, *_WRITTEN) or _count(details, *_WRITTEN)
        lives = inner(usage, "cache_creation") or inner(details, "cache_creation_token_details")
        long = min(written, _count(lives, "ephemeral_1h_input_tokens"))
        total = _count(usage, "input_tokens", "inputTokens") + read_apart + written_apart
        total = max(_count(usage, "prompt_tokens", "promptTokenCount") or total, read + written)
        return cls(total, read, written, long) if total else None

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

    def with_edits(self, untouched: "Usage", prepared: "Usage", prompt: int) -> "Usage":
        """What this recorded usage would have been, given the simulated usage of both sides.

        Our edits are subtracted, and the rewrites that they cause are charged. Where the real cache
        had expired, it is taken to have expired for us too. `prompt` is the tokens ahead of the
        first message.
        """
        if prepared == untouched:
            return self
        # A log may show more than was sent, as when Codex cuts a long result. It may also show
        # less, and then a rewrite takes in the rest too, such as thinking and reminders.
        sent = min(1, max(0, self.total - prompt) / max(1, untouched.total - prompt))
        scale = sent * max(1, self.total / max(1, untouched.total))
        change = prepared.total - untouched.total
        total = max(0, self.total + (change if change > 0 else round(sent * change)))
        rewritten = round(scale * (prepared.unread - untouched.unread))
        if_cached = min(self.unread, round(scale * untouched.unread)) + rewritten
        if_expired = min(self.unread, total - min(self.read, prompt))
        unread = min(total, max(0, if_cached, if_expired))
        if self.written:
            written = max(0, unread - (self.unread - self.written))
            long = written * self.written_long // self.written
            return Usage(total, total - unread, written, long)
        written = max(0, unread - self.unread) if prepared.written and self.read else 0
        return Usage(total, total - unread, written, written if prepared.written_long else 0)


def output_tokens(usage: object) -> int:
    return _count(usage, *_OUTPUT) + _count(usage, "thoughtsTokenCount")


def _count(holder: object, *keys: str) -> int:
    return next(filter(None, (as_count(inner(holder, key)) for key in keys)), 0)
