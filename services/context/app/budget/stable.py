"""The `stable` trimming policy: clip, clear and drop, with a cut that rarely moves.

A provider caches a prompt's unchanged beginning, so trimming a little on every turn loses the cache
on every turn. Here the conversation is replayed step by step, as if each earlier request had come
through. Whenever the replay passes the limit, it makes room for many steps at once. The next turn
replays the same steps and so makes the same cuts, on any replica, with nothing stored.

A step is an assistant turn and all that follows it, up to the next one. The messages before the
first assistant turn are a step too. Steps are dropped whole, so calls keep their results, and roles
that alternated still do.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from ..messages import Action, Role

_REFILL_FROM = 0.6  # of the room that trimming controls: how full a cut leaves it
_SPARED = 3  # the newest results, and the newest steps, go only if nothing else makes room
_HELD_PERCENT, _MOST_HELD = 10, 2000
_SMALLEST_CLIP = 48  # tokens of a message's own text


@dataclass(slots=True)
class Entry:
    """One message, as numbers. A `user` entry with results is a person's text beside them."""

    role: Role
    tokens: int
    unclippable: int
    """What it would cost with all of its text clipped away."""
    cleared: int
    """What it would cost with its results replaced by placeholders."""
    results: int = 0
    calls: Sequence[Hashable] = ()
    answers: Sequence[Hashable] = ()
    pinned: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Room:
    limit: int
    """On the whole request. A message over a quarter of this is clipped."""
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


def trim(entries: Sequence[Entry], room: Room) -> Cut:
    whole = [entry.tokens for entry in entries]
    if sum(whole) <= room.preferred:
        return Cut({}, whole)
    replay = _Replay(entries, room)
    for step in _steps(entries):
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


def task_of(entries: Sequence[Entry]) -> range:
    """The opening user messages, and any system messages between them."""
    start = next((i for i, entry in enumerate(entries) if entry.role == "user"), len(entries))
    stop = start
    while stop < len(entries) and entries[stop].role in ("user", "system"):
        stop += 1
    return range(start, stop)


class _Replay:
    def __init__(self, entries: Sequence[Entry], room: Room) -> None:
        self._entries, self._room = entries, room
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
        plain = [i for i in users if not entries[i].results]
        self._newest_plain = plain[-1] if plain else None
        self._pinned = {*users[:1], *users[-1:], *plain[-1:]}
        self._pinned.update(i for i, entry in enumerate(entries) if entry.pinned)

    def add(self, step: list[int]) -> None:
        """The next request arrives, one step longer."""
        if self._newest and self._pinned.isdisjoint(self._newest):
            self._steps.append(self._newest)
        self._newest, quarter = step, self._room.limit // 4
        for index in step:
            entry = self._entries[index]
            self.tokens += entry.tokens
            if entry.tokens > quarter and entry.role != "system" and index != self._newest_plain:
                # Three spared results of a quarter each would leave no room for the next step.
                self._clip(index, quarter // 2 if entry.results else quarter, quarter // 4)
            # Not the newest user message: the next turn's replay would then cut elsewhere.
            if entry.role == "system" or index in self._task:
                self._fixed += self.costs[index]
            if entry.results:
                self._results.append(index)

    def make_room(self) -> None:
        full = self._room.preferred
        target = min(full, self._fixed + _REFILL_FROM * (full - self._fixed))
        spared = self._newest_results()
        while self.tokens > target and self._can_clear(before=spared):
            self._clear(self._results.popleft())
        while self.tokens > target and len(self._steps) >= _SPARED:
            self._drop(self._steps.popleft())
        # The newest results and steps go only to get under the limit itself. Steps that have no
        # spared result go first.
        while self.tokens > full and self._steps and max(self._steps[0]) < spared:
            self._drop(self._steps.popleft())
        while self.tokens > full and self._can_clear(before=len(self._entries)):
            self._clear(self._results.popleft())
        while self.tokens > full and self._steps:
            self._drop(self._steps.popleft())

    def clip_results_further(self) -> None:
        """For a newest step with more large results than fit: clip them all to one size."""
        results = self._whole_results()
        others = self.tokens - sum(self.costs[index] for index in results)

        def too_large(size: int) -> bool:
            sizes = (min(self.costs[i], self._clipped(i, size, 0)) for i in results)
            return others + sum(sizes) > self._room.preferred

        size = bisect_left(range(self._room.limit // 4 + 1), True, key=too_large) - 1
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
            if count >= _SPARED:
                return index
        return self._results[0] if self._results else len(self._entries)

    def _can_clear(self, before: int) -> bool:
        return bool(self._results) and self._results[0] < min(before, self._newest[0])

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


def _steps(entries: Sequence[Entry]) -> list[list[int]]:
    """Indexes, by step. A result that comes in a later step than its call joins the two."""
    joined_to: list[int] = []  # for each step, itself or a later one
    step_of: list[int] = []
    step_of_call: dict[Hashable, int] = {}
    previous = None
    # A final assistant message is a prefill. The model must still see what came just before it.
    last_turn = max((i for i, e in enumerate(entries) if e.role in ("user", "tool")), default=0)
    for index, entry in enumerate(entries):
        if not joined_to or (entry.role == "assistant" != previous and index < last_turn):
            joined_to.append(len(joined_to))
        step = len(joined_to) - 1
        step_of.append(step)
        previous = previous if entry.role == "system" else entry.role
        for call in filter(None, entry.calls):
            step_of_call[call] = step
        for answer in entry.answers:
            earlier = step_of_call.get(answer, step)
            while joined_to[earlier] != step:
                later = joined_to[earlier]
                joined_to[earlier] = step
                earlier = later
    for step in reversed(range(len(joined_to))):
        joined_to[step] = joined_to[joined_to[step]]
    steps: list[list[int]] = [[] for _ in joined_to]
    for index, step in enumerate(step_of):
        steps[joined_to[step]].append(index)
    return [step for step in steps if step]
