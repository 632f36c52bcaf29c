"""The two ways to shorten a message without breaking it, and what the model reads in their place.

To clear a result is to put a placeholder where it was. To clip a text is to take out its middle.
"""

import re
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from ..base.text import split_at_last_reminders
from ..errors import ContextError
from .api import Api
from .body import Json, compact, decode
from .identifiers import identifiers_in
from .parts import Reading, Result, Slot, Text, find

DROPPED = "[Some earlier messages were left out to fit the context window.]"
CLIPPED_TOKENS = 36
"""More than a marker costs with any tokenizer."""

MANY_PARTS = 8
_MOST_NAMES = 60  # in a placeholder
_SHORTEST_ENDING, _LONGEST_ENDING = 50, 150  # characters, likewise
_EXIT_STATUS = re.compile(r"exit(ed with)?[ _](code|status)\W{1,3}\d+", re.I)  # some put it first
_SHORTEST_VALUE = 100  # characters: an argument this short, such as a path, stays whole

Marker = Callable[[int], str]
"""Given how many characters went."""
_IN_TEXT: Marker = "\n[… clipped {} characters to fit the context window …]\n".format
# A model that finds a bare marker in one of its own calls copies it into the next.
_IN_ARGUMENTS: Marker = (
    "\n[… clipped {} characters to fit the context window; this note was not in the original …]\n"
).format


def clear(
    result: Result, tokens: int, count: Callable[[str], int], write: Callable[[Slot, str], None]
) -> int:
    """Returns what that saves of the result's `tokens`. A value stays unless half is saved."""
    saved = 0
    for slot in result.slots:
        texts = [slot] if isinstance(slot, Text) else find(Text, result.content)
        size = count(str(slot)) if isinstance(slot, Text) else tokens
        text = _placeholder("\n".join(map(_unwrapped, texts)))
        cost = count(text) + count(result.frame)
        if 2 * cost <= size:
            write(slot, text)
            saved += size - cost
    return saved


def clip(
    texts: Sequence[Text],
    tokens: int,
    most: int,
    cost: Callable[[], int],
    protected: str = "",
) -> None:
    """Shortens the longest of `texts` until `cost()`, which is now `tokens`, is at most `most`.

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
                text.value = _clip_json(value, keep, _IN_ARGUMENTS)
            elif not isinstance(value, str):
                text.value = _clip_json(value, keep, _IN_TEXT)
            else:
                start = protected if value.startswith(protected) else ""
                rest = value.removeprefix(start)
                text.value = start + _clip_text(rest, keep, _IN_TEXT)
        tokens, before = cost(), tokens
        if tokens == before:  # what remains is not text, so small steps would take too long
            characters //= 2


def join_texts(api: Api, item: Json, reading: Reading) -> bool:
    """Where there are many parts, joins each run of plain texts, which can then be clipped."""
    slots, has_many = [Slot(item, api.content_key)], False
    for result in reading.results:
        slots += result.slots
    for slot in slots:
        if isinstance(parts := slot.value, list) and len(parts) > MANY_PARTS:
            slot.value, has_many = _joined(api, parts), True
    return has_many


def _unwrapped(text: Text) -> str:
    """Some APIs need an object around a result that is only a string."""
    values = list(text.value.values()) if isinstance(text.value, dict) else []
    return values[0] if len(values) == 1 and isinstance(values[0], str) else str(text)


def _placeholder(text: str) -> str:
    """It depends on nothing but its own result, so that it is the same on every call.

    The end of a result tells how its call went, and a reminder after it may have a user's words.
    """
    text, reminders = split_at_last_reminders(text)
    names, room = [], len(text) // 10
    for name, _ in identifiers_in(text).most_common(_MOST_NAMES):
        if len(name) < room:
            names.append(name)
            room -= len(name) + 1
    mentioned = f" It mentioned: {' '.join(names)}." if names else ""
    ending = text.rstrip()[-min(max(len(text) // 10, _SHORTEST_ENDING), _LONGEST_ENDING) :]
    status = f" {found[0]}." if (found := _EXIT_STATUS.search(text, 0, 300)) else ""
    return f"[Result cleared.{status}{mentioned} It ended: …{ending}]{reminders}"


def note_of_drop(quotes: Sequence[str]) -> str:
    """`quotes` are what the user said in the messages that were dropped."""
    return "".join([DROPPED, *map(quoting, quotes)])


def quoting(words: str) -> str:
    return f"\n[The user had said: {words}]"


def _joined(api: Api, parts: list[object]) -> list[object]:
    def is_plain(part: object) -> bool:
        return part == api.text_part(api.text_of(part) or "")

    joined: list[object] = []
    for plain, group in groupby(parts, is_plain):
        run = list(group)
        joined += [api.text_part("\n".join(map(str, map(api.text_of, run))))] if plain else run
    return joined


def _longest_allowed(lengths: list[int], total: int) -> int:
    """The length to cut texts at, so that together they have `total` characters."""
    for done, length in enumerate(sorted(lengths)):
        if length * (len(lengths) - done) > total:
            return total // (len(lengths) - done)
        total -= length
    return max(lengths, default=0)


def _clip_text(text: str, keep: int, marker: Marker) -> str:
    middle = marker(len(text) - keep)
    if len(text) <= keep + len(middle):
        return text
    return text[: keep - keep // 2] + middle + text[len(text) - keep // 2 :]


def _clip_json(value: Any, keep: int, marker: Marker) -> Any:
    """JSON stays JSON, and an object keeps its keys if they fit. Anything else is plain text."""
    if len(compact(value)) <= keep + len(marker(keep)):
        return value
    if not isinstance(value, str):
        return _clip_object(value, keep, marker)
    try:
        return compact(_clip_object(decode(value.encode(), "arguments"), keep, marker))
    except ContextError:
        return _clip_text(value, keep, marker)


def _clip_object(value: Any, keep: int, marker: Marker) -> dict[str, Any]:
    if isinstance(value, dict):
        texts = {key: compact(field) for key, field in value.items()}
        each = _longest_allowed([len(text) for text in texts.values()], keep)
        long = (key for key, text in texts.items() if len(text) > each + _SHORTEST_VALUE)
        clipped = value | {key: _clip_text(texts[key], each, marker) for key in long}
        if len(compact(clipped)) <= 2 * keep + len(marker(keep)):
            return clipped
    return {"clipped": _clip_text(compact(value), keep, marker)}
