"""The `stable` trimming policy: clip, clear and drop, with a cut that rarely moves.

A provider caches a prompt's unchanged beginning, so trimming a little on every turn loses the cache
on every turn. Here the conversation is replayed step by step, as if each earlier request had come
through. Whenever the replay passes the limit, it makes room for many steps at once. The next turn
replays the same steps and so makes the same cuts, on any replica, with nothing stored.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from ..messages import Action
from .entries import Entry, steps_of, task_of
from .policy import Policy, Stage

_HELD_PERCENT, _MOST_HELD = 10, 2000
_SMALLEST_CLIP = 48  # tokens of a message's own text


@dataclass(frozen=True, slots=True, kw_only=True)
class Room:
    limit: int
    """On the whole request."""
    most: int
    """What the entries may cost."""
    preferred: int
    """What they should cost, to leave the room that is held for memories."""
    marker: int
    """The cost of saying that something was dropped."""


@dataclass(frozen=True, slots=True)
class Cut:
    actions: dict[int, Action]
    costs: list[int]
    """Each entry's cost afterwards. For one to be clipped, the most that it may cost."""
    needed: int | None = None
    """If the cut does not fit: a room that would do, whatever the limit then is."""


def held_for_memories(limit: int | None, cap: int) -> int:
    """A fixed room, so that the memories' changing size never moves the cut."""
    return cap or min((limit or 0) * _HELD_PERCENT // 100, _MOST_HELD)


def trim(entries: Sequence[Entry], room: Room, policy: Policy) -> Cut:
    whole = [entry.tokens for entry in entries]
    if sum(whole) <= room.preferred:
        return Cut({}, whole)
    replay = _Replay(entries, room, policy)
    for step in steps_of(entries):
        replay.add(step)
        if replay.tokens > room.preferred:
            replay.make_room()
    if replay.tokens > room.most:
        replay.clip_results_further()
    if replay.tokens <= room.most:
        return Cut(replay.actions, replay.costs)
    if sum(whole) <= room.most:  # the marker cost more than dropping saved
        return Cut({}, whole)
    return Cut({}, whole, needed=min(replay.enough(), sum(whole)))


class _Replay:
    def __init__(self, entries: Sequence[Entry], room: Room, policy: Policy) -> None:
        self._entries, self._room, self._policy = entries, room, policy
        self._large = int(room.limit * policy.clip_above)
        self.actions: dict[int, Action] = {}
        self.costs = [entry.tokens for entry in entries]
        self.tokens = 0
        self._fixed = 0  # of `tokens`, the system messages and the task
        self._marker = 0
        self._steps: deque[list[int]] = deque()  # that may be dropped, oldest first
        self._results: deque[int] = deque()  # entries that may be cleared, oldest first
        self._newest: list[int] = []

        self._task = task_of(entries)
        users = [i for i, entry in enumerate(entries) if entry.role == "user"]
        requests = [i for i in users if not entries[i].is_reminder]
        plain = [i for i in requests if not entries[i].results]
        self._newest_plain = plain[-1] if plain else None
        self._pinned = {*users[:1], *requests[-1:], *plain[-1:]}
        self._pinned.update(i for i, entry in enumerate(entries) if entry.pinned)

    def add(self, step: list[int]) -> None:
        """The next request arrives, one step longer."""
        if self._newest and self._pinned.isdisjoint(self._newest):
            self._steps.append(self._newest)
        self._newest, large = step, self._large
        for index in step:
            entry = self._entries[index]
            self.tokens += entry.tokens
            if entry.tokens > large and entry.role != "system" and index != self._newest_plain:
                # The spared results, if each were that large, would leave no room for a next step.
                self._clip(index, large // 2 if entry.results else large, large // 4)
            # Not the newest user message: the next turn's replay would then cut elsewhere.
            if entry.role == "system" or index in self._task:
                self._fixed += self.costs[index]
            if entry.results:
                self._results.append(index)

    def make_room(self) -> None:
        full = self._room.preferred
        refilled = min(full, self._fixed + self._policy.refill * (full - self._fixed))
        spared = self._newest_results()
        for stage in self._policy.stages:
            while self.tokens > (full if stage.until == "fits" else refilled):
                if not self._take_oldest(stage, spared):
                    break

    def clip_results_further(self) -> None:
        """For a newest step with more large results than fit: clip them all to one size."""
        results = self._whole_results()
        others = self.tokens - sum(self.costs[index] for index in results)

        def too_large(size: int) -> bool:
            sizes = (min(self.costs[i], self._clipped(i, size, 0)) for i in results)
            return others + sum(sizes) > self._room.preferred

        size = bisect_left(range(self._large + 1), True, key=too_large) - 1
        for index in results:
            self._clip(index, size, 0)

    def enough(self) -> int:
        """A higher limit clips less, so this counts every kept message whole, but for results."""
        results = set(self._whole_results())
        clipped = (i for i, action in self.actions.items() if action == "clipped")
        restored = sum(self._entries[i].tokens - self.costs[i] for i in clipped if i not in results)
        return self.tokens + restored

    def _whole_results(self) -> list[int]:
        return [index for index in self._results if self.actions.get(index) != "dropped"]

    def _newest_results(self) -> int:
        """The index of the oldest entry that holds one of the spared results."""
        count = 0
        for index in reversed(self._results):
            count += self._entries[index].results
            if count >= self._policy.spared:
                return index
        return self._results[0] if self._results else len(self._entries)

    def _take_oldest(self, stage: Stage, spared: int) -> bool:
        """Says whether there was anything that the stage may take."""
        before = spared if stage.spares == "results" else len(self._entries)
        if stage.action == "clear":
            if found := bool(self._results) and self._results[0] < min(before, self._newest[0]):
                self._clear(self._results.popleft())
            return found
        fewest = self._policy.spared if stage.spares == "steps" else 1
        if found := len(self._steps) >= fewest and self._steps[0][-1] < before:
            self._drop(self._steps.popleft())
        return found

    def _clipped(self, index: int, size: int, least_text: int) -> int:
        return max(size, self._entries[index].unclippable + max(least_text, _SMALLEST_CLIP))

    def _clip(self, index: int, size: int, least_text: int) -> None:
        self._shrink(index, "clipped", self._clipped(index, size, least_text))

    def _clear(self, index: int) -> None:
        self._shrink(index, "cleared", self._entries[index].cleared)

    def _drop(self, step: list[int]) -> None:
        for index in step:
            if self._entries[index].role != "system":
                self.tokens -= self.costs[index]
                self.actions[index], self.costs[index] = "dropped", 0
        self.tokens += self._room.marker - self._marker
        self._marker = self._room.marker

    def _shrink(self, index: int, action: Action, cost: int) -> None:
        if cost < self.costs[index]:
            self.tokens -= self.costs[index] - cost
            self.actions[index], self.costs[index] = action, cost
