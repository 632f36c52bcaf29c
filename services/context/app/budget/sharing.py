"""How history and memories share the room that the required text leaves."""

from collections.abc import Sequence
from dataclasses import dataclass

from .history import History
from .packing import pack

UNLIMITED = 2**62


@dataclass(frozen=True, slots=True)
class MemoryOffer:
    """The memories that compete for room."""

    costs: Sequence[int]
    scores: Sequence[float]
    cap: int
    """The most that their blocks may cost together."""
    entry_fee: int
    """What the first one adds to other sections: the notice, or a blank line after history."""

    def choose(self, room: int) -> list[int]:
        return pack(self.costs, self.scores, max(0, min(room - self.entry_fee, self.cap)))


def share_room(room: int, history: History, offer: MemoryOffer, memory_share: float) -> list[int]:
    """Grows `history`, and returns the positions in `offer` of the memories that fit beside it."""
    wanted = min(sum(offer.costs), offer.cap) + offer.entry_fee if offer.costs else 0
    room -= history.grow(room - min(wanted, int(room * memory_share)))
    chosen = offer.choose(room)
    if chosen:
        room -= offer.entry_fee + sum(offer.costs[position] for position in chosen)
    # Memories are whole, so they may leave some of their claim, even all of it.
    history.grow(room)
    return chosen


def yield_to_history(room: int, history: History, offer: MemoryOffer) -> list[int]:
    """For history that the caller sends separately: all of it comes first."""
    history.grow(room - history.tokens)
    return [] if history.dropped else offer.choose(room - history.tokens)
