"""What the model reads in place of a cleared result, or of the middle of a clipped text."""

from ..identifiers import identifiers_in

_MOST_NAMES = 60
_START, _AGAIN = "[Result cleared: ", " tokens. Call the tool again if you need it."
_NAMES = " It mentioned:"

OWN_WORDS = _START + _AGAIN + _NAMES
"""With its size, all of a placeholder that does not come from its result."""


def placeholder(text: str, tokens: int) -> str:
    """It depends on nothing but its own result, so that it is the same on every turn."""
    names, room = [], len(text) // 10
    for name, _ in identifiers_in(text).most_common(_MOST_NAMES):
        if len(name) < room:
            names.append(name)
            room -= len(name) + 1
    return f"{_START}{tokens}{_AGAIN}{' '.join([_NAMES, *names]) if names else ''}]"


def clip_marker(characters: int, in_arguments: bool) -> str:
    """A model that finds a bare marker in one of its own calls copies it into the next."""
    note = "; this note was not in the original" if in_arguments else ""
    return f"\n[… clipped {characters} characters to fit the context window{note} …]\n"
