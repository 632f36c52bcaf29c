"""Keeps untrusted text from spelling one tokenizer's control tokens, such as `<think>`."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import groupby


class ControlTokens:
    """Escapes a token's first character as HTML would: `&lt;think>`, `&#91;INST]`."""

    def __init__(
        self, tokens: Iterable[str] = (), found_in: Callable[[str], bool] | None = None
    ) -> None:
        """`found_in` asks the tokenizer itself. Give it for one that normalises its input, and so
        may read full-width brackets as plain ones.
        """
        endings = {
            first: [token[1:] for token in group]
            for first, group in groupby(sorted(set(tokens)), key=lambda token: token[0])
        }
        patterns = [f"{re.escape(first)}(?={_any_of(rest)})" for first, rest in endings.items()]
        self._first_character = re.compile("|".join(patterns)) if patterns else None
        self._openers = set(endings)
        self._found_in = found_in

    def escape(self, text: str) -> str:
        if not self._first_character:
            return text
        text = self._first_character.sub(lambda match: _reference(match[0]), text)
        if self._found_in and self._found_in(text):
            text = text.translate({ord(c): _reference(c) for c in set(text) if self._could_open(c)})
        return text

    def _could_open(self, character: str) -> bool:
        return not self._openers.isdisjoint(unicodedata.normalize("NFKD", character))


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
