"""Remembers an edit to an item without remembering any of its text.

The edited JSON is a template, with only punctuation and our own words in it, and the offsets in the
original of every other word. So the next turn repeats the edit without decoding the item.
"""

import re
from array import array
from typing import NamedTuple

from .placeholders import OWN_WORDS

_WORD = re.compile(rb'(%b)|[^"{}\[\]:, ]+' % OWN_WORDS)
_MOST_BYTES = 16_384


class Splice(NamedTuple):
    template: bytes
    starts: "array[int]"
    stops: "array[int]"

    def apply(self, original: bytes) -> bytes:
        return self.template % tuple(map(original.__getitem__, map(slice, self.starts, self.stops)))


def splice_of(original: bytes, edited: bytes) -> Splice | None:
    """None if the edited item is large, or has a word that the original lacks."""
    if len(edited) > _MOST_BYTES:
        return None
    words = [found[0] for found in _WORD.finditer(edited) if not found[1]]
    starts = list(map(original.find, words))
    if -1 in starts:
        return None
    stops = (start + len(word) for start, word in zip(starts, words, strict=True))
    template = _WORD.sub(lambda found: found[1] or b"%b", edited)
    return Splice(template, array("I", starts), array("I", stops))
