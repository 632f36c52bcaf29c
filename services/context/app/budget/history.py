"""History that starts at its required messages and grows backwards as room allows."""

from collections.abc import Sequence

from ..formatter import PIECE_BREAK, SECTION_BREAK
from ..messages import Message
from .exchanges import group_messages
from .tokens import count_one


class History:
    """Counts add up across pieces: both tokenizers split between a newline and a label."""

    def __init__(self, messages: Sequence[Message], pieces: Sequence[str], encoding: str) -> None:
        """`pieces` are the messages as rendered."""
        self._pieces, self._encoding = pieces, encoding
        groups = group_messages((i, message) for i, message in enumerate(messages) if pieces[i])
        self._kept, self._optional = groups.required, groups.optional
        # Only the next group is ever counted ahead, so old history costs nothing to drop.
        self._next_cost: int | None = None

        self.tokens = 0
        """What the kept messages cost at the end of a prompt."""
        self.break_tokens = 0
        """What the blank line adds to that when another section follows."""
        if self._kept:
            *earlier, last = self._kept
            ending = count_one(pieces[last], encoding)
            self.tokens = self._cost(earlier) + ending
            self.break_tokens = count_one(pieces[last] + SECTION_BREAK, encoding) - ending

    def grow(self, room: int) -> int:
        """Keep older messages while they fit in `room` more tokens. Returns the tokens taken."""
        taken = 0
        while self._optional:
            if self._next_cost is None:
                self._next_cost = self._cost(self._optional[-1])
            if taken + self._next_cost > room:
                break
            taken += self._next_cost
            self._kept += self._optional.pop()
            self._next_cost = None
        self.tokens += taken
        return taken

    @property
    def dropped(self) -> int:
        return sum(map(len, self._optional))

    def kept_pieces(self) -> list[str]:
        return [self._pieces[index] for index in sorted(self._kept)]

    def _cost(self, indexes: list[int]) -> int:
        text = "".join([self._pieces[index] + PIECE_BREAK for index in indexes])
        return count_one(text, self._encoding)
