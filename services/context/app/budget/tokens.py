"""Exact token counts. The only module that knows which tokenizer library we use.

Special-token text counts as ordinary text.
"""

import toktok

from ..errors import ContextError, field_error

ENCODINGS = ("o200k_base", "cl100k_base")


def load_encodings() -> None:
    """Loading takes most of a second, which no request should pay."""
    for encoding in ENCODINGS:
        count_tokens([], encoding)


def count_tokens(texts: list[str], encoding: str) -> list[int]:
    """For many texts: it gives up the GIL once, but costs about 30 µs to start."""
    try:
        return toktok.batch_count(texts, encoding, threads=1)
    except UnicodeEncodeError:
        raise _lone_surrogate() from None


def count_one(text: str, encoding: str) -> int:
    try:
        # Private by name, but toktok's documented way to a single count. Its version is pinned.
        count: int = toktok._encoding(encoding).count(text)
    except UnicodeEncodeError:
        raise _lone_surrogate() from None
    return count


def _lone_surrogate() -> ContextError:
    return field_error("request", "has a lone surrogate, which UTF-8 cannot carry")
