"""An assembled prompt, and the account of what went into it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from .memories import ScoredMemory


@dataclass(slots=True)
class MemoryUsed:
    """One candidate's fate. `rank` is by score, from 1. `tokens` is the cost of its block."""

    memory: ScoredMemory
    rank: int
    tokens: int
    exclusion: Literal["included", "budget", "filter"]


@dataclass(frozen=True, slots=True)
class Timings:
    """Milliseconds spent in each stage."""

    formatting_ms: float
    budget_calculation_ms: float
    ranking_ms: float
    packing_ms: float


@dataclass(frozen=True, slots=True, kw_only=True)
class AssembledContext:
    """The fields mean what those of `AssembleContextResponse` do. No limit is None here."""

    assembled_context: str
    nonce: str
    encoding: str
    tokens_exact: bool
    token_limit: int | None
    directive_tokens: int
    history_tokens: int
    memory_tokens: int
    tool_tokens: int
    messages_dropped: int
    memories_included: int
    memories_used: Sequence[MemoryUsed]
    timings: Timings

    @property
    def tokens_used(self) -> int:
        return self.directive_tokens + self.history_tokens + self.memory_tokens + self.tool_tokens
