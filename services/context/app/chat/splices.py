"""Remembers an edit to an item without remembering any of its text.

A splice gives, for each byte of the edited JSON, where to find it: every word in the original, and
only punctuation and our own words in a constant. So the next turn repeats the edit without decoding
the item.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .placeholders import OWN_WORDS

Splice = np.ndarray[Any, Any]

_PUNCTUATION = b'"{}[]:, '
_AS_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_OFFSET_OF_PUNCTUATION = np.array([_PUNCTUATION.find(byte) for byte in range(256)])
_CONSTANT = _PUNCTUATION + OWN_WORDS.encode()
_MOST_BYTES = 4096


def splice_of(original: bytes, sizes: Sequence[int], edited: bytes) -> Splice | None:
    """None if the edited item is large, or has a word that the original lacks."""
    if len(edited) > _MOST_BYTES:
        return None
    source = _source(original, sizes)
    words = list(filter(None, edited.translate(_AS_SPACES).split(b" ")))
    if -1 in (starts := list(map(source.find, words))):
        return None
    offsets: Splice = _OFFSET_OF_PUNCTUATION.take(np.frombuffer(edited, np.uint8))
    lengths = np.array(list(map(len, words)))
    shifts = (starts - (lengths.cumsum() - lengths)).repeat(lengths)
    offsets[offsets < 0] = shifts + np.arange(len(shifts))
    return offsets.astype(np.min_scalar_type(len(source)))


def apply_splice(original: bytes, sizes: Sequence[int], splice: Splice) -> bytes:
    return np.frombuffer(_source(original, sizes), np.uint8).take(splice).tobytes()


def _source(original: bytes, sizes: Sequence[int]) -> bytes:
    """`sizes` are those of its results, which their placeholders give."""
    return b"%b%a%b" % (_CONSTANT, sizes, original)
