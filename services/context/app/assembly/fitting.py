"""Chooses which pieces of a string to keep, under either trimming policy."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ..base.messages import Message, MessageEdit
from ..errors import ContextError, budget_too_small
from ..formatter import Pieces, render_message
from ..memories import Candidates, MemoryCosts
from ..trimming.room import UNLIMITED, Room, held_for_memories, until_it_fits
from ..trimming.stable import Cut, Policy, plan_cut
from .costs import PieceCosts, SectionTokens
from .history import StableHistory, links_of
from .oldest_first import History, share_room


class Fitted(NamedTuple):
    pieces: Pieces
    tokens: SectionTokens
    edits: list[MessageEdit]


class StringFitting(Struct, frozen=True, kw_only=True):
    messages: Sequence[Message]
    costs: PieceCosts
    candidates: Candidates
    limit: int
    limit_field: str
    """The field that set the limit, for the error when it is too small."""
    memory_cap: int
    taken_elsewhere: int
    """Room that memories must leave for history that the caller sends itself."""
    fresh_nonce: bool
    asked: int = 0
    """The caller's own limit, while a higher one is tried."""

    def oldest_first(self, memory_share: float) -> Fitted:
        costs, pieces = self.costs, self.costs.pieces
        links = links_of(self.messages, pieces.history)

        def attempt(slack: int) -> tuple[Fitted, int]:
            history = History(links, costs.of_messages)
            needed = sum(costs.sections(pieces.only(set(history.kept), ())))
            if needed > self.limit:
                raise self._too_small(needed)
            room = self.limit - needed - self.taken_elsewhere - slack
            chosen = share_room(room, history, self._memories, self._most(slack), memory_share)
            kept = pieces.only(set(history.kept), set(chosen))
            dropped = (index for index in pieces.history if index not in kept.history)
            edits = [MessageEdit(index, "dropped", costs.of_messages([index])) for index in dropped]
            return self._with_excess(kept, costs.sections(kept), edits)

        return until_it_fits(attempt)

    def stable(self, *, hold_room: bool) -> Fitted:
        costs, pieces = self.costs, self.costs.pieces
        render = partial(render_message, control=costs.tokenizer.control_tokens)
        history = StableHistory(self.messages, pieces.history, render, costs.count)
        held = held_for_memories(self.limit, self.memory_cap) if hold_room else 0
        indexes, free = list(pieces.history), self.limit - costs.besides_history
        whole = costs.of_messages(indexes)

        def attempt(slack: int) -> tuple[Fitted, int]:
            # Each entry is counted with a newline after it, which the last one doesn't have.
            most = free + 1 - slack
            preferred = min(most, free + 1 - held)
            memories = self._memories.total(self._memories.choose(min(held, self._most(slack))))
            room = Room(
                limit=self.limit,
                most=most,
                preferred=preferred,
                marker=history.marker,
                memories=memories,
            )
            cut = Cut()
            if whole > room.uncut:  # only then are the outlines worked out
                cut = plan_cut(history.outlines, history.savings, room, Policy(thins_task=True))
            if cut.needed is not None:
                # That is from the pieces' counts. Trying it raises a higher number if it is short.
                needed = max(cut.needed - 1 + costs.besides_history + slack, self.limit + 1)
                replace(self, limit=needed, asked=self.asked or self.limit).stable(hold_room=False)
                raise self._too_small(needed)
            texts = history.apply(cut)
            edits = [
                MessageEdit(indexes[position], action, history.saved(position, texts))
                for position, action in sorted(cut.actions.items())
            ]
            trimmed = replace(pieces, history=history.with_marker(texts, cut))
            alone = costs.sections(trimmed.only(texts, ()))
            chosen = self._memories.choose(min(self.limit - sum(alone) - slack, self._most(slack)))
            kept = trimmed.only(texts, set(chosen))
            return self._with_excess(kept, costs.sections(kept) if chosen else alone, edits)

        return until_it_fits(attempt)

    def _with_excess(
        self, kept: Pieces, tokens: SectionTokens, edits: list[MessageEdit]
    ) -> tuple[Fitted, int]:
        over_cap = tokens.memories - (self.memory_cap or UNLIMITED)
        return Fitted(kept, tokens, edits), max(sum(tokens) - self.limit, over_cap)

    @property
    def _memories(self) -> MemoryCosts:
        return self.candidates.costs(self.costs.memories, self.costs.memory_overhead)

    def _most(self, slack: int) -> int:
        """What memories may cost. Their cap is on their blocks alone."""
        return (self.memory_cap or UNLIMITED) + self.costs.memory_overhead - slack

    def _too_small(self, needed: int) -> ContextError:
        """A retry draws another nonce, which may cost more than this one."""
        extra = self.costs.dearest_nonce_extra() if self.fresh_nonce else 0
        return budget_too_small(self.limit_field, self.asked or self.limit, needed + extra)
