"""Finds the turn that a body is in, for which memories are looked up."""

from hashlib import sha256
from typing import NamedTuple

from ..apis import read_body
from ..apis.body import decode, encode
from ..apis.parts import Reading
from .values import PrepareRequest


class Turn(NamedTuple):
    words: str = ""
    """The own words of the newest user request that has any."""
    place: int = 0
    """That request's index."""
    answers: int = 0
    """How often the model has answered since."""
    first_answer: bytes = b""
    """A digest, which tells this turn from one that starts alike."""


NO_TURN = Turn()


def turn_of(request: PrepareRequest) -> Turn:
    api, _, layout = read_body(request.api, request.body, request.model)
    answers: list[list[Reading]] = []  # the newest first
    was_answer = False
    for index in reversed(range(len(layout.items))):
        item = decode(layout.items[index], path := f"body.{api.items_key}[{index}]")
        if not isinstance(item, dict):
            continue
        reading = api.read(item, path)
        if reading.role == "user" and reading.own_words:
            return Turn(reading.own_words, index, len(answers), _digest(answers[-1:]))
        if reading.role == "assistant":
            answers += [] if was_answer else [[]]
            answers[-1].append(reading)
        was_answer = reading.role == "assistant"
    return NO_TURN


def _digest(answers: list[list[Reading]]) -> bytes:
    readings = [reading for answer in answers for reading in answer]
    said = [([call.id for call in one.calls], list(map(str, one.texts))) for one in readings]
    return sha256(encode(said)).digest()
