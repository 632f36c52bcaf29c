"""Carries simulated edits over to the usage that a provider really reported."""

from ..billing.usage import Usage

_LEAST_FALL, _LEAST_SHARE = 2000, 0.2  # of the history: well beyond the error in our counts


class Shortfall:
    """Notices a usage that falls while its log's history grows, as when results were cleared."""

    def __init__(self, prompt: int) -> None:
        self._prompt, self._last, self._missing = prompt, (0, 0), 0
        self.requests = 0

    def has(self, recorded: Usage, untouched: Usage) -> bool:
        """Call it for each request in turn."""
        billed, logged = recorded.total - self._last[0], untouched.total - self._last[1]
        self._last = recorded.total, untouched.total
        if logged < 0:
            self._missing = 0
        elif self._prompt - untouched.total < billed < -_LEAST_FALL:  # or else its prompt shrank
            self._missing += logged - billed
        lacking = min(self._missing, untouched.total - recorded.total)
        is_short = lacking > _LEAST_SHARE * (untouched.total - self._prompt)
        self.requests += is_short
        return is_short


def with_edits(recorded: Usage, untouched: Usage, prepared: Usage, prompt: int) -> Usage:
    """What a recorded usage would have been, given the simulated usage of both sides.

    Our edits are subtracted, and the rewrites that they cause are charged. Where the real cache
    had expired, it is taken to have expired for us too. `prompt` is the tokens ahead of the
    first message.
    """
    if prepared == untouched:
        return recorded
    # A log may show more than was sent, as when Codex cuts a long result. It may also show
    # less, and then a rewrite takes in the rest too, such as thinking and reminders.
    sent = min(1, max(0, recorded.total - prompt) / max(1, untouched.total - prompt))
    scale = sent * max(1, recorded.total / max(1, untouched.total))
    change = prepared.total - untouched.total
    total = max(0, recorded.total + (change if change > 0 else round(sent * change)))
    rewritten = round(scale * (prepared.unread - untouched.unread))
    if_cached = min(recorded.unread, round(scale * untouched.unread)) + rewritten
    if_expired = min(recorded.unread, total - min(recorded.read, prompt))
    unread = min(total, max(0, if_cached, if_expired))
    if recorded.written:
        written = max(0, unread - (recorded.unread - recorded.written))
        long = written * recorded.written_long // recorded.written
        return Usage(total, total - unread, written, long)
    written = max(0, unread - recorded.unread) if prepared.written and recorded.read else 0
    return Usage(total, total - unread, written, written if prepared.written_long else 0)
