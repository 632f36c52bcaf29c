"""What has been done to each entry so far, and what it costs now."""

from collections.abc import Callable, Sequence

from ..messages import Action
from .entries import Entry, task_of

Savings = Callable[[int], Sequence[int]]
"""Given an entry's index, what clearing each of its results would save."""

SMALLEST_CLIP = 48  # tokens of a message's own text


def no_savings(_index: int) -> Sequence[int]:
    return ()


class Ledger:
    def __init__(self, marker: int) -> None:
        self.entries: list[Entry] = []
        self.task = range(0)
        self.work_out_savings: Savings = no_savings
        self.savings_used: dict[int, Sequence[int]] = {}
        """What `saving` has looked up. The cuts rest on nothing but this and the entries."""
        self.actions: dict[int, Action] = {}
        self.cleared: dict[int, set[int]] = {}
        self.costs: list[int] = []
        self.tokens = 0
        """Of the entries that have arrived."""
        self.fixed = 0
        """Of `tokens`, the system messages and the task."""
        self.arrived = 0
        """What `tokens` would be with nothing trimmed."""
        self.just_edited: list[int] = []
        """The entries that have been edited since the newest step arrived."""
        self._unclipped: list[int] = []
        self._reasoning: dict[int, int] = {}
        self._marker = marker

    def extend(self, entries: Sequence[Entry]) -> None:
        """They count once their steps are added."""
        self.entries += entries
        self.task = task_of(self.entries)
        self.costs += (costs := [entry.tokens for entry in entries])
        self._unclipped += costs

    def add(self, step: list[int]) -> None:
        self.just_edited = []
        for index in step:
            entry = self.entries[index]
            self.tokens += entry.tokens + entry.reasoning
            self.arrived += entry.tokens
            if entry.role == "system" or index in self.task:
                self.fixed += entry.tokens
            if entry.reasoning:
                self._reasoning[index] = entry.reasoning
            elif self._reasoning and entry.ends_turn:
                self.tokens -= sum(self._reasoning.values())
                self._reasoning.clear()

    def cost_of(self, indexes: Sequence[int]) -> int:
        return sum([self.costs[index] + self._reasoning.get(index, 0) for index in indexes])

    def is_dropped(self, index: int) -> bool:
        return self.actions.get(index) == "dropped"

    def saving(self, index: int, position: int) -> int:
        savings = self.savings_used[index] = self.work_out_savings(index)
        return savings[position]

    def clip(self, index: int, cost: int) -> None:
        if index in self.task:
            self.fixed -= max(0, self.costs[index] - cost)
        self._shrink(index, "clipped", cost)

    def clear(self, index: int, position: int) -> None:
        if self.is_dropped(index) or position in self.cleared.get(index, ()):
            return
        if (saving := self.saving(index, position)) > 0:
            self.cleared.setdefault(index, set()).add(position)
            self._unclipped[index] -= saving
            self._shrink(index, "cleared", self._unclipped[index])

    def drop(self, index: int) -> None:
        if self.entries[index].role == "system":
            self.fixed -= self.costs[index]
        self.tokens += self._marker - self.costs[index] - self._reasoning.pop(index, 0)
        self.actions[index], self.costs[index], self._marker = "dropped", 0, 0
        self.just_edited.append(index)

    def _shrink(self, index: int, action: Action, cost: int) -> None:
        if cost < self.costs[index]:
            self.tokens -= self.costs[index] - cost
            self.actions[index], self.costs[index] = action, cost
            self.just_edited.append(index)
