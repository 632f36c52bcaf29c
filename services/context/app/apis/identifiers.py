"""The names in a text that an agent may need again: file names, ids, and identifiers in code."""

import re
import unicodedata
from collections import Counter

# JSON's escapes, and its keys, which say nothing unless they are ids.
_ESCAPE, _KEY = re.compile(rb"\\[nrt]"), re.compile(rb'"[A-Za-z_]{1,40}":')
_SPACE_IF_NOT_IN_A_NAME = bytes(
    byte if re.match(rb"[\w./\x80-\xff-]", bytes([byte])) else ord(" ") for byte in range(256)
)
_BEYOND_ASCII = re.compile(r"[^\0-\x7f\w]")
_UNSPACED = "\u0e00-\u0eff\u2e80-\ud7ff"  # scripts that put no space between words
_LATIN_AMONG_THEM = re.compile(
    f"(?<=[{_UNSPACED}])(?=[A-Za-z]{{3}})|(?<=[A-Za-z])(?=[{_UNSPACED}])"
)
_NAME = re.compile(
    rf"""
    [ ./{_UNSPACED}-](
        (?<=[ ])(?![!-~]\.)[^ ]{{1,94}}\.[a-z][a-z0-9]{{0,4}}(?=\.?[ ])  # a file, or a word with
        # an underscore, a digit or an inner capital,
      | (?=[A-Z]?+[^\W\dA-Z_{_UNSPACED}]*+(?:[A-Z_\d]|-[A-Za-z]*+\d))
        (?!\d{{0,4}}[ ./{_UNSPACED}])  # but not a line's number or a year,
        [^\W{_UNSPACED}]{{1,100}}+(?:-(?=[A-Za-z]*+\d)\w{{1,40}}+){{0,5}}  # and its numbers
    )""",
    re.VERBOSE,
)
_SHORTEST = 4


def identifiers_in(text: str) -> Counter[str]:
    """Each with how often it occurs, in the order in which they first do."""
    if not text.isascii():
        text = _LATIN_AMONG_THEM.sub(" ", _BEYOND_ASCII.sub(_space_unless_accent, text))
    words = _KEY.sub(b" ", _ESCAPE.sub(b" ", text.encode())).translate(_SPACE_IF_NOT_IN_A_NAME)
    # Most words are short or plain, and this is far quicker than the pattern at saying so.
    others = [
        word
        for word in words.split()
        if len(word) >= _SHORTEST and not (word.isalpha() and (word.islower() or word.istitle()))
    ]
    names = _NAME.findall(f" {b' '.join(others).decode()} ")
    return Counter([name for name in names if len(name) >= _SHORTEST])


def _space_unless_accent(found: re.Match[str]) -> str:
    return found[0] if unicodedata.category(found[0]).startswith("M") else " "
