"""What to look up, and how it went."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..memories import StoredMemory

Source = Literal["directive", "hot_memories", "cold_memories"]
Outcome = Literal["ok", "timeout", "error", "bad_reply", "miss", "wrong_version"]


class StoreError(Exception):
    """`detail` is in our own words: a library's may hold a URL's credentials."""

    def __init__(self, outcome: Outcome, detail: str = "") -> None:
        super().__init__(outcome, detail)
        self.outcome, self.detail = outcome, detail


@dataclass(frozen=True, slots=True)
class Wanted:
    """The ids are lower-case UUIDs, and so safe in a key or a URL."""

    sources: Sequence[Source]
    org_id: str
    agent_id: str
    query: str
    directive_version_id: str


@dataclass(frozen=True, slots=True)
class Answer:
    """What one store said. `rejected` counts the results that were dropped."""

    directive: str | None = None
    memories: Sequence[StoredMemory] = ()
    rejected: int = 0


@dataclass(frozen=True, slots=True)
class Lookup:
    source: Source
    outcome: Outcome
    seconds: float
    detail: str = ""
    answer: Answer = field(default_factory=Answer, repr=False)
