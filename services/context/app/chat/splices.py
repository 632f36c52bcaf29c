"""Remembers an edit to an item without remembering any of its text.

A splice gives, for each byte of the edited JSON, where to find it: every word in the original, and
only punctuation and our own words in a constant. So the next turn repeats the edit without decoding
the item.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from .placeholders import OWN_WORDS

if TYPE_CHECKING:
    import numpy as np

Splice: TypeAlias = "np.ndarray[Any, Any]"

_PUNCTUATION = b'"{}[]:, '
_AS_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_IN_A_WORD = 255
_AS_OFFSETS = bytes(_PUNCTUATION.find(n) if n in _PUNCTUATION else _IN_A_WORD for n in range(256))
_CONSTANT = _PUNCTUATION + OWN_WORDS.encode()
_MOST_BYTES = 4096


def splice_of(original: bytes, sizes: Sequence[int], edited: bytes) -> "Splice | None":
    """None if the edited item is large, or has a word that the original lacks."""
    import numpy as np

    if len(edited) > _MOST_BYTES:
        return None
    source = _source(original, sizes)
    words = list(filter(None, edited.translate(_AS_SPACES).split(b" ")))
    if -1 in (starts := list(map(source.find, words))):
        return None
    offsets = np.frombuffer(edited.translate(_AS_OFFSETS), np.uint8)
    offsets = offsets.astype(np.min_scalar_type(len(source)))
    lengths = np.array(list(map(len, words)))
    shifts = (starts - (lengths.cumsum() - lengths)).repeat(lengths)
    offsets[offsets == _IN_A_WORD] = shifts + np.arange(len(shifts))
    return offsets


def apply_splice(original: bytes, sizes: Sequence[int], splice: Splice) -> bytes:
    import numpy as np

    return np.frombuffer(_source(original, sizes), np.uint8).take(splice).tobytes()


def _source(original: bytes, sizes: Sequence[int]) -> bytes:
    """`sizes` are those of its results, which their placeholders give."""
    return b"%b%a%b" % (_CONSTANT, sizes, original)
