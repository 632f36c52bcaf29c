"""Compares a call with an earlier one of its conversation, by digests of their parts."""

from collections.abc import Iterable
from functools import cached_property, reduce

import msgspec

from ..apis.body import inner
from ..base.text import digest
from ..billing.receipts import CacheBreak
from ..journal.entries import PastCall
from ..journal.page import Past
from .breakpoints import has_expired
from .conversation import Conversation, Item
from .placing import Place
from .values import PrepareRequest

_CLIENTS = ("tools", "system", "history")
_CAUSES: tuple[CacheBreak, ...] = ("model", "tools", "directive", "system", "settings", "history")


class Changes:
    """Make it before any edit."""

    def __init__(self, conversation: Conversation, tools: bytes, request: PrepareRequest) -> None:
        self._conversation, self._opening = conversation, len(conversation.opening)
        self._as_sent, options = _exact(conversation.items), request.options
        directive = options.get("directive") and (options["directive"], options.get("mode") or "")
        self._setup = {
            "model": digest(ascii([request.model, conversation.layout.model]).encode()),
            "tools": tools,
            "system": _up_to(0, self._as_sent[: self._opening]),
        }
        self._directive = {"directive": digest(ascii(directive or "").encode())}
        self._settings = digest(_settings(conversation))
        self._time, self._is_observed = request.time, request.via.is_observed
        self._memories: list[tuple[int, bytes]] = []

    def note_memories(self, texts: Iterable[tuple[Place, str]]) -> None:
        self._memories = [(item.answers if item else 0, text.encode()) for (_, item), text in texts]

    def has_memories_of(self, call: PastCall | None) -> bool:
        """Just those."""
        own = _up_to(self._conversation.answers, self._memories)
        return bool(call and own == call.digests.get("memories"))

    def digests(self, answers: int) -> dict[str, bytes]:
        """Of the part of this call that the one with so many answers could have had."""
        return {
            **self._setup,
            **self._directive,
            "settings": self._settings,
            "history": _up_to(answers, self._as_sent[self._opening :]),
            "memories": _up_to(answers, self._memories),
            "sent": _up_to(answers, _exact(self._conversation.items)),
        }

    def history_since(self, call: PastCall) -> tuple[bool, bool]:
        """Whether what the model reads has changed, and whether the client has changed it."""
        parts = self._since(call)
        return "sent" in parts or "tools" in parts, any(name in parts for name in _CLIENTS)

    def cache_break(self, past: Past, *, is_cut: bool = False) -> CacheBreak:
        """`is_cut`: trimming has just moved, and has taken any memories with their steps."""
        if not (last := past.last or past.newest):
            return "first" if past.is_new else "unknown"
        if has_expired(last.lifetime, last.time, self._time):
            return "expired"
        if (parts := self._since(last)).isdisjoint(["model", "tools", "settings", "sent"]):
            return ""
        ours: CacheBreak = "memories" if "memories" in parts and not is_cut else "trimming"
        return next((cause for cause in _CAUSES if cause in parts), ours)

    def free_moments(self, past: Past, *, binds_thinking: bool) -> list[int]:
        """The calls, up to this one, at which old results go because the cache is lost anyway."""
        conversation, number = self._conversation, self._conversation.answers
        earlier = [one for one in past.cold if one <= number]
        # A summary, and a paused turn that is resumed, must have the last call's edits.
        if not past.last or conversation.asks_for_summary or conversation.is_unfinished:
            return earlier
        is_free = self.is_free_moment(number, past.last, self._time, binds_thinking=binds_thinking)
        return sorted({*earlier, number}) if is_free else earlier

    def is_free_moment(
        self, number: int, last: PastCall, time: float, *, binds_thinking: bool
    ) -> bool:
        """For this call or an earlier one with the same setup, given the one before that.

        Clearing costs the model any bound thinking, so it then waits for a person's new request.
        """
        setup = self._setup if self._is_observed else self._setup | self._directive
        is_same = setup.items() <= last.digests.items()
        if is_same and not has_expired(last.lifetime, last.time, time):
            return False
        return not (binds_thinking and number in self._mid_turn_after_thinking)

    @cached_property
    def _mid_turn_after_thinking(self) -> set[int]:
        """The calls that bring no new request, from the first that has any thinking."""
        conversation, thoughts = self._conversation, self._conversation.having("reasoning")
        calls = range(thoughts[0].answers, conversation.answers + 1) if thoughts else ()
        return set(calls) - {item.answers for item in conversation.requests if item.is_visible}

    def _since(self, call: PastCall) -> set[str]:
        own = self.digests(call.answers)
        return {name for name in own if own[name] != call.digests.get(name)}


def _settings(conversation: Conversation) -> bytes:
    paths = (path.split(".") for path in conversation.api.setting_paths)
    values = [reduce(inner, rest, conversation.body.get(key)) for key, *rest in paths]
    return msgspec.json.encode(values, order="sorted")


def _exact(items: Iterable[Item]) -> list[tuple[int, bytes]]:
    return [(item.answers, item.traits.exact) for item in items]


def _up_to(answers: int, parts: Iterable[tuple[int, bytes]]) -> bytes:
    return digest(b"".join([data for number, data in parts if number <= answers]))
