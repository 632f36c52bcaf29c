"""History that starts at its required messages and grows backwards as room allows."""

from collections.abc import Sequence

from ..formatter import PIECE_BREAK, SECTION_BREAK
from ..messages import Message
from .exchanges import group_messages
from .tokens import count_tokens

# Only sizes the batches that are counted, never a result. A little over English's average, so
# that one batch usually reaches the end of the room.
_CHARACTERS_PER_TOKEN = 5


class History:
    """Counts add up across pieces: both tokenizers split between a newline and a label."""

    def __init__(self, messages: Sequence[Message], pieces: Sequence[str], encoding: str) -> None:
        """`pieces` are the messages as rendered."""
        self._pieces, self._encoding = pieces, encoding
        groups = group_messages((i, message) for i, message in enumerate(messages) if pieces[i])
        self._required, self._optional = groups.required, groups.optional
        self._costs: list[int] = []  # of the first optional groups; the rest may never be counted
        self._kept = 0

        self.tokens = 0
        """What the kept messages cost at the end of a prompt."""
        self.break_tokens = 0
        """What the blank line adds to that when another section follows."""
        if self._required:
            *earlier, last = self._required
            texts = [self._text(earlier), pieces[last], pieces[last] + SECTION_BREAK]
            body, ending, broken_ending = count_tokens(texts, encoding)
            self.tokens, self.break_tokens = body + ending, broken_ending - ending

    def grow(self, room: int) -> int:
        """Keep older messages while they fit in `room` more tokens. Returns the tokens taken."""
        taken = 0
        while self._kept < len(self._optional):
            if self._kept == len(self._costs):
                self._count_ahead(room - taken)
            if taken + self._costs[self._kept] > room:
                break
            taken += self._costs[self._kept]
            self._kept += 1
        self.tokens += taken
        return taken

    @property
    def dropped(self) -> int:
        return sum(map(len, self._optional[self._kept :]))

    def kept_pieces(self) -> list[str]:
        optional = (index for group in self._optional[: self._kept] for index in group)
        return [self._pieces[index] for index in sorted([*self._required, *optional])]

    def _count_ahead(self, room: int) -> None:
        texts, characters = [], 0
        for position in range(len(self._costs), len(self._optional)):
            texts.append(self._text(self._optional[position]))
            characters += len(texts[-1])
            if characters > room * _CHARACTERS_PER_TOKEN:
                break
        self._costs += count_tokens(texts, self._encoding)

    def _text(self, indexes: list[int]) -> str:
        return "".join([self._pieces[index] + PIECE_BREAK for index in indexes])
