"""Finds the turn that a body is in, for which memories are looked up."""

import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import islice
from typing import NamedTuple

from ..apis import read_body
from ..apis.api import Api
from ..apis.body import decode, encode
from ..apis.parts import Reading
from .values import PrepareRequest

# Gemini CLI opens a session's first request with facts about the machine.
_SESSION_FACTS = re.compile(r"\A\s*<session_context>.*?</session_context>", re.DOTALL)


class Turn(NamedTuple):
    words: str = ""
    """The own words of the newest user request that has any."""
    before: bytes = b""
    """A digest of the model's name, and of the message ahead of that request."""
    answers: int = 0
    """How often the model has answered since."""
    first_answer: bytes = b""
    """A digest, which tells this turn from one that starts alike."""


NO_TURN = Turn()


def turn_of(request: PrepareRequest) -> Turn:
    api, _, layout = read_body(request.api, request.body, request.model)
    readings = _newest_first(api, layout.items)
    answers, oldest, was_answer = 0, list[Reading](), False
    for reading in readings:
        if reading.role == "user" and reading.own_words:
            before = _digest(islice(readings, 1), request.model or layout.model)
            words = _SESSION_FACTS.sub("", reading.own_words).lstrip()
            return Turn(words, before, answers, _digest(oldest))
        is_answer = reading.role == "assistant"
        if is_answer and not was_answer:
            answers, oldest = answers + 1, []
        if was_answer := is_answer:
            oldest.append(reading)
    return NO_TURN


def _newest_first(api: Api, items: list[bytes]) -> Iterator[Reading]:
    """Without system messages, which some clients change on every call."""
    for index in reversed(range(len(items))):
        item = decode(items[index], path := f"body.{api.items_key}[{index}]")
        if isinstance(item, dict) and (reading := api.read(item, path)).role != "system":
            yield reading


def _digest(readings: Iterable[Reading], model: str = "") -> bytes:
    said = [([call.id for call in one.calls], list(map(str, one.texts))) for one in readings]
    return sha256(encode([model, said])).digest()
