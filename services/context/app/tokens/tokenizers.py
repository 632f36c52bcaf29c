"""Token counts. The only module that knows which tokenizer library we use."""

import toktok

from ..errors import field_error

ENCODINGS = ("o200k_base", "cl100k_base")


class Tokenizer:
    """Counts special-token text as ordinary text."""

    def __init__(self, name: str) -> None:
        """Loading takes about half a second, so make these at start-up."""
        self.name = name
        # Private by name, but toktok's documented way to a single count. Its version is pinned.
        self._encoding = toktok._encoding(name)

    def count(self, text: str) -> int:
        try:
            count: int = self._encoding.count(text)
        except UnicodeEncodeError:
            raise field_error("request", "has a lone surrogate, which UTF-8 cannot carry") from None
        return count
