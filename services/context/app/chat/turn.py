"""Finds the turn that a body is in, for which memories are looked up."""

from collections.abc import Iterable
from hashlib import sha256
from itertools import groupby
from typing import NamedTuple

from ..apis import read_body
from ..apis.body import encode
from ..apis.parts import Reading
from ..markup.control_tokens import NO_CONTROL_TOKENS
from ..tokens.families import Family
from .conversation import Conversation
from .outlining import Outliner
from .values import PrepareRequest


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
    api, body, layout = read_body(request.api, request.body, request.model)
    conversation = Conversation(body, layout, Family(), Outliner(api, NO_CONTROL_TOKENS))
    # Some clients change their system messages on every call.
    items, read = [one for one in conversation.items if one.role != "system"], conversation.read
    for at in reversed(range(len(items))):
        if items[at].outline.is_user_request and (words := read(items[at]).own_words):
            runs = groupby(items[at:], lambda item: item.role == "assistant")
            answers = [list(run) for is_answer, run in runs if is_answer]
            before = _digest(map(read, items[:at][-1:]), request.model or layout.model)
            first = _digest(map(read, answers[0] if answers else ()))
            return Turn(words, before, len(answers), first)
    return NO_TURN


def _digest(readings: Iterable[Reading], model: str = "") -> bytes:
    said = [([call.id for call in one.calls], list(map(str, one.texts))) for one in readings]
    return sha256(encode([model, said])).digest()
