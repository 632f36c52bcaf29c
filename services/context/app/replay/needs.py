"""What the agent's next calls took from its history, and so would have missed if it had gone."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import repeat
from operator import contains
from typing import NamedTuple

from ..apis.api import Api
from ..apis.body import decode_again, encode
from ..apis.identifiers import identifiers_in
from ..apis.parts import Text, find

_OLD_TEXT = re.compile(r"old_?(str|string|text)", re.IGNORECASE)
_PATCH = "*** Update File:"
_LOOK_BACK = 200  # items, for a name
_SHORTEST_LINE = 12  # characters: a shorter one, such as `else:`, could be from anywhere


class Needs(NamedTuple):
    """Each as it is spelt in a body's JSON."""

    names: list[bytes]
    quotes: list[list[bytes]]
    """For each edit of a file, the lines that it quotes."""

    def within(self, items: list[bytes]) -> "Needs":
        """The newest come first, since most are there. Many names are new, and would be nowhere."""
        quotes = [[one for one in lines if _has(reversed(items), one)] for lines in self.quotes]
        names = [one for one in self.names if _has(reversed(items[-_LOOK_BACK:]), one)]
        return Needs(names, quotes)


def _has(items: Iterable[bytes], text: bytes) -> bool:
    return any(map(contains, items, repeat(text)))


def needs_of(api: Api, answer: list[bytes]) -> Needs:
    calls = [call for data in answer for call in api.read(decode_again(data), "body").calls]
    texts = [str(text) for text in find(Text, calls) if text.is_arguments]
    quotes = ([line.strip() for line in _quoted_in(_decoded(text))] for text in texts)
    return Needs(
        [name.encode() for name in identifiers_in(" ".join(texts))],
        [[encode(one)[1:-1] for one in q if len(one) >= _SHORTEST_LINE] for q in quotes if q],
    )


def _decoded(arguments: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(arguments)
    return arguments.replace("\\n", "\n")  # Codex's patch is a string in JavaScript


def _quoted_in(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, field in value.items():
            yield from _quoted_in(field, name)
    elif isinstance(value, list):
        for one in value:
            yield from _quoted_in(one, key)
    elif isinstance(value, str) and _OLD_TEXT.fullmatch(key):
        yield from value.splitlines()
    elif isinstance(value, str) and (_PATCH in value or key == "diff"):
        yield from (line[1:] for line in value.splitlines() if line.startswith((" ", "-")))
