"""A text's tokens for a model whose tokenizer we lack, from its count by `o200k_base`."""

import re
from collections.abc import Callable

from ..tokens.families import TextRates

_DIGITS = re.compile("[0-9]{2,3}")  # each of these is one token of o200k_base
_SCRIPTS = {
    name: re.compile(f" ?[{letters}]+")
    for name, letters in {
        "east_asian": "\u1100-\u11ff\u2e80-\ud7ff\uf900-\ufaff\uff00-\uffef",
        "cyrillic_and_arabic": "\u0400-\u052f\u0590-\u06ff",
        "others": "\u0370-\u03ff\u0530-\u058f\u0700-\u10ff\u1200-\u1cff",  # Greek, Indic, Thai…
    }.items()
}


def estimate(text: str, rates: TextRates, count: Callable[[str], int]) -> float:
    tokens = count(text) * rates.factor
    if rates.splits_digits:
        rest, groups = _DIGITS.subn("", text)
        tokens += len(text) - len(rest) - groups
    for script, factor in () if text.isascii() else rates.script_factors:
        if factor > rates.factor:
            tokens += count("".join(_SCRIPTS[script].findall(text))) * (factor - rates.factor)
    return tokens
