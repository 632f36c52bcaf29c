"""Ranks memories, and sets aside those that should not compete for room."""

from collections.abc import Sequence

from ..memories import ScoredMemory, StoredMemory
from ..text import is_blank


def by_score(memories: Sequence[ScoredMemory]) -> list[int]:
    """Indexes from the highest score down, ties in request order."""
    scores = [memory.score for memory in memories]
    return sorted(range(len(scores)), key=scores.__getitem__, reverse=True)


def eligible(memories: Sequence[ScoredMemory], ranked: list[int], most: int) -> list[int]:
    """`ranked` less blanks, copies of an id, conflicts' losers, and all past `most` (0: no cap)."""
    kept = []
    ids: set[str] = set()
    groups: set[str] = set()
    for index in ranked:
        memory = memories[index]
        if memory.memory_id in ids or is_blank(memory.content):
            continue
        if isinstance(memory, StoredMemory):
            if groups & memory.conflict_groups:
                continue
            groups |= memory.conflict_groups
        if memory.memory_id:
            ids.add(memory.memory_id)
        kept.append(index)
    return kept[: most or None]
