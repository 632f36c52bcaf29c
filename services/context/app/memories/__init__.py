"""Memories, which are untrusted text from earlier conversations, and choosing among them."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from ..base.text import is_blank
from ..errors import field_error
from .packing import pack

# Scores travel as 32-bit floats. The bound also keeps their sums finite.
_MAX_SCORE = 3.4028235e38
_CONTROL_OR_LINE_BREAK = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


@dataclass(slots=True)
class ScoredMemory:
    """A memory, and how much it is worth including. A negative score is packed as 0."""

    memory_id: str
    content: str
    category: str = ""
    score: float = 1.0


@dataclass(slots=True, kw_only=True)
class StoredMemory(ScoredMemory):
    """One from a store. Of those that share a conflict group, only the best is used."""

    similarity: float = 0
    confidence: float = 0
    conflict_groups: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class PackedMemories:
    """The memories chosen for one prompt."""

    memories: Sequence[ScoredMemory] = ()


@dataclass(slots=True)
class MemoryUsed:
    """One candidate's fate. `rank` is by score, from 1. `tokens` is the cost of its block."""

    memory: ScoredMemory
    rank: int
    tokens: int
    exclusion: Literal["included", "budget", "filter", "next_turn"]


def fits_in_a_tag(value: str) -> bool:
    """Whether an id or a category leaves its opening tag on one line."""
    return value.isprintable() or not _CONTROL_OR_LINE_BREAK.search(value)


def check_memories(memories: Iterable[ScoredMemory]) -> None:
    for index, memory in enumerate(memories):
        if not hasattr(memory, "memory_id"):
            raise field_error(f"memories[{index}]", "must be a ScoredMemory")
        if not fits_in_a_tag(memory.memory_id + memory.category):
            field = "category" if fits_in_a_tag(memory.memory_id) else "memory_id"
            raise field_error(
                f"memories[{index}].{field}", "must have no control characters or line breaks"
            )
        if not abs(memory.score) <= _MAX_SCORE:
            raise field_error(f"memories[{index}].score", "must be finite")


class MemoryCosts(Struct, frozen=True):
    """The memories that compete for room, best first, by their index in the request."""

    tokens: Mapping[int, int]
    scores: Mapping[int, float]
    overhead: int
    """What the first one adds besides its block: the notice, or a blank line after history."""

    def choose(self, room: int) -> list[int]:
        """The best that fit in `room`, with their overhead."""
        indexes, room = list(self.tokens), max(0, room - self.overhead)
        positions = pack(list(self.tokens.values()), list(self.scores.values()), room)
        return [indexes[position] for position in positions]

    def total(self, chosen: Collection[int]) -> int:
        return self.overhead + sum(self.tokens[index] for index in chosen) if chosen else 0


class Candidates:
    """A request's memories, ranked, less those that should not compete for room."""

    def __init__(self, memories: Sequence[ScoredMemory], most: int, distinct: bool) -> None:
        """Only the best `most` compete; 0 is no cap. `distinct`: nor does a copy of a text."""
        self._memories, self._distinct = memories, distinct
        scores = [memory.score for memory in memories]
        self._ranked = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
        self.scores = {index: max(scores[index], 0) for index in self._eligible()[: most or None]}
        """Those that compete, best first, by their index in the request."""

    def costs(self, tokens: Mapping[int, int], overhead: int) -> MemoryCosts:
        return MemoryCosts({index: tokens[index] for index in self.scores}, self.scores, overhead)

    def account(self, tokens: Mapping[int, int], included: Iterable[int]) -> list[MemoryUsed]:
        """Every memory's fate: those `included`, in that order, then the rest by rank."""
        fates = {
            index: MemoryUsed(
                self._memories[index],
                rank,
                tokens[index],
                "budget" if index in self.scores else "filter",
            )
            for rank, index in enumerate(self._ranked, start=1)
        }
        first = [fates.pop(index) for index in included]
        for used in first:
            used.exclusion = "included"
        return first + list(fates.values())

    def _eligible(self) -> list[int]:
        """Leaves out blanks, lower-scored copies, and the losers of conflicts."""
        kept = []
        ids: set[str] = set()
        groups: set[str] = set()
        texts: set[str] = set()
        for index in self._ranked:
            memory = self._memories[index]
            if memory.memory_id in ids or is_blank(memory.content):
                continue
            if self._distinct and memory.content.strip() in texts:
                continue
            if isinstance(memory, StoredMemory):
                if groups & memory.conflict_groups:
                    continue
                groups |= memory.conflict_groups
            if memory.memory_id:
                ids.add(memory.memory_id)
            if self._distinct:
                texts.add(memory.content.strip())
            kept.append(index)
        return kept
