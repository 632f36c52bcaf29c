"""Compares a call with an earlier one of its conversation, by digests of their parts."""

from collections.abc import Iterable

from ..journal.entries import Call
from ..text import digest
from .conversation import Conversation, Item
from .placing import Place
from .values import PrepareRequest

_CLIENTS = ("tools", "system", "history")


class Changes:
    """Make it before any edit."""

    def __init__(self, conversation: Conversation, tools: bytes, request: PrepareRequest) -> None:
        self._conversation, self._opening = conversation, len(conversation.opening)
        self._as_sent = _exact(conversation.items)
        self._whole = {
            "model": digest((request.model or conversation.layout.model).encode()),
            "tools": tools,
            "directive": digest((request.options.get("directive") or "").encode()),
        }
        self._memories: list[tuple[int, bytes]] = []

    def note_memories(self, texts: Iterable[tuple[Place, str]]) -> None:
        self._memories = [(item.answers if item else 0, text.encode()) for (_, item), text in texts]

    def has_memories_of(self, call: Call | None) -> bool:
        """Just those."""
        own = _up_to(self._conversation.answers, self._memories)
        return bool(call and own == call.digests.get("memories"))

    def digests(self, answers: int) -> dict[str, bytes]:
        """Of the part of this call that the one with so many answers could have had."""
        return self._whole | {
            "system": _up_to(0, self._as_sent[: self._opening]),
            "history": _up_to(answers, self._as_sent[self._opening :]),
            "memories": _up_to(answers, self._memories),
            "sent": _up_to(answers, _exact(self._conversation.items)),
        }

    def since(self, call: Call) -> list[str]:
        """The parts that differ."""
        own = self.digests(call.answers)
        return [name for name in own if own[name] != call.digests.get(name)]

    def history_since(self, call: Call) -> tuple[bool, bool]:
        """Whether what the model reads has changed, and whether the client has changed it."""
        parts = self.since(call)
        return "sent" in parts or "tools" in parts, any(name in parts for name in _CLIENTS)


def _exact(items: Iterable[Item]) -> list[tuple[int, bytes]]:
    return [(item.answers, item.outline.exact) for item in items]


def _up_to(answers: int, parts: Iterable[tuple[int, bytes]]) -> bytes:
    return digest(b"".join([data for number, data in parts if number <= answers]))
