"""From a model's name to its tokenizer and the most that a prompt may use."""

import re
import tomllib
from dataclasses import dataclass
from importlib.resources import files
from os import PathLike
from pathlib import Path

from ..text import canonical
from .tokenizers import ENCODINGS, Tokenizer

_ESTIMATING_ENCODING = "o200k_base"
# OpenAI's encodings undercount Claude's tokens by 15 to 20%, and by more on code.
_ESTIMATED_WINDOW_PERCENT = 70
_RESERVE_PERCENT, _MIN_RESERVE, _MAX_RESERVE = 15, 500, 4096

_LONGEST_NAME = 256  # bounds the search below
_PROVIDER = re.compile(r"^(?:.*/)?(?:ft:|(?:[a-z]+\.)+)?")  # openai/, ft:, us.anthropic.
_SUFFIX_MARKS = "-:@"  # as in -mini, :free and @20251001


@dataclass(frozen=True, slots=True)
class Model:
    tokenizer: Tokenizer
    exact: bool
    prompt_limit: int | None


class ModelTable:
    def __init__(self, extra_file: str | PathLike[str] | None = None) -> None:
        """Entries in `extra_file` add to ours or replace them. Raises OSError or ValueError."""
        self._unknown = Model(Tokenizer(_ESTIMATING_ENCODING), exact=False, prompt_limit=None)
        self._models = _parse(files(__package__).joinpath("models.toml").read_text("utf-8"))
        if extra_file is not None:
            self._models |= _parse(Path(extra_file).read_text("utf-8-sig"))

    def resolve(self, name: str) -> Model:
        """The longest entry that the name starts with, provider's prefix or not."""
        name = canonical(name)[:_LONGEST_NAME]
        return self._longest(name) or self._longest(_PROVIDER.sub("", name)) or self._unknown

    def _longest(self, name: str) -> Model | None:
        while name and name not in self._models:
            name = name[: max(0, *map(name.rfind, _SUFFIX_MARKS))]
        return self._models.get(name)


def _parse(text: str) -> dict[str, Model]:
    return {canonical(name): _model(name, entry) for name, entry in tomllib.loads(text).items()}


def _model(name: str, entry: object) -> Model:
    if not isinstance(entry, dict) or not entry.keys() <= {"window", "encoding"}:
        raise ValueError(f'{name!r} must look like "name" = {{ window = 8192, encoding = "..." }}')
    window, encoding = entry.get("window"), entry.get("encoding")
    if encoding not in (None, *ENCODINGS):
        raise ValueError(f"{name!r}: encoding must be {' or '.join(ENCODINGS)}, or left out")
    if window is not None and not (isinstance(window, int) and 1024 <= window < 2**31):
        raise ValueError(f"{name!r}: window must be a 32-bit integer, 1024 or more")
    exact = encoding is not None
    tokenizer = Tokenizer(encoding or _ESTIMATING_ENCODING)
    return Model(tokenizer, exact, window and _prompt_limit(window, exact))


def _prompt_limit(window: int, exact: bool) -> int:
    reserve = min(max(window * _RESERVE_PERCENT // 100, _MIN_RESERVE), _MAX_RESERVE)
    return (window if exact else window * _ESTIMATED_WINDOW_PERCENT // 100) - reserve
