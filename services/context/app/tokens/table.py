"""The windows and prices of known models, by `names.table_key`. Most are LiteLLM's."""

import re
from collections import defaultdict
from functools import cache
from importlib.resources import files
from statistics import median_low
from typing import NamedTuple

import msgspec

from . import names
from .families import OWN_WINDOWS
from .prices import Prices

# Unlike "auto", "v3" or "claude-opus", which could be the start of any model's name.
_NAMES_ONE_MODEL = re.compile(r"[a-z]{2}.*(\d|-latest$)")

# LiteLLM lists some of these makers' models only under the maker's name.
_MAKERS = ("gemini/gemini-", "xai/grok-")


class Listing(NamedTuple):
    entry: str | None
    window: int | None
    prices: Prices
    assumed_from: str | None = None


def find(name: str) -> Listing:
    """A version that is later than those listed takes what it lacks from the one before it."""
    own, (later, earlier) = _listed(name), names.other_versions(name)
    if (own.window and own.prices) or any(_listed(one).prices for one in later):
        return own
    # A line with no price is an open model's, whose window is up to whoever serves it.
    if not (
        before := next((one for one in map(_listed, earlier) if one.window and one.prices), None)
    ):
        return own
    sized = own if own.window else before
    return Listing(sized.entry, sized.window, own.prices or before.prices, before.entry)


def _listed(name: str) -> Listing:
    """A window holds for longer names too, but a price does not: gpt-5-mini is not gpt-5."""
    keys, model = list(names.search_order(name)), names.undated(name)
    entry = next((key for key in keys if key in windows()), None)
    same = (key for key in keys if key in prices() and names.undated(key) == model)
    return Listing(entry, windows().get(entry or ""), prices().get(next(same, ""), ()))


class _File(msgspec.Struct):
    models: dict[str, tuple[int | None, Prices]]


@cache
def windows() -> dict[str, int]:
    table: dict[str, int] = {}
    by_model = defaultdict(list)
    for name, (window, _) in _read().items():
        if window:
            provider, model = names.split_name(name)
            own = next((OWN_WINDOWS[s] for s in names.stems(model) if s in OWN_WINDOWS), window)
            table[provider + model] = min(window, own, table.get(provider + model, window))
            for form in {model, names.without_snapshot(model)}:
                if _NAMES_ONE_MODEL.match(form):
                    by_model[form].append(window)
    # LiteLLM lists most open models only under their hosts. With no host, or one that it doesn't
    # list, a model gets the median of their windows.
    for model, hosted in by_model.items():
        if OWN_WINDOWS.keys().isdisjoint(names.stems(model)):
            table.setdefault(model, median_low(hosted))
    return table | OWN_WINDOWS


@cache
def prices() -> dict[str, Prices]:
    table: dict[str, Prices] = {}
    retired: dict[str, Prices] = {}
    for name, (_, tiers) in _read().items():
        provider, model = names.split_name(name)
        if tiers:
            table.setdefault(provider + model, tiers)
            # Anthropic's older models are listed only on Bedrock, at the same prices.
            if provider == "anthropic.":
                retired[names.without_snapshot(model)] = tiers
    return retired | table


def _read() -> dict[str, tuple[int | None, Prices]]:
    data = files(__package__).joinpath("table.json").read_bytes()
    models = msgspec.json.decode(data, type=_File).models
    bare = {name.partition("/")[2]: models[name] for name in models if name.startswith(_MAKERS)}
    return models | {name: entry for name, entry in bare.items() if name not in models}
