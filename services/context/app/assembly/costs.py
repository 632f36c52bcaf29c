"""What each rendered piece adds to the token count of an assembled string.

With OpenAI's tokenizers the counts add up exactly, because they always split between a newline and
the label or tag that starts the next piece. The head ends in "." and a block in ">", and each of
those is one token with or without the newlines after it. With any other tokenizer the pieces'
counts only guide the choice, and `sections` counts the string itself.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ..base.cache import TenantCache
from ..formatter import PIECE_BREAK, SECTION_BREAK, Pieces
from ..markup.memory_tags import block_start
from ..tokens.tokenizers import Tokenizer

_SHORTEST_CACHED = 512  # characters: counting a shorter text is no slower than looking it up


class SectionTokens(NamedTuple):
    """A section includes the blank line after it."""

    directive: int
    history: int
    memories: int
    tools: int


class PieceCosts:
    def __init__(self, pieces: Pieces, tokenizer: Tokenizer, cache: TenantCache) -> None:
        self.pieces, self.tokenizer, self._cache = pieces, tokenizer, cache
        self._head = self.count(pieces.head)
        self._tools = self.count(pieces.tools)
        self._lines: dict[str, int] = {}
        self._last = max(pieces.history, default=None)
        # The start, with its fresh nonce, is counted apart, so that the rest can be cached.
        start = block_start(pieces.nonce)
        start_tokens, ending = self.count(start), "" if tokenizer.adds_up else PIECE_BREAK
        self.memories = {
            index: start_tokens + self.count(block[len(start) :] + ending)
            for index, block in pieces.memories.items()
        }

    def count(self, text: str) -> int:
        if len(text) < _SHORTEST_CACHED:
            return self.tokenizer.count(text)
        # "ab" and "\u6261" have the same hash, so the length is in the key.
        inputs = self.tokenizer, text, len(text)
        return self._cache.find(int, inputs, lambda: self.tokenizer.count(text))

    @property
    def memory_overhead(self) -> int:
        """What the first memory adds besides its block: the notice, or a blank line."""
        pieces = self.pieces
        overhead = 0 if pieces.has_directive else self._head
        if self._last is not None and not pieces.tools:
            last = pieces.history[self._last]
            overhead += self._line(last, SECTION_BREAK) - self._line(last, "")
        return overhead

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
        return max(0, self.count(before) + len(nonce) + 2 + self.count(after) - self._head)

    def of_messages(self, indexes: Iterable[int]) -> int:
        """Each with the newline after it."""
        return sum([self._line(self.pieces.history[index], PIECE_BREAK) for index in indexes])

    def sections(self, kept: Pieces) -> SectionTokens:
        """The exact count of the string that `kept` would make."""
        if not self.tokenizer.adds_up:
            return self._recount(kept)
        history = 0
        if kept.history:
            *earlier, last = kept.history.values()
            history = sum([self._line(piece, PIECE_BREAK) for piece in earlier])
            history += self._line(last, SECTION_BREAK if kept.memories or kept.tools else "")
        return SectionTokens(
            self._head if kept.has_directive or kept.memories else 0,
            history,
            sum(map(self.memories.__getitem__, kept.memories)),
            self._tools,
        )

    def _line(self, piece: str, ending: str) -> int:
        if (text := piece + ending) not in self._lines:
            self._lines[text] = self.count(text)
        return self._lines[text]

    def _recount(self, kept: Pieces) -> SectionTokens:
        """Each section costs what it adds to the count of the string up to there."""
        sections, tokens, text = kept.sections(), [0, 0, 0, 0], ""
        for index, section in enumerate(sections):
            if section:
                text += section + (SECTION_BREAK if any(sections[index + 1 :]) else "")
                tokens[index] = self.count(text) - sum(tokens)
        return SectionTokens(*tokens)
