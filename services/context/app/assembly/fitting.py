"""Chooses which pieces of a string to keep, under either trimming policy."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ..budget.oldest_first import History
from ..budget.replay import Room
from ..budget.sharing import UNLIMITED, MemoryCosts, share_room, until_it_fits
from ..budget.stable import Cut, held_for_memories, trim
from ..errors import ContextError, budget_too_small
from ..formatter import Pieces, render_message
from ..messages import Message, MessageEdit
from .costs import PieceCosts, SectionTokens
from .history import StableHistory, as_turns


class Fitted(NamedTuple):
    pieces: Pieces
    tokens: SectionTokens
    edits: list[MessageEdit]


class Fitting(Struct, frozen=True, kw_only=True):
    messages: Sequence[Message]
    costs: PieceCosts
    scores: Mapping[int, float]
    """Of the memories that compete, best first."""
    limit: int
    limit_field: str
    """The field that set the limit, for the error when it is too small."""
    memory_cap: int
    taken_elsewhere: int
    """Room that memories must leave for history that the caller sends itself."""
    fresh_nonce: bool

    def oldest_first(self, memory_share: float) -> Fitted:
        costs, pieces = self.costs, self.costs.pieces
        turns = as_turns(self.messages, pieces.history)

        def attempt(slack: int) -> tuple[Fitted, int]:
            history = History(turns, costs.of_messages)
            needed = sum(costs.sections(pieces.only(set(history.kept), ())))
            if needed > self.limit:
                raise self._too_small(needed)
            room = self.limit - needed - self.taken_elsewhere - slack
            chosen = share_room(room, history, self._memories(slack), memory_share)
            kept = pieces.only(set(history.kept), set(chosen))
            dropped = (index for index in pieces.history if index not in kept.history)
            edits = [MessageEdit(index, "dropped", costs.of_messages([index])) for index in dropped]
            return self._with_excess(kept, costs.sections(kept), edits)

        return until_it_fits(attempt)

    def stable(self, *, hold_room: bool) -> Fitted:
        costs, pieces = self.costs, self.costs.pieces
        render = partial(render_message, control=costs.tokenizer.control_tokens)
        history = StableHistory(self.messages, pieces.history, render, costs.tokenizer.count)
        held = held_for_memories(self.limit, self.memory_cap) if hold_room else 0
        indexes, free = list(pieces.history), self.limit - costs.besides_history
        whole = costs.of_messages(indexes)

        def attempt(slack: int) -> tuple[Fitted, int]:
            # Each entry is counted with a newline after it, which the last one doesn't have.
            most = free + 1 - slack
            preferred = min(most, free + 1 - held)
            room = Room(limit=self.limit, most=most, preferred=preferred, marker=history.marker)
            cut = trim(history.entries, room, history.savings) if whole > preferred else Cut()
            if cut.needed is not None:
                # That is from the pieces' counts. Trying it raises a higher number if it is short.
                needed = max(cut.needed - 1 + costs.besides_history + slack, self.limit + 1)
                replace(self, limit=needed).stable(hold_room=False)
                raise self._too_small(needed)
            texts = history.apply(cut)
            edits = [
                MessageEdit(indexes[position], action, history.saved(position, texts))
                for position, action in sorted(cut.actions.items())
            ]
            trimmed = replace(pieces, history=history.with_marker(texts))
            alone = costs.sections(trimmed.only(texts, ()))
            chosen = self._memories(slack).choose(self.limit - sum(alone) - slack)
            kept = trimmed.only(texts, set(chosen))
            return self._with_excess(kept, costs.sections(kept) if chosen else alone, edits)

        return until_it_fits(attempt)

    def _with_excess(
        self, kept: Pieces, tokens: SectionTokens, edits: list[MessageEdit]
    ) -> tuple[Fitted, int]:
        over_cap = tokens.memories - (self.memory_cap or UNLIMITED)
        return Fitted(kept, tokens, edits), max(sum(tokens) - self.limit, over_cap)

    def _memories(self, slack: int) -> MemoryCosts:
        return MemoryCosts(
            tokens={index: self.costs.memories[index] for index in self.scores},
            scores=self.scores,
            cap=(self.memory_cap or UNLIMITED) - slack,
            section_overhead=self.costs.memory_overhead,
        )

    def _too_small(self, needed: int) -> ContextError:
        """A retry draws another nonce, which may cost more than this one."""
        extra = self.costs.dearest_nonce_extra() if self.fresh_nonce else 0
        return budget_too_small(self.limit_field, self.limit, needed + extra)
