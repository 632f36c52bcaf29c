"""When clearing old results pays, though the conversation still fits.

Carrying a cached token costs a little on every step. Clearing it costs once, since all that follows
it must be cached again. Nobody knows how many steps remain, so this waits until carrying has cost
as much as clearing would: the break-even rule for renting or buying. That needs only earlier steps,
so every later request finds the same batches.
"""

from collections import deque
from typing import NamedTuple

from .ledger import Ledger
from .policy import Policy
from .queues import Queues, ResultAt

# For a token, against the base price: a read from the cache, and a write in place of that read.
_CARRYING, _REWRITING = 0.1, 1.15


class _Clearable(NamedTuple):
    number: int
    """In the queue of results."""
    saving: int


class EarlyClearing:
    def __init__(self, ledger: Ledger, queues: Queues, policy: Policy) -> None:
        self._ledger, self._queues = ledger, queues
        self._above, self._spared = policy.clear_above, policy.spared_early
        self._starts: list[int] = []  # for each result, the tokens that arrived before its step
        self._before_step = self._aged = self._saving = 0
        self._clearable: deque[_Clearable] = deque()
        self._carried = 0.0

    def batch(self) -> ResultAt | None:
        """Once after each step. If a batch is due, the first result that it spares."""
        if self._above is None:
            return None
        results, earlier = self._queues.results, len(self._starts)
        self._starts += [self._before_step] * (len(results) - earlier)
        self._before_step = self._ledger.arrived
        if self._ledger.arrived < self._above:
            return None
        self._age(min(earlier, len(results) - self._spared))
        if not self._clearable:
            self._carried = 0
            return None
        self._carried += _CARRYING * self._saving
        rewritten = self._ledger.arrived - self._starts[self._clearable[0].number] - self._saving
        if self._carried < _REWRITING * rewritten:
            return None
        self._carried = 0
        return results[self._aged]

    def _age(self, stop: int) -> None:
        """Brings the clearable results up to date."""
        queues = self._queues
        while self._aged < stop:
            if (result := queues.results[self._aged]) not in queues.kept:
                saving = self._ledger.saving(*result)
                if saving > 0:
                    self._clearable.append(_Clearable(self._aged, saving))
                    self._saving += saving
            self._aged += 1
        while self._clearable and self._clearable[0].number < queues.next_result:
            self._saving -= self._clearable.popleft().saving
