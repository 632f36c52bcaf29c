"""Which lookups a request needs, how each one ended, and what they found together."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from msgspec import Struct

from ..errors import field_error
from ..memories import StoredMemory
from ..text import is_blank

Source = Literal["directive", "hot_memories", "cold_memories"]
Outcome = Literal["ok", "timeout", "error", "bad_reply", "miss", "wrong_version"]

_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


@dataclass(frozen=True, slots=True)
class LookupKeys:
    """What the stores are asked. The ids are lower-case UUIDs, and so safe in a key or a URL."""

    sources: Sequence[Source]
    org_id: str
    agent_id: str
    query: str
    directive_version_id: str
    headers: Mapping[str, str] = field(default_factory=dict)


class LookupOptions(Struct, frozen=True, kw_only=True):
    """What a request says about lookups. By default it needs none."""

    has_directive: bool = True
    has_memories: bool = True
    skip_hot_memories: bool = False
    skip_cold_memories: bool = False
    query: str = ""
    query_from_body: bool = False
    """Whether the query is to be the newest user message's text."""
    directive_version_id: str = ""

    @property
    def wants_search(self) -> bool:
        return not (self.has_memories or self.skip_cold_memories)

    def keys(self, org_id: str, agent_id: str, stores: Mapping[Source, bool]) -> LookupKeys | None:
        """Only what the request lacks is looked up. `stores` says which are optional."""
        lacks: dict[Source, bool] = {
            "directive": not self.has_directive,
            "hot_memories": not (self.has_memories or self.skip_hot_memories),
            "cold_memories": self.wants_search and not is_blank(self.query),
        }
        sources = [source for source, lacking in lacks.items() if lacking and source in stores]
        if not sources:
            return None
        for name, value in (("org_id", org_id), ("agent_id", agent_id)):
            if not _UUID.fullmatch(value):
                if all(stores[source] for source in sources):
                    return None
                raise field_error(name, "must be a UUID to be looked up")
        return LookupKeys(
            sources, org_id.lower(), agent_id.lower(), self.query, self.directive_version_id
        )


@dataclass(frozen=True, slots=True)
class LookupResult:
    """What one store said. `rejected` counts the results that were dropped."""

    directive: str | None = None
    memories: Sequence[StoredMemory] = ()
    rejected: int = 0
    mode: str = ""
    """The injection mode that is stored with the directive."""

    @property
    def characters(self) -> int:
        return len(self.directive or "") + sum(len(memory.content) for memory in self.memories)


_NOTHING = LookupResult()


@dataclass(frozen=True, slots=True)
class Lookup:
    """One finished lookup."""

    source: Source
    outcome: Outcome
    seconds: float
    detail: str = ""
    result: LookupResult = field(default_factory=LookupResult, repr=False)


class StoreError(Exception):
    """`detail` is in our own words, because a library's message may hold a URL's credentials."""

    def __init__(self, outcome: Outcome, detail: str = "") -> None:
        super().__init__(outcome, detail)
        self.outcome, self.detail = outcome, detail


def combine(lookups: Sequence[Lookup]) -> LookupResult:
    """The directive, and the memories, best first. An id is listed once, with all of its groups."""
    if not lookups:
        return _NOTHING
    stored = next((one.result for one in lookups if one.source == "directive"), _NOTHING)
    memories = [memory for lookup in lookups for memory in lookup.result.memories]
    groups: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
    for memory in memories:
        groups[memory.memory_id] |= memory.conflict_groups
    # Ties go by id, so that the result doesn't depend on which lookup answered first.
    memories.sort(key=lambda memory: (-memory.score, memory.memory_id))
    best: dict[str, StoredMemory] = {}
    for memory in memories:
        best.setdefault(memory.memory_id, replace(memory, conflict_groups=groups[memory.memory_id]))
    return replace(stored, memories=list(best.values()))
