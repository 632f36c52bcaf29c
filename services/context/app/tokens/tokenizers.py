"""Token counts. The only module that knows which tokenizer libraries we use."""

import re
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from ..errors import ContextError, field_error
from ..markup.control_tokens import ControlTokens

ENCODINGS = ("o200k_base", "cl100k_base", "o200k_harmony", "qwen3.5")

# Qwen's and DeepSeek's files don't mark tokens such as <think> as special. An added token of any
# other shape, such as a run of spaces, is ordinary vocabulary.
_TAG = re.compile(r"<.+>|\[.+\]")
# Python sorts a run of combining marks in quadratic time, so text is normalised in pieces. Nothing
# combines with what comes before an ASCII character, so only a very long run can count too high.
_PIECE = re.compile(r"[\0-\x7f]*[^\0-\x7f]{0,200}")


class Tokenizer(Hashable, Protocol):
    """Counts the text of a control token as ordinary text, where the library can."""

    name: str
    adds_up: bool
    """Whether the counts of a prompt's pieces always add up to the count of the whole."""

    @property
    def control_tokens(self) -> ControlTokens: ...
    def count(self, text: str) -> int: ...


class BundledTokenizer:
    """One of `ENCODINGS`. Its vocabulary is loaded at the first count, once for the process."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.adds_up = name != "qwen3.5"  # there, the newline after a memory is a token of its own

    @cached_property
    def control_tokens(self) -> ControlTokens:
        # All of OpenAI's have the form <|…|>, which is escaped for every model.
        return ControlTokens(self._encoding.special_tokens_set if self.name == "qwen3.5" else ())

    def count(self, text: str) -> int:
        if self.name == "qwen3.5":
            text = "".join(unicodedata.normalize("NFC", piece) for piece in _PIECE.findall(text))
        try:
            count: int = self._encoding.count(text)
        except UnicodeEncodeError:
            raise _lone_surrogate() from None
        return count

    @cached_property
    def _encoding(self) -> Any:
        import toktok  # here, so that a client can resolve models without it

        # Harmony adds only control tokens to o200k_base, so the two share one vocabulary.
        # `_encoding` is toktok's documented way to a single count, though private by name.
        return toktok._encoding("o200k_base" if self.name == "o200k_harmony" else self.name)


@dataclass(frozen=True, slots=True)
class TokenizerFile:
    """A Hugging Face `tokenizer.json`."""

    path: Path
    content: bytes = field(compare=False, repr=False)


class FileTokenizer:
    adds_up = False

    def __init__(self, name: str, file: TokenizerFile) -> None:
        """Raises ValueError, with one line that names the model and the cause."""
        self.name = name
        try:
            import tokenizers
        except ImportError:
            raise ValueError(f"{name!r}: a tokenizer needs ibex-context[tokenizers]") from None
        try:
            source = tokenizers.Tokenizer.from_str(file.content.decode("utf-8-sig"))
            source.padding = source.truncation = None
            self._compiled = source.compile()
            self.count("A first count finds a vocabulary with no unknown token: 字.")
        except ValueError as error:
            cause = str(error).partition("\n")[0][:200]
            problem = f"{file.path} is not a usable tokenizer.json: {cause}"
            raise ValueError(f"{name!r}: {problem}") from None
        control = {
            number: token.content
            for number, token in self._compiled.added_tokens.items()
            if token.content.strip()
            and (token.special or token.control or _TAG.fullmatch(token.content))
        }
        # Any character that the vocabulary lacks gives the unknown token, so that proves nothing.
        self._control = {n: token for n, token in control.items() if "unk" not in token.lower()}
        self.control_tokens = ControlTokens(
            control.values(), self._control_tokens_in if source.normalizer else None
        )

    def count(self, text: str) -> int:
        return len(self._encode(text))

    def _control_tokens_in(self, text: str) -> list[str]:
        return [self._control[number] for number in self._control.keys() & self._encode(text).ids]

    def _encode(self, text: str) -> Any:
        try:
            return self._compiled.encode(text, add_special_tokens=False)
        except TypeError:  # how the library reports text that it cannot encode
            raise _lone_surrogate() from None


def _lone_surrogate() -> ContextError:
    return field_error("request", "has a lone surrogate, which UTF-8 cannot carry")
