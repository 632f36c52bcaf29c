"""The names in a text that an agent may need again: file names, ids, and identifiers in code."""

import re
from collections import Counter

# JSON's escapes, and its keys, which say nothing unless they are ids.
_SYNTAX = re.compile(r'\\[nrt]|"[A-Za-z_]{1,40}":')
_NOT_IN_A_NAME = bytes(c if c < 128 and re.match(r"[\w./-]", chr(c)) else 32 for c in range(256))
_FILE = re.compile(rb"[\w./-]*[\w-]{2}\.[a-z][a-z0-9]{0,4}")
_WORD = re.compile(rb"\w+(?:-\w*\d\w*)*")
# An underscore, an inner capital, a letter beside a digit, or a number too long to be a line's.
_UNUSUAL = re.compile(rb"[A-Za-z0-9]_|_[A-Za-z]|[a-z][A-Z]|[A-Za-z]-?\d|\d[A-Za-z]|\d{5}")
_SHORTEST, _LONGEST = 4, 100


def identifiers_in(text: str) -> Counter[str]:
    """Each with how often it occurs, in the order in which they first do."""
    words = _SYNTAX.sub(" ", text).encode().translate(_NOT_IN_A_NAME).split()
    found: Counter[str] = Counter()
    for word, count in Counter(words).items():
        if _SHORTEST <= len(word) <= _LONGEST and not (word.isalpha() and word[1:].islower()):
            for name in _names_in(word.rstrip(b".")):
                found[name.decode()] += count
    return found


def _names_in(word: bytes) -> list[bytes]:
    if _FILE.fullmatch(word):
        return [word]
    return [one for one in _WORD.findall(word) if len(one) >= _SHORTEST and _UNUSUAL.search(one)]
