"""What each rendered piece adds to the token count of an assembled string.

With OpenAI's tokenizers the counts add up exactly, because they always split between a newline
and the label or tag that starts the next piece. The head ends in "." and a block in ">", and each
of those is one token with or without the newlines after it. With any other tokenizer the pieces'
counts only guide the choice, and `sections` counts the string itself.
"""

from typing import NamedTuple

from ..formatter import PIECE_BREAK, SECTION_BREAK, Pieces
from ..tokens.tokenizers import Tokenizer


class SectionTokens(NamedTuple):
    """A section includes the blank line after it."""

    directive: int
    history: int
    memories: int
    tools: int


class PieceCosts:
    def __init__(self, pieces: Pieces, tokenizer: Tokenizer) -> None:
        self.pieces, self.tokenizer = pieces, tokenizer
        self._count, self._adds_up = tokenizer.count, tokenizer.adds_up
        self._head = self._count(pieces.head)
        self._tools = self._count(pieces.tools)
        self._last = max(pieces.history, default=None)
        self._after_history = 0
        if self._last is not None:
            last = pieces.history[self._last]
            self._after_history = self._count(last + SECTION_BREAK) - self._count(last)
        ending = "" if self._adds_up else PIECE_BREAK
        self.memories = {
            index: self._count(block + ending) for index, block in pieces.memories.items()
        }

    @property
    def memory_overhead(self) -> int:
        """What the first memory adds besides its block."""
        notice = 0 if self.pieces.has_directive else self._head
        return notice + (0 if self.pieces.tools else self._after_history)

    @property
    def besides_history(self) -> int:
        """What the string costs with no history and no memories."""
        return self._tools + (self._head if self.pieces.has_directive else 0)

    def dearest_nonce_extra(self) -> int:
        """How much more the directive's notice could cost with another nonce of this length."""
        head, nonce = self.pieces.head, self.pieces.nonce
        if not self.pieces.has_directive:
            return 0
        # At worst each character is a token, and so is the quote on either side.
        before, _, after = head.rpartition(f'"{nonce}"')
        return max(0, self._count(before) + len(nonce) + 2 + self._count(after) - self._head)

    def of_messages(self, indexes: list[int]) -> int:
        """Each with the newline after it, which the conversation's last message doesn't have."""
        text = "".join([self.pieces.history[index] + PIECE_BREAK for index in sorted(indexes)])
        return self._count(text.removesuffix(PIECE_BREAK) if self._last in indexes else text)

    def sections(self, kept: Pieces, history_tokens: int) -> SectionTokens:
        """The exact count of `kept`, whose messages cost `history_tokens` by `of_messages`."""
        if not self._adds_up:
            return self.recount(kept)
        return SectionTokens(
            self._head if kept.has_directive or kept.memories else 0,
            history_tokens + (self._after_history if kept.memories or kept.tools else 0),
            sum(map(self.memories.__getitem__, kept.memories)),
            self._tools,
        )

    def recount(self, kept: Pieces) -> SectionTokens:
        """Each section costs what it adds to the count of the string up to there."""
        sections, tokens, text = kept.sections(), [0, 0, 0, 0], ""
        for index, section in enumerate(sections):
            if section:
                text += section + (SECTION_BREAK if any(sections[index + 1 :]) else "")
                tokens[index] = self._count(text) - sum(tokens)
        return SectionTokens(*tokens)
