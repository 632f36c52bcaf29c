"""Exact token counts. The only module that knows which tokenizer library we use."""

import toktok

from ..errors import field_error

ENCODINGS = ("o200k_base", "cl100k_base")


def load_encodings() -> None:
    """Loading takes most of a second, which no request should pay."""
    for encoding in ENCODINGS:
        count_tokens([], encoding)


def count_tokens(texts: list[str], encoding: str) -> list[int]:
    """Special-token text counts as ordinary text. Batch: a call costs as much as 3 KB of text."""
    try:
        return toktok.batch_count(texts, encoding, threads=1)
    except UnicodeEncodeError:
        raise field_error("request", "has a lone surrogate, which UTF-8 cannot carry") from None
