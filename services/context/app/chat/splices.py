"""Remembers how a result was cleared without remembering any of its text.

A splice gives the span of the item that a placeholder replaces. For each byte that goes there, it
says where to find it: every word in that span, and only punctuation and our own words in a
constant. So the next turn repeats the edit without decoding the item.
"""

from collections.abc import Iterable
from itertools import accumulate
from operator import sub
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from ..apis import APIS
from ..apis.placeholders import OWN_WORDS

if TYPE_CHECKING:
    import numpy as np

_PUNCTUATION = b'"{}[]:, /'  # with the slash, which some encoders escape
_AS_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_IN_A_WORD = 255
_AS_OFFSETS = bytes(_PUNCTUATION.find(n) if n in _PUNCTUATION else _IN_A_WORD for n in range(256))
_API_WORDS = sorted({word for api in APIS.values() for word in api.clearing_words})
_CONSTANT = _PUNCTUATION + " ".join([OWN_WORDS, *_API_WORDS]).encode()
_MOST_BYTES = 8192
_MOST_WORDS = 512  # each may take a search through the whole span


class Splice(Struct, gc=False):
    start: int
    stop: int
    result: int
    """Its position among the item's results."""
    size: int
    """In tokens, as the placeholder gives it."""
    offsets: "np.ndarray[Any, Any]"


def splice_of(item: bytes, span: slice, new: bytes, *, result: int, size: int) -> Splice | None:
    """None if `new` is large, or has a word that the span lacks."""
    import numpy as np

    if len(new) > _MOST_BYTES or len(words := new.translate(_AS_SPACES).split()) > _MOST_WORDS:
        return None
    source = _source(item[span], size)
    if -1 in (starts := list(map(source.find, words))):
        return None
    offsets = np.frombuffer(new.translate(_AS_OFFSETS), np.uint8)
    offsets = offsets.astype(np.min_scalar_type(len(source)))
    lengths = list(map(len, words))
    shifts = np.array(list(map(sub, starts, accumulate(lengths, initial=0)))).repeat(lengths)
    offsets[offsets == _IN_A_WORD] = shifts + np.arange(len(shifts))
    return Splice(span.start, span.stop, result, size, offsets)


def apply_splices(item: bytes, splices: Iterable[Splice]) -> bytes:
    """The splices must be in the order of their spans. The rest of the item keeps its bytes."""
    import numpy as np

    pieces: list[bytes] = []
    at = 0
    for splice in splices:
        source = np.frombuffer(_source(item[splice.start : splice.stop], splice.size), np.uint8)
        pieces += item[at : splice.start], source.take(splice.offsets).tobytes()
        at = splice.stop
    return b"".join([*pieces, item[at:]])


def _source(old: bytes, size: int) -> bytes:
    return b"%b%d%b" % (_CONSTANT, size, old)
