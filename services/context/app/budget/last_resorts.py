"""For a request that is still too large once its conversation has been replayed.

The next turn's replay knows nothing of these, so whatever fits again comes back.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import ceil

from .policy import LastResort
from .replay import Replay, Room


class LastResorts:
    def __init__(self, replay: Replay, room: Room) -> None:
        self._replay, self._ledger, self._queues = replay, replay.ledger, replay.queues
        self._policy, self._room = replay.policy, room
        self._squeezed: set[int] = set()

    @property
    def fits(self) -> bool:
        return self._ledger.tokens <= self._room.most + self._room.spare

    def take(self) -> None:
        ways: dict[LastResort, Callable[[], None]] = {
            "halve the newest step": self._halve_the_newest_step,
            "drop system messages": self._drop_system_messages,
            "give up kept results": self._give_up_kept_results,
            "clip steps": self._clip_steps,
            "trim the task": self._trim_the_task,
        }
        for name in self._policy.last_resorts:
            if not self.fits:
                ways[name]()

    def enough(self) -> int:
        """A room that would do. A higher limit clips less, so only squeezed entries stay small."""
        ledger = self._ledger
        clipped = {index for index, action in ledger.actions.items() if action == "clipped"}
        restored = (ledger.entries[i].tokens - ledger.costs[i] for i in clipped - self._squeezed)
        return ledger.tokens + sum(restored)

    def _halve_the_newest_step(self) -> None:
        newest = self._replay.newest
        over = self._ledger.cost_of(newest) - self._replay.whole_step
        if over > 0:
            excess = min(over, self._ledger.tokens - self._room.preferred)
            self._squeeze(self._clippable(newest), excess)

    def _drop_system_messages(self) -> None:
        while self._replay.left_behind and not self.fits:
            self._ledger.drop(self._replay.left_behind.popleft())

    def _give_up_kept_results(self) -> None:
        self._replay.give_up_kept_results(self._room.most + self._room.spare, lambda _: True)
        self._drop_system_messages()

    def _clip_steps(self) -> None:
        ledger, kept = self._ledger, self._queues.kept
        indexes = self._clippable(range(len(ledger.entries)))
        self._squeeze(indexes, ledger.tokens - self._room.preferred)
        if kept and not self.fits:
            self._replay.lost_kept_result = True
            kept.clear()
            self._squeeze(indexes, ledger.tokens - self._room.preferred)

    def _trim_the_task(self) -> None:
        """Its first message says most, so the others go first, in batches that keep the cache."""
        ledger, room = self._ledger, self._room
        spare = [index for index in range(len(ledger.entries)) if self._is_spare(index)]
        first = ledger.task.start
        batch = max(1, int((1 - self._policy.refill) * room.preferred))
        excess = ledger.tokens + room.marker - room.preferred
        target = ledger.tokens - ceil(excess / batch) * batch
        for index in spare:
            if index != first and ledger.tokens > target:
                ledger.drop(index)
        if not self.fits:
            task = [i for i in ledger.task if ledger.entries[i].role == "user"]
            own = [i for i in task if i != self._queues.plain_request]
            self._squeeze(own, ledger.tokens - room.preferred)
        if not self.fits and first in spare and ledger.entries[first].unclippable > room.marker:
            ledger.drop(first)  # it has media, which clipping leaves

    def _is_spare(self, index: int) -> bool:
        """Whether it is a user's message, and roles would still alternate without it."""
        ledger, queues = self._ledger, self._queues
        entry, following = ledger.entries[index], ledger.entries[index + 1 : index + 2]
        if entry.role != "user" or entry.answers or entry.results or entry.pinned:
            return False
        if index in (queues.request, queues.plain_request) or ledger.is_dropped(index):
            return False
        return index in ledger.task or [one.role for one in following] == ["user"]

    def _clippable(self, indexes: Sequence[int]) -> list[int]:
        ledger, request = self._ledger, self._queues.plain_request
        others = (i for i in indexes if i != request and i not in ledger.task)
        return [index for index in others if ledger.entries[index].role != "system"]

    def _squeeze(self, indexes: list[int], excess: int) -> None:
        """Clips the largest of them to one size, to save `excess` or as much as it can."""
        costs = self._ledger.costs
        least = {i: self._replay.least_cost(i) for i in indexes if not self._ledger.is_dropped(i)}

        def saves_too_little(size: int) -> bool:
            return sum(max(0, costs[i] - max(size, cost)) for i, cost in least.items()) < excess

        size = bisect_left(range(self._replay.large + 1), True, key=saves_too_little) - 1
        for index, cost in least.items():
            self._ledger.clip(index, max(size, cost))
        self._squeezed.update(least)
