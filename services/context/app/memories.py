"""Memories: untrusted text that was remembered from earlier conversations."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .errors import field_error

# Scores travel as 32-bit floats. The bound also keeps their sums finite.
_MAX_SCORE = 3.4028235e38
_CONTROL_OR_LINE_BREAK = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


@dataclass(slots=True)
class ScoredMemory:
    """A memory, and how much it is worth including (finite, 0 or more)."""

    memory_id: str
    content: str
    category: str = ""
    score: float = 1.0


@dataclass(slots=True, kw_only=True)
class StoredMemory(ScoredMemory):
    """One from the memory service. Of those that share a conflict group, only the best is used."""

    similarity: float
    confidence: float
    conflict_groups: frozenset[str]


@dataclass(frozen=True, slots=True)
class PackedMemories:
    """The memories chosen for one prompt."""

    memories: Sequence[ScoredMemory] = ()


def fits_in_a_tag(value: str) -> bool:
    """Whether an id or a category leaves its opening tag on one line."""
    return value.isprintable() or not _CONTROL_OR_LINE_BREAK.search(value)


def check_memories(memories: Iterable[ScoredMemory]) -> None:
    for index, memory in enumerate(memories):
        if not fits_in_a_tag(memory.memory_id + memory.category):
            field = "category" if fits_in_a_tag(memory.memory_id) else "memory_id"
            raise field_error(
                f"memories[{index}].{field}", "must have no control characters or line breaks"
            )
        if not 0 <= memory.score <= _MAX_SCORE:
            raise field_error(f"memories[{index}].score", "must be finite, and 0 or more")
