"""From a model's name to its window, its prices, its tokenizer and its family."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil

from ..base.text import is_blank
from ..markup.control_tokens import NO_CONTROL_TOKENS, ControlTokens
from . import names, table
from .families import ALL_DELIMITERS, SEPARATE_MODELS, Family, family_of
from .models_file import OperatorEntry
from .prices import Prices
from .tokenizers import ENCODINGS, BundledTokenizer, FileTokenizer, Tokenizer, TokenizerFile

_ESTIMATING_ENCODING = "o200k_base"
_RESERVE_PERCENT, _MIN_RESERVE, _MAX_RESERVE = 15, 500, 4096
_ESTIMATED_REQUEST_PERCENT = 90
_REPLY_STEP = 7000  # its multiples are over 500 away from the usual sizes, such as 4,096 or 32,000


@dataclass(frozen=True, slots=True)
class Model:
    entry: str | None
    """The name in the table or the operator's file. It is never the caller's text."""
    window: int | None
    tokenizer: Tokenizer
    exact: bool
    """Whether that is the model's own tokenizer."""
    family: Family
    is_unknown: bool
    """Whether a name was given, and no limit is known for it."""
    prices: Prices = ()
    assumed_from: str | None = None
    """The earlier version whose window or prices it has, for want of its own."""

    def prompt_limit(self, max_output_tokens: int = 0) -> int | None:
        """The most that an assembled string may count, by `tokenizer`."""
        if self.window is None:
            return None
        percent = 100 if self.exact else self.family.text.string_percent
        if max_output_tokens and self.family.shares_window:
            return max(0, self.window - max_output_tokens) * percent // 100
        return self.window * percent // 100 - _usual_reserve(self.window)

    def body_limit(self, reply_tokens: int) -> int | None:
        """The most that a whole request may count. That count includes the family's factor."""
        if self.window is None:
            return None
        if self.window - reply_tokens < _MIN_RESERVE:  # it stands for "as long as possible"
            reply_tokens = 0
        reserve = (reply_tokens or _usual_reserve(self.window)) if self.family.shares_window else 0
        limit = max(0, self.window - reserve)
        return limit if self.exact else limit * _ESTIMATED_REQUEST_PERCENT // 100

    def steady_limit(self, reply_tokens: int) -> int | None:
        """`body_limit` for a reply that is rounded up, so that small changes don't move it."""
        limit = self.body_limit(reply_tokens)
        if not (limit and self.window):
            return limit
        step = min(_REPLY_STEP, self.window * 3 // 16)
        steady = self.body_limit(ceil(reply_tokens / step) * step) or 0
        return steady if limit // 2 <= steady <= limit else limit

    @property
    def may_be_an_alias(self) -> bool:
        """Whether its name tells us nothing at all."""
        return self.is_unknown and self.family == Family(binds_thinking=None)

    @property
    def delimiters(self) -> ControlTokens:
        """What text in a body must not spell. A vendor that hosts a model sees to its own."""
        return delimiters_of(self.family, self.tokenizer if self.exact else None)

    @property
    def most_images(self) -> int:
        is_long = (self.window or 0) > 200_000
        return self.family.media.most_images_long if is_long else self.family.media.most_images


class ModelTable:
    def __init__(self, entries: Sequence[OperatorEntry] = ()) -> None:
        """Raises ValueError for a tokenizer that cannot be used."""
        self._operators = {names.table_key(e.name): e for e in entries if "[" not in e.name}
        self._operators |= {entry.name: entry for entry in entries}
        self._resolved = lru_cache(maxsize=1024)(self._resolve)
        table.windows(), table.prices()  # so that no call waits for them
        self._tokenizers: dict[str | TokenizerFile | None, Tokenizer] = {
            name: BundledTokenizer(name) for name in ENCODINGS
        }
        for entry in entries:
            if entry.tokenizer and entry.tokenizer not in self._tokenizers:
                self._tokenizers[entry.tokenizer] = FileTokenizer(entry.name, entry.tokenizer)

    def load_tokenizers(self, encodings: Collection[str] = ()) -> None:
        """The usual one and these. Any other is loaded when it is first used, in up to a second."""
        if not set(encodings) <= set(ENCODINGS):
            raise ValueError(f"encodings must be among {', '.join(ENCODINGS)}")
        for name in (_ESTIMATING_ENCODING, *encodings):
            tokenizer = self._tokenizers[name]
            tokenizer.count(tokenizer.control_tokens.escape(""))

    def resolve(self, name: str) -> Model:
        return self._resolved(names.as_written(name))

    def _resolve(self, name: str) -> Model:
        family, keys, listed = family_of(name), list(names.search_order(name)), table.find(name)
        if family.vendor == "other" and not listed.entry:
            family = replace(family, binds_thinking=None)  # it may be an alias of Claude
        tokenizer = self._tokenizers.get(family.encoding)
        if own := self._operator_entry(name, keys):
            listed = _with_operators(listed, own, name)
            tokenizer = self._tokenizers.get(own.tokenizer or own.encoding, tokenizer)
        return Model(
            entry=listed.entry,
            window=listed.window,
            tokenizer=tokenizer or self._tokenizers[_ESTIMATING_ENCODING],
            exact=tokenizer is not None,
            family=family,
            is_unknown=listed.window is None and not is_blank(name),
            prices=listed.prices,
            assumed_from=listed.assumed_from,
        )

    def _operator_entry(self, name: str, keys: list[str]) -> OperatorEntry | None:
        """An entry for `gpt-4` covers `gpt-4-0613`, but not `gpt-4-turbo`: another model."""
        for key in (*names.stems(name), *names.stems(names.without_provider(name)), *keys):
            if key in self._operators:
                return self._operators[key]
            if key in SEPARATE_MODELS:
                break
        return None


def _with_operators(listed: table.Listing, own: OperatorEntry, name: str) -> table.Listing:
    window = own.window or (listed.window if own.prices else None)
    is_guess = listed.assumed_from or not listed.prices
    if own.prices and (is_guess or names.undated(own.name) == names.undated(name)):
        return table.Listing(own.name, window, own.prices)
    return listed._replace(entry=own.name, window=window)


def margin_for(estimate: int) -> int:
    return estimate * 100 // _ESTIMATED_REQUEST_PERCENT - estimate


@lru_cache
def delimiters_of(family: Family, tokenizer: Tokenizer | None = None) -> ControlTokens:
    if family.is_hosted:
        return NO_CONTROL_TOKENS
    own = tokenizer.control_tokens if tokenizer else NO_CONTROL_TOKENS
    return own.narrowed(ALL_DELIMITERS, plus=family.delimiters)


def _usual_reserve(window: int) -> int:
    if window < 2 * _MIN_RESERVE:
        return window // 4
    return min(max(window * _RESERVE_PERCENT // 100, _MIN_RESERVE), _MAX_RESERVE)
