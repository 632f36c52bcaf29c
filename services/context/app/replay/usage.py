"""The input tokens of one request, split as a provider bills them."""

from dataclasses import dataclass
from typing import Self

from ..apis.body import as_count, inner
from ..tokens.prices import USUAL, Tier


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
        """From a reply's `usage`, as Anthropic, OpenAI, Codex or LiteLLM spells it."""
        details = inner(usage, "prompt_tokens_details") or inner(usage, "input_tokens_details")
        claudes_read = _count(usage, "cache_read_input_tokens")
        claudes_written = _count(usage, "cache_creation_input_tokens")
        read = claudes_read or _count(usage, "cached_input_tokens")
        written = claudes_written or _count(usage, "cache_write_input_tokens")
        read = read or _count(details, "cached_tokens")
        written = written or _count(details, "cache_write_tokens", "cache_creation_tokens")
        lives = inner(usage, "cache_creation") or inner(details, "cache_creation_token_details")
        long = min(written, _count(lives, "ephemeral_1h_input_tokens"))
        # Only Claude's own `input_tokens` leaves out those of the cache.
        total = _count(usage, "input_tokens") + claudes_read + claudes_written
        total = max(_count(usage, "prompt_tokens") or total, read + written)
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

    def with_edits(self, untouched: "Usage", prepared: "Usage", opening: int) -> "Usage":
        """What this recorded usage would have been, given the simulated usage of both sides.

        Our edits are subtracted, and the rewrites that they cause are charged. Where the real cache
        had expired, it is taken to have expired for us too. `opening` is the size of the
        conversation's first request, which has nothing to clear.
        """
        if prepared == untouched:
            return self
        total = max(0, self.total + prepared.total - untouched.total)
        # A rewrite also takes in what the log doesn't show, such as thinking and reminders.
        scale = max(1, self.total / max(1, untouched.total))
        rewritten = round(scale * (prepared.unread - untouched.unread))
        if_cached = min(self.unread, round(scale * untouched.unread)) + rewritten
        if_expired = min(self.unread, total - min(self.read, opening))
        unread = min(total, max(0, if_cached, if_expired))
        if self.written:
            written = max(0, unread - (self.unread - self.written))
            long = written * self.written_long // self.written
            return Usage(total, total - unread, written, long)
        written = max(0, unread - self.unread) if prepared.written and self.read else 0
        return Usage(total, total - unread, written, written if prepared.written_long else 0)


def output_tokens(usage: object) -> int:
    return _count(usage, "output_tokens", "completion_tokens")


def _count(holder: object, *keys: str) -> int:
    return next(filter(None, (as_count(inner(holder, key)) for key in keys)), 0)
