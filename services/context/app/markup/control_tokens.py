"""Keeps untrusted text from spelling one tokenizer's control tokens, such as `<think>`."""

import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, groupby

BARRED_TOKEN = r"[|｜][^\s<>]{2,65}+(?<=[|｜])>"
"""After `<` in most models' tokens: a bar, 1 to 64 characters, a bar. It never backtracks."""
ANY_BARRED = "<|…|>"
"""In a list of tokens, it stands for all of that form."""


class ControlTokens:
    """Escapes a token's first character as HTML would: `&lt;think>`, `&#91;INST]`."""

    def __init__(
        self, tokens: Iterable[str] = (), found_in: Callable[[str], Iterable[str]] | None = None
    ) -> None:
        """`found_in` asks the tokenizer which of its tokens a text has. Give it for one that
        normalises its input, and so may read full-width brackets as plain ones.
        """
        self._tokens, self._found_in = set(tokens), found_in
        self._with_barred = ANY_BARRED in self._tokens
        endings = {
            first: [token[1:] for token in group]
            for first, group in groupby(sorted(self._tokens), key=lambda token: token[0])
        }
        patterns = [f"{re.escape(first)}(?={_any_of(rest)})" for first, rest in endings.items()]
        patterns += [f"<(?={BARRED_TOKEN})"] * self._with_barred
        self._first_character = re.compile("|".join(patterns) or "(?!)")
        self._openers = set(endings)

    def __bool__(self) -> bool:
        return bool(self._tokens)

    def narrowed(self, to: set[str], *, plus: Iterable[str]) -> "ControlTokens":
        return ControlTokens([*self._tokens & to, *plus], self._found_in)

    def escape(self, text: str) -> str:
        return self.escape_each([text])[0] if self else text

    def escape_each(self, texts: Sequence[str]) -> list[str]:
        """The model reads them one after another."""
        escaped = escape_matches(texts, self._first_character)
        # Escaping the inner token of `<|a<|b|>` makes one of the outer, which soon grows too long.
        while self._with_barred and escaped != texts:
            texts, escaped = escaped, escape_matches(escaped, self._first_character)
        return list(map(self._escape_look_alikes, escaped))

    def _escape_look_alikes(self, text: str) -> str:
        if not (self._found_in and any(map(self._first_character.match, self._found_in(text)))):
            return text
        return text.translate({ord(c): _reference(c) for c in set(text) if self._could_open(c)})

    def _could_open(self, character: str) -> bool:
        return not self._openers.isdisjoint(unicodedata.normalize("NFKD", character))


NO_CONTROL_TOKENS = ControlTokens()


def escape_matches(texts: Sequence[str], first_character: re.Pattern[str]) -> list[str]:
    """Of texts that follow one another, where a token may start in one and end in the next."""
    joined, escaped, start = "".join(texts), [], 0
    places = deque(match.start() for match in first_character.finditer(joined))
    for end in accumulate(map(len, texts)):
        pieces = list[str]()
        while places and (at := places[0]) < end:
            pieces += joined[start:at], _reference(joined[at])
            start = places.popleft() + 1
        escaped.append("".join([*pieces, joined[start:end]]))
        start = end
    return escaped


def _reference(character: str) -> str:
    return "&lt;" if character == "<" else f"&#{ord(character)};"


def _any_of(words: list[str]) -> str:
    """A pattern for sorted `words`, as a trie: some tokenizers have thousands of control tokens."""
    if len(words) == 1 or not words[0]:
        return re.escape(words[0])
    branches = (
        re.escape(first) + _any_of([word[1:] for word in group])
        for first, group in groupby(words, key=lambda word: word[0])
    )
    return f"(?:{'|'.join(branches)})"
