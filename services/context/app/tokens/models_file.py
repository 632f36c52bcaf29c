"""Reads an operator's models file, and the tokenizers that it names."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path

from ..base.text import canonical, read_utf8
from .prices import Prices, Tier
from .tokenizers import ENCODINGS, TokenizerFile

_KEYS = {"window", "encoding", "tokenizer", "prices"}
_PRICE_KEYS = [field for field in Tier.__struct_fields__ if field != "above"]


@dataclass(frozen=True, slots=True)
class OperatorEntry:
    name: str
    window: int | None
    encoding: str | None
    tokenizer: TokenizerFile | None
    prices: Prices = ()


def read_models_file(file: str | PathLike[str] | None) -> list[OperatorEntry]:
    """Raises OSError or ValueError."""
    if file is None:
        return []
    path, read_bytes = Path(file), cache(Path.read_bytes)  # entries may share a tokenizer
    table = tomllib.loads(read_utf8(path))
    return [_entry(name, fields, path.parent, read_bytes) for name, fields in table.items()]


def _entry(
    name: str, fields: object, folder: Path, read_bytes: Callable[[Path], bytes]
) -> OperatorEntry:
    if not isinstance(fields, dict) or not fields.keys() <= _KEYS:
        raise ValueError(f'{name!r} must look like "name" = {{ window = 8192, encoding = "..." }}')
    window, encoding, tokenizer = (fields.get(key) for key in ("window", "encoding", "tokenizer"))
    if window is not None and not (isinstance(window, int) and 1024 <= window < 2**31):
        raise ValueError(f"{name!r}: window must be a 32-bit integer, 1024 or more")
    if encoding not in (None, *ENCODINGS):
        raise ValueError(f"{name!r}: encoding must be one of {', '.join(ENCODINGS)}, or left out")
    if tokenizer is not None and (encoding or not (tokenizer and isinstance(tokenizer, str))):
        raise ValueError(
            f"{name!r}: tokenizer must be the path of a file, with no encoding beside it"
        )
    prices = _prices(name, fields["prices"]) if "prices" in fields else ()
    if not tokenizer:
        return OperatorEntry(canonical(name), window, encoding, None, prices)
    path = (folder / tokenizer).resolve()
    try:
        file = TokenizerFile(path, read_bytes(path))
    except OSError as error:
        raise ValueError(f"{canonical(name)!r}: cannot read {path}: {error.strerror}") from None
    return OperatorEntry(canonical(name), window, None, file, prices)


def _prices(name: str, given: object) -> Prices:
    """One table, or a list of them in which each but the first has `above`."""
    tiers = []
    for tier in given if isinstance(given, list) and given else [given]:
        if not (isinstance(tier, dict) and tier.keys() <= {"above", *_PRICE_KEYS}):
            raise ValueError(f"{name!r}: prices may have only {', '.join(_PRICE_KEYS)} and above")
        if not all(type(one) in (int, float) and 0 <= one < 2**31 for one in tier.values()):
            raise ValueError(f"{name!r}: each price must be a number, 0 or more")
        if not tier.get("input"):
            raise ValueError(f"{name!r}: prices must have input, above 0")
        tiers.append(Tier(**tier | {"above": int(tier.get("above", 0))}))
    sizes = [tier.above for tier in tiers]
    if sizes != sorted({0, *sizes}):
        raise ValueError(f"{name!r}: each tier of prices but the first needs a higher above")
    return tuple(tiers)
