"""When it pays to clear old results early, while all still fits.

Carrying a cached token costs a little on every step. Clearing it costs once, since what follows it
must be written to the cache again. Nobody knows how many steps remain, so a batch is cleared only
if it would pay for that rewrite within a few. Where reads are very cheap, none ever does.

The best moment is a person's new request, since the agent has then finished with what it read. In
the middle of a turn it may have to read a file again, so there a batch also waits until carrying
it has cost a good deal more than clearing it will.
"""

from collections import deque
from typing import Literal

from msgspec import Struct

_STEPS_TO_PAY_BACK = 15
_CARRIED_IN_A_TURN = 2  # times the rewrite's cost
_SMALLEST_BATCH = 2000  # tokens


class CacheCosts(Struct, frozen=True):
    """Against the price of input."""

    read: float
    write: float
    rewrites_from: Literal["the edit", "the last cut", "the start"]
    """A cache of breakpoints matches only where an earlier request had one."""


class Payback:
    """Places are counts of tokens from the start of the untrimmed conversation."""

    def __init__(self, costs: CacheCosts, start: int) -> None:
        """`start` is where the system prompt ends, which is cached apart."""
        self._costs, self._cached_to = costs, start
        self._batch: deque[tuple[int, int, int]] = deque()
        self._saving, self._carried = 0, 0.0

    def add(self, number: int, place: int, saving: int) -> None:
        """A result that may be cleared from now on. They come in the order of their numbers."""
        self._batch.append((number, place, saving))
        self._saving += saving

    def forget_before(self, number: int) -> None:
        """Those have been cleared."""
        while self._batch and self._batch[0][0] < number:
            _, place, saving = self._batch.popleft()
            self._saving, self._carried = self._saving - saving, 0
            is_at_cut = self._costs.rewrites_from == "the last cut"
            self._cached_to = (place if is_at_cut else self._cached_to) + saving

    def is_due(self, cached: int, *, at_request: bool) -> bool:
        """Call it once on each step. `cached` is where the step before it ended."""
        costs, on_each_step = self._costs, self._costs.read * self._saving
        self._carried += on_each_step
        if self._saving < _SMALLEST_BATCH:
            return False
        start = self._batch[0][1] if costs.rewrites_from == "the edit" else self._cached_to
        rewrite = (costs.write - costs.read) * (cached - start - self._saving)
        has_waited = at_request or self._carried >= _CARRIED_IN_A_TURN * rewrite
        return has_waited and on_each_step * _STEPS_TO_PAY_BACK >= rewrite
