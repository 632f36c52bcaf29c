"""Clipping and clearing: the two ways to make a message shorter without breaking it."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from ..errors import ContextError
from .body import Json, compact, decode
from .content import Text

CLIPPED = "\n[… clipped to fit the context window …]\n"
CLEARED = "[Old tool result cleared to fit the context window.]"
DROPPED = "[Some earlier messages were left out to fit the context window.]"
CLIPPED_TOKENS = 24
"""More than the marker costs with any tokenizer."""

MANY_PARTS = 8
_SHORTEST_VALUE = 100  # characters: an argument this short, such as a path, stays whole


def clip(
    texts: Sequence[Text], tokens: int, most: int, cost: Callable[[], int], protected: str = ""
) -> None:
    """Shorten the longest of `texts` until `cost()`, which is now `tokens`, is at most `most`.

    It stops early if nothing is left of them. A text that starts with `protected` keeps that
    start whole.
    """
    originals = [text.value for text in texts]
    lengths = [len(compact(value)) for value in originals]
    characters = sum(lengths)
    while tokens > most and characters:
        # Tokens are roughly in proportion to characters. Aiming a little low saves most retries.
        characters = max(0, int(characters * 0.97 * most / tokens))
        keep = _longest_allowed(lengths, characters)
        for text, value in zip(texts, originals, strict=True):
            if text.is_arguments:
                text.value = _clip_arguments(value, keep)
            else:
                start = protected if value.startswith(protected) else ""
                text.value = start + _clip_text(value.removeprefix(start), keep)
        tokens, before = cost(), tokens
        if tokens == before:  # what remains is not text, so small steps would take too long
            characters //= 2


def join_text_parts(item: Json) -> None:
    """Where there are many, make one of each run of plain text parts, which can then be clipped."""
    for key in ("content", "output"):
        if not isinstance(parts := item.get(key), list):
            continue
        for part in parts:
            if isinstance(part, dict) and part.get("type") == "tool_result":
                join_text_parts(part)
        if len(parts) > MANY_PARTS:
            item[key] = []
            for is_plain, group in groupby(parts, _is_plain_text):
                run = list(group)
                joined = run[0] | {"text": "\n".join(p["text"] for p in run)} if is_plain else None
                item[key] += [joined] if joined else run


def _is_plain_text(part: Any) -> bool:
    has_keys = isinstance(part, dict) and part.keys() == {"type", "text"}
    return has_keys and part["type"] in ("text", "input_text") and isinstance(part["text"], str)


def _longest_allowed(lengths: list[int], total: int) -> int:
    """The length to cut texts at, so that together they have `total` characters."""
    for done, length in enumerate(sorted(lengths)):
        if length * (len(lengths) - done) > total:
            return total // (len(lengths) - done)
        total -= length
    return max(lengths, default=0)


def _clip_text(text: str, keep: int) -> str:
    if len(text) <= keep + len(CLIPPED):
        return text
    return text[: keep - keep // 2] + CLIPPED + text[len(text) - keep // 2 :]


def _clip_arguments(arguments: Any, keep: int) -> Any:
    """JSON stays JSON, and an object keeps its keys if they fit. Anything else is plain text."""
    if len(compact(arguments)) <= keep + len(CLIPPED):
        return arguments
    if not isinstance(arguments, str):
        return _clip_object(arguments, keep)
    try:
        return compact(_clip_object(decode(arguments.encode(), "arguments"), keep))
    except ContextError:
        return _clip_text(arguments, keep)


def _clip_object(value: Any, keep: int) -> dict[str, Any]:
    if isinstance(value, dict):
        texts = {key: compact(field) for key, field in value.items()}
        each = _longest_allowed([len(text) for text in texts.values()], keep)
        clipped = {
            key: _clip_text(text, each) if len(text) > each + _SHORTEST_VALUE else value[key]
            for key, text in texts.items()
        }
        if len(compact(clipped)) <= 2 * keep + len(CLIPPED):
            return clipped
    return {"clipped": _clip_text(compact(value), keep)}
