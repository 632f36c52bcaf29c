"""The results of a call's lookups, as input for assembly."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..assembly import AssembleRequest
from ..memories import StoredMemory
from .outcomes import Lookup


def fill_in(request: AssembleRequest, lookups: Sequence[Lookup]) -> AssembleRequest:
    for lookup in lookups:
        if lookup.answer.directive is not None:
            request = replace(request, directive=lookup.answer.directive)
    found = [memory for lookup in lookups for memory in lookup.answer.memories]
    return replace(request, memories=_best_first(found)) if found else request


def characters_found(lookups: Sequence[Lookup]) -> int:
    return sum(
        len(lookup.answer.directive or "") + sum(len(m.content) for m in lookup.answer.memories)
        for lookup in lookups
    )


def _best_first(memories: list[StoredMemory]) -> list[StoredMemory]:
    """Copies of an id stay, for the account, and each gets the groups of all."""
    groups: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
    for memory in memories:
        groups[memory.memory_id] |= memory.conflict_groups
    # Ties go by id, so that the result doesn't depend on which lookup answered first.
    ordered = sorted(memories, key=lambda memory: (-memory.score, memory.memory_id))
    return [replace(memory, conflict_groups=groups[memory.memory_id]) for memory in ordered]
