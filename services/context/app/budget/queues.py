"""The steps that may be dropped and the results that may be cleared, each oldest first.

A step may not be dropped while anything holds it: being the newest, the opening system messages,
the task, the newest request, a kept result, or a later call to a tool that it loads. Most holds
end, and the step then rejoins the queue in its old place.
"""

from bisect import bisect_left, insort
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from .entries import Entry, Tool


class ResultAt(NamedTuple):
    entry: int
    position: int
    """Among that entry's results."""


class Queues:
    def __init__(self, entries: Sequence[Entry]) -> None:
        """`entries` may grow."""
        self._entries = entries
        self.steps: list[list[int]] = []
        self.free_steps: list[int] = []
        """Their numbers."""
        self.results: list[ResultAt] = []
        self.next_result = 0
        """All before it in `results` have been cleared, or passed over."""
        self.kept: dict[ResultAt, int] = {}
        """Each kept result, and the number of its step."""
        self.plain_request: int | None = None
        """The newest request that has no results beside it."""
        self.request: int | None = None

        self._holds: list[int] = []
        self._holders: dict[str, int] = {}
        self._latest: dict[Tool, ResultAt] = {}
        self._no_longer_kept: deque[ResultAt] = deque()
        self._tool_of: dict[Hashable, Tool | None] = {}
        self._loaded_in: dict[int, int] = {}
        self._needs: dict[int, list[int]] = defaultdict(list)
        self._has_task = False

    def add(self, step: list[int]) -> None:
        number = len(self.steps)
        self.steps.append(step)
        self._holds.append(0)
        self._pass_on("newest step", number)
        for index in step:
            entry = self._entries[index]
            opens = index == 0 and entry.role == "system"
            if opens or entry.pinned or (entry.role == "user" and not self._has_task):
                self._holds[number] += 1
                self._has_task |= entry.role == "user"
            if entry.is_request:
                self._add_request(index, number)
            if entry.calls:
                self._add_calls(entry, number)
            for position in range(len(entry.results)):
                self._add_result(ResultAt(index, position), number)
            for tool in entry.loads:
                self._loaded_in[tool] = number

    def oldest_spared(self, spared: int) -> ResultAt:
        at = max(self.next_result, len(self.results) - spared)
        return self.results[at] if at < len(self.results) else ResultAt(len(self._entries), 0)

    def take_result(self, before: ResultAt) -> ResultAt | None:
        if self._no_longer_kept:
            return self._no_longer_kept.popleft()
        while self.next_result < len(self.results) and self.results[self.next_result] < before:
            self.next_result += 1
            if (result := self.results[self.next_result - 1]) not in self.kept:
                return result
        return None

    def take_step(self) -> list[int]:
        number = self.free_steps.pop(0)
        for loader in self._needs.pop(number, ()):
            self._release(loader)
        return self.steps[number]

    def is_one_of_many(self, result: ResultAt) -> bool:
        """Of a kept result: whether its tool has a newer one."""
        return result not in self._latest.values()

    def stop_keeping(self, result: ResultAt) -> None:
        self._release(self.kept.pop(result))
        if self.next_result and result <= self.results[self.next_result - 1]:
            self._no_longer_kept.append(result)

    def _add_request(self, index: int, number: int) -> None:
        self.request = index
        self._pass_on("request", number)
        if not self._entries[index].results:
            self.plain_request = index
            self._pass_on("plain request", number)

    def _add_calls(self, entry: Entry, number: int) -> None:
        self._tool_of.update(entry.calls)
        for tool in filter(None, entry.calls.values()) if self._loaded_in else ():
            if (loader := self._loaded_in.get(tool.name, number)) != number:
                self._needs[number].append(loader)
                self._hold(loader)

    def _add_result(self, result: ResultAt, number: int) -> None:
        self.results.append(result)
        about = self._entries[result.entry].results[result.position]
        tool = about.tool or self._tool_of.get(about.call)
        if tool and (tool.keeps_all or tool.keeps_latest):
            self.kept[result] = number
            self._holds[number] += 1
            if not tool.keeps_all and self._latest.get(tool) in self.kept:
                self.stop_keeping(self._latest[tool])
            self._latest[tool] = result

    def _pass_on(self, hold: str, number: int) -> None:
        """Of a hold that only one step has at a time."""
        self._holds[number] += 1
        if hold in self._holders:
            self._release(self._holders[hold])
        self._holders[hold] = number

    def _hold(self, number: int) -> None:
        at = bisect_left(self.free_steps, number)
        if self.free_steps[at : at + 1] == [number]:
            del self.free_steps[at]
        elif not self._holds[number]:  # it has been dropped, and so must never be free again
            self._holds[number] += 1
        self._holds[number] += 1

    def _release(self, number: int) -> None:
        self._holds[number] -= 1
        if not self._holds[number]:
            insort(self.free_steps, number)
