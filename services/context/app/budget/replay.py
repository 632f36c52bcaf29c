"""A conversation as it grew, step by step, with the cuts that each of its requests needed."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from .early import EarlyClearing
from .entries import Entry, steps_of
from .ledger import SMALLEST_CLIP, Ledger
from .policy import Policy, Stage
from .queues import Queues, ResultAt

_AFTER_KEPT_RESULTS = 0.8  # of the room: less is given up at once than of other results


class Room(Struct, frozen=True, kw_only=True):
    limit: int
    """On the whole request."""
    most: int
    """What the entries may cost."""
    preferred: int
    """What they should cost, to leave the room that is held for memories."""
    marker: int
    """The cost of saying that something was dropped."""
    spare: int = 0
    """What this request may have beyond those three, though the next one may not."""


class Replay:
    """It holds only numbers, so it can be cached, and go on when the conversation does."""

    def __init__(self, room: Room, policy: Policy, *, needs_room: bool) -> None:
        """Unless it `needs_room`, it only clears early."""
        self.room, self.policy, self._needs_room = room, policy, needs_room
        self.ledger = Ledger(room.marker)
        self.queues = Queues(self.ledger.entries)
        self.early_cuts: list[int] = []
        """The entry at which early clearing ended a step ago, and where it does now."""
        self._early = EarlyClearing(self.ledger, self.queues, policy)
        self.large = int(room.limit * policy.clip_above)
        self.whole_step = int((room.limit + room.spare) * policy.whole_step)
        self.left_behind: deque[int] = deque()
        """The system messages of steps that were dropped."""
        self.lost_kept_result = False
        self.steady_from = 0
        """From this entry on, the model gave each answer after the history that it now follows."""
        self._was_over = False
        self._unclipped: list[int] = []  # large entries

    @property
    def settings(self) -> Hashable:
        """All that its cuts depend on, but for the entries."""
        return replace(self.room, spare=0), self.whole_step, self.policy, self._needs_room

    @property
    def newest(self) -> list[int]:
        return self.queues.steps[-1]

    def extend(self, entries: Sequence[Entry]) -> None:
        ledger, start = self.ledger, len(self.ledger.entries)
        ledger.extend(entries)
        for step in steps_of(entries):
            self._add([start + index for index in step])
            del self.early_cuts[:-1]
            if self.newest[0] < self.policy.clear_until and (stop := self._early.batch()):
                self._clear_early(stop)
            if self._needs_room and ledger.tokens > self.room.preferred:
                self._make_room()
            self._note_change()

    def drop_oldest_step(self) -> None:
        for index in self.queues.take_step():
            if (entry := self.ledger.entries[index]).role != "system":
                self.ledger.drop(index)
            elif not entry.is_setting:
                self.left_behind.append(index)

    def give_up_kept_results(self, target: float, among: Callable[[ResultAt], bool]) -> None:
        """Oldest first, until the entries cost no more than `target`. The newest step's stay."""
        ledger, queues, newest = self.ledger, self.queues, len(self.queues.steps) - 1
        for result in [one for one, step in queues.kept.items() if step < newest and among(one)]:
            if ledger.tokens <= target:
                return
            self._stop_keeping(result)
            ledger.clear(*result)
            while queues.free_steps and ledger.tokens > target:
                self.drop_oldest_step()

    def least_cost(self, index: int, least_text: int = 0) -> int:
        """What clipping can bring an entry down to. Kept results, and their calls, stay whole."""
        entry, kept = self.ledger.entries[index], self.queues.kept
        least = entry.unclippable + max(least_text, SMALLEST_CLIP)
        if not kept:
            return least
        tools = entry.calls.values()
        if tools and all(tool and (tool.keeps_all or tool.keeps_latest) for tool in tools):
            return entry.tokens
        results = enumerate(entry.results)
        return least + sum(one.tokens for at, one in results if ResultAt(index, at) in kept)

    def _add(self, step: list[int]) -> None:
        """The next request arrives, one step longer."""
        self.ledger.add(step)
        self.queues.add(step)
        entries = self.ledger.entries
        self._unclipped += [i for i in step if entries[i].tokens > self.large]

    def _note_change(self) -> None:
        """A request that is left over its room gets edits that the next one won't repeat."""
        ledger, newest = self.ledger, self.newest
        answer = max((i for i in newest if ledger.entries[i].role == "assistant"), default=0)
        is_over = self._needs_room and ledger.tokens > self.room.preferred
        if is_over or self._was_over or any(index <= answer for index in ledger.just_edited):
            self.steady_from = max(self.steady_from, answer + 1)
        self._was_over = is_over

    def _make_room(self) -> None:
        ledger, full = self.ledger, self.room.preferred
        is_large_step = ledger.cost_of(self.newest) > self.whole_step
        if is_large_step:  # clipping it alone costs no cache
            self._clip_large(range(self.newest[0], self.newest[-1] + 1))
        if ledger.tokens <= full:
            return
        self._clip_large(range(self.newest[0]))
        spared = self.queues.oldest_spared(self.policy.spared)
        unread = self._first_unread(is_large_step)
        for stage in self.policy.stages:
            target = self._target(stage)
            while ledger.tokens > target and self._take_oldest(stage, spared, unread):
                pass
        self._thin_out_system_messages()
        self._thin_out_kept_results()

    def _target(self, stage: Stage) -> float:
        full, fixed, policy = self.room.preferred, self.ledger.fixed, self.policy

        def filled(share: float) -> float:
            return min(full, fixed + share * (full - fixed))

        if stage.until == "fits":
            return full
        if stage.action == "clear":
            return filled(policy.refill)
        is_due = self.ledger.tokens > filled(policy.drop_above)
        return filled(policy.refill_by_dropping) if is_due else full

    def _clear_early(self, stop: ResultAt) -> None:
        cleared = []
        while result := self.queues.take_result(stop):
            self.ledger.clear(*result)
            cleared += [result.entry] if result.entry in self.ledger.cleared else []
        self.early_cuts += cleared[-1:]

    def _clip_large(self, among: range) -> None:
        waiting, self._unclipped = self._unclipped, []
        for index in waiting:
            entry = self.ledger.entries[index]
            if index not in among or index == self.queues.plain_request:
                self._unclipped.append(index)
            elif entry.role != "system":
                for at, result in enumerate(entry.results):
                    could_never_fit = result.tokens > self.room.most - self.ledger.fixed
                    if could_never_fit and ResultAt(index, at) in self.queues.kept:
                        self._stop_keeping(ResultAt(index, at))
                # The spared results, if each were that large, would leave no room for a next step.
                size = self.large // 2 if entry.results else self.large
                self.ledger.clip(index, max(size, self.least_cost(index, self.large // 4)))

    def _first_unread(self, is_large_step: bool) -> ResultAt:
        """The model has yet to read the newest step's results, unless the provider ran the tool."""
        entries = self.ledger.entries
        theirs = [i for i in self.newest if entries[i].role == "assistant" and entries[i].results]
        return ResultAt(theirs[-1] + 1 if theirs and is_large_step else self.newest[0], 0)

    def _take_oldest(self, stage: Stage, spared: ResultAt, unread: ResultAt) -> bool:
        """Says whether there was anything that the stage may take."""
        queues, spares_results = self.queues, stage.spares == "results"
        if stage.action == "clear":
            if result := queues.take_result(min(spared, unread) if spares_results else unread):
                self.ledger.clear(*result)
            return result is not None
        if len(queues.free_steps) < (self.policy.spared if stage.spares == "steps" else 1):
            return False
        if spares_results and queues.steps[queues.free_steps[0]][-1] >= spared.entry:
            return False
        self.drop_oldest_step()
        return True

    def _thin_out_system_messages(self) -> None:
        """Once they leave no room for even the newest step. A batch gives later steps room too."""
        ledger, room = self.ledger, self.room
        if self.left_behind:
            step = min(ledger.cost_of(self.newest), self.whole_step)
            if ledger.fixed + step + room.marker > room.most:
                while self.left_behind and ledger.tokens > self.policy.refill * room.preferred:
                    ledger.drop(self.left_behind.popleft())

    def _thin_out_kept_results(self) -> None:
        """Give up the oldest kept results in one batch, sparing each tool's latest if it can."""
        ledger, room = self.ledger, self.room
        if self.queues.kept:
            over = max(0, ledger.cost_of(self.newest) - self.whole_step)  # clipping saves that
            if ledger.tokens - over > room.most:
                target = _AFTER_KEPT_RESULTS * room.preferred + over
                self.give_up_kept_results(target, self.queues.is_one_of_many)
                self.give_up_kept_results(room.most + over, lambda _: True)

    def _stop_keeping(self, result: ResultAt) -> None:
        self.queues.stop_keeping(result)
        self.lost_kept_result = True
