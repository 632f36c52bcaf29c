"""Which lookups a request needs, how each one ended, and what they found together."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from msgspec import Struct

from ..base.text import UUID, canonical_id, is_blank
from ..errors import field_error
from ..memories import StoredMemory

Source = Literal["directive", "hot_memories", "cold_memories", "memory_search", "journal"]
Outcome = Literal["ok", "timeout", "error", "bad_reply", "miss", "wrong_version"]

SEARCHES = ("cold_memories", "memory_search")


@dataclass(frozen=True, slots=True)
class LookupKeys:
    """What the stores are asked. For IBEX's, the ids are UUIDs, and so safe in a key or a URL."""

    sources: Sequence[Source]
    org_id: str
    agent_id: str
    query: str
    directive_version_id: str
    user_id: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)


class LookupOptions(Struct, frozen=True, kw_only=True):
    """What a request says about lookups. By default it needs none."""

    has_directive: bool = True
    has_memories: bool = True
    skip_hot_memories: bool = False
    skip_cold_memories: bool = False
    query: str = ""
    user_id: str = ""
    directive_version_id: str = ""

    @property
    def wants_search(self) -> bool:
        return not (self.has_memories or self.skip_cold_memories)

    def sources(self, org_id: str, agent_id: str, stores: Collection[Source]) -> list[Source]:
        """Those of `stores` that may have what the request lacks."""
        is_named = bool(org_id and agent_id)
        lacks: dict[Source, bool] = {
            "directive": is_named and not self.has_directive,
            "hot_memories": is_named and not (self.has_memories or self.skip_hot_memories),
            "cold_memories": is_named and self.wants_search,
            "memory_search": bool(self.user_id) and self.wants_search,
        }
        return [source for source, lacking in lacks.items() if lacking and source in stores]

    def uses_stored_memories(self, org_id: str, agent_id: str, stores: Collection[Source]) -> bool:
        """Even if this call has nothing to search by, or is a fallback, others have had them."""
        return any(source != "directive" for source in self.sources(org_id, agent_id, stores))

    def keys(
        self, org_id: str, agent_id: str, stores: Mapping[Source, bool], words: str = ""
    ) -> LookupKeys | None:
        """`stores` says which are optional. `words` stand in for a blank `query`."""
        query = words if is_blank(self.query) else self.query
        sources = self.sources(org_id, agent_id, stores)
        sources = [source for source in sources if source not in SEARCHES or not is_blank(query)]
        for name, value in (("org_id", org_id), ("agent_id", agent_id)):
            if not UUID.fullmatch(value):
                if not all(stores[source] for source in sources if source != "memory_search"):
                    raise field_error(name, "must be a UUID to be looked up")
                sources = [source for source in sources if source == "memory_search"]
        ids = canonical_id(org_id), canonical_id(agent_id)
        keys = LookupKeys(sources, *ids, query, self.directive_version_id, self.user_id)
        return keys if sources else None


@dataclass(frozen=True, slots=True)
class LookupResult:
    """What one store said. `rejected` counts the results that were dropped."""

    directive: str | None = None
    memories: Sequence[StoredMemory] = ()
    rejected: int = 0
    mode: str = ""
    """The injection mode that is stored with the directive."""
    version_id: str = ""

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
    best: dict[str | int, StoredMemory] = {}
    for rank, memory in enumerate(memories):
        grouped = replace(memory, conflict_groups=groups[memory.memory_id])
        best.setdefault(memory.memory_id or rank, grouped)
    return replace(stored, memories=list(best.values()))
