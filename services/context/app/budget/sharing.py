"""How history and memories share the room that the required text leaves."""

from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from msgspec import Struct

from .oldest_first import History
from .packing import pack

T = TypeVar("T")

UNLIMITED = 2**62


class MemoryCosts(Struct, frozen=True):
    """The memories that compete for room, best first, keyed by their index in the request."""

    tokens: Mapping[int, int]
    scores: Mapping[int, float]
    cap: int
    """The most that their blocks may cost together."""
    section_overhead: int
    """What the first one adds besides its block: the notice, or a blank line after history."""

    def choose(self, room: int) -> list[int]:
        room = max(0, min(room - self.section_overhead, self.cap))
        indexes = list(self.tokens)
        positions = pack(list(self.tokens.values()), list(self.scores.values()), room)
        return [indexes[position] for position in positions]

    def total(self, chosen: Collection[int]) -> int:
        return self.section_overhead + sum(map(self.tokens.__getitem__, chosen)) if chosen else 0


def share_room(room: int, history: History, memories: MemoryCosts, share: float) -> list[int]:
    """Grows `history`, and returns the memories that fit beside it. They may claim `share`."""
    wanted = min(memories.total(memories.tokens), memories.cap + memories.section_overhead)
    room -= history.grow(room - min(wanted, int(room * share)))
    chosen = memories.choose(room)
    # A memory is whole or absent, so some of the claim may be unused. History gets that back.
    history.grow(room - memories.total(chosen))
    return chosen


def until_it_fits(attempt: Callable[[int], tuple[T, int]]) -> T:
    """Pieces' costs may add up a little differently once they are joined, so a result can be over.

    `attempt(slack)` leaves that much room unused, and returns its result and its excess.
    """
    slack = 0
    while True:
        result, excess = attempt(slack)
        if excess <= 0:
            return result
        slack = 2 * slack + excess
