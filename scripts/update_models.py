"""Prints table.json, from the model table of the installed LiteLLM. Run by `make models`."""

import json
import re
from importlib.metadata import distribution
from typing import Any

Entry = dict[str, Any]

# In the order of `Tier`'s fields, each with its spellings.
_PRICES = (
    ["input_cost_per_token"],
    ["output_cost_per_token"],
    ["cache_read_input_token_cost", "input_cost_per_token_cache_hit"],
    ["cache_creation_input_token_cost"],
    ["cache_creation_input_token_cost_above_1hr", "cache_creation_input_token_cost_above_12hr"],
)
_SIZE = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")


def tiers_of(entry: Entry) -> list[list[float | None]]:
    ranges = (one for one in entry.get("tiered_pricing", ()) if "range" in one)
    if tiers := [[int(one["range"][0]), *prices_in(one)] for one in ranges]:
        return [tier for tier in tiers if tier[1]]
    sizes = filter(None, map(_SIZE.fullmatch, entry))
    suffixes = sorted([(0, ""), *((int(size[2]) * 1000, size[1]) for size in sizes)])
    tiers = [[above, *prices_in(entry, suffix)] for above, suffix in suffixes]
    return tiers if all(tier[1] for tier in tiers) else []  # 0 is a subscription or a local model


def prices_in(entry: Entry, suffix: str = "") -> list[float | None]:
    """In dollars for a million tokens. One that a tier doesn't give rises as its input does."""
    rise = entry[f"{_PRICES[0][0]}{suffix}"] / (entry.get(_PRICES[0][0]) or 1) if suffix else 1
    prices = []
    for keys in _PRICES:
        own = [entry[key + suffix] for key in keys if entry.get(key + suffix) is not None]
        own += [entry[key] * rise for key in keys if entry.get(key) is not None]
        prices.append(round(own[0] * 1e6, 6) if own else None)
    return prices


litellm = distribution("litellm")
table = json.loads(
    litellm.locate_file("litellm/model_prices_and_context_window_backup.json").read_text()
)
entries = {name: table.get(entry.get("alias_of"), entry) for name, entry in sorted(table.items())}
rows = (
    f"{json.dumps(name)}: {json.dumps([entry.get('max_input_tokens'), tiers_of(entry)])}"
    for name, entry in entries.items()
    if entry.get("mode") in ("chat", "responses")
)
print(f'{{"source": "LiteLLM {litellm.version}, https://github.com/BerriAI/litellm",')
print('"license": "MIT License, Copyright (c) 2023 Berri AI",')
print('"models": {', ",\n".join(rows), "}}", sep="\n")
