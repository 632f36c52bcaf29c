"""The room that a conversation's history has, in tokens, once all else is paid for."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct

T = TypeVar("T")

UNLIMITED = 2**62
_MOST_HELD = 2000


class Room(Struct, frozen=True, kw_only=True):
    limit: int
    """The limit on the whole call."""
    most: int
    """What the messages may cost."""
    preferred: int
    """What they should cost, to leave the room that is held for memories."""
    marker: int
    """The cost of saying that something was dropped."""
    spare: int = 0
    """What this call may have beyond `most`, though the next one may not."""
    memories: int = 0
    """What the memories really need of the room that is held for them."""
    thinking: Sequence[int] = ()
    """The same for bound thinking, up to each message."""

    @property
    def uncut(self) -> int:
        """What the messages may cost on this call, beside its memories."""
        return self.most + self.spare - self.memories

    def fits_uncut(self, tokens: int, last: int = -1) -> bool:
        """For the messages up to the index `last`."""
        return tokens + (self.thinking[last] if self.thinking else 0) <= self.uncut


NO_LIMIT = Room(limit=UNLIMITED, most=UNLIMITED, preferred=UNLIMITED, marker=0)


def held_for_memories(limit: int | None, cap: int) -> int:
    """A fixed room, so that the memories' changing size never moves the cut."""
    return cap or min((limit or 0) // 10, _MOST_HELD)


def until_it_fits(attempt: Callable[[int], tuple[T, int]]) -> T:
    """Costs may add up a little differently once texts are joined, so a result can be over.

    `attempt(slack)` leaves that much room unused, and returns its result and its excess.
    """
    slack = 0
    while True:
        result, excess = attempt(slack)
        if excess <= 0:
            return result
        slack = 2 * slack + excess
