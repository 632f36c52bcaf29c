"""Confirms that a finished body still holds what no edit may take from it.

Each item is read again from the body, so the check relies on nothing that the edits believed. It
compares lines, since whatever we add to a text goes on lines of its own.
"""

import re
from collections.abc import Iterable
from html import unescape

from ..apis.parts import Text
from ..errors import ContextError, Reason
from .conversation import Conversation, Item
from .directive import Directive

_ESCAPED = re.compile(r"&lt;|&#\d{1,7};")  # as forged tags and control tokens are


class Essentials:
    """The opening system text and the newest user request, as the client sent them."""

    def __init__(self, sent: Conversation) -> None:
        self._system = _own_lines(sent, sent.opening)
        self._request = _own_lines(sent, filter(None, [sent.user_request]))

    def check(self, finished: Conversation, directive: Directive) -> bool:
        """Says whether the model will read the directive. Raises `ContextError` for any loss."""
        system = _own_lines(finished, finished.opening)
        inputs = [item for item in finished.visible if item.role in ("user", "tool")]
        users = [item for item in reversed(inputs) if item.role == "user"]
        if not self._system <= system:
            raise _lost("the opening system text")
        if self._request and not _any_has(finished, users, self._request):
            raise _lost("the newest request")
        wanted = _lines(directive.text)
        if directive.item and not (wanted <= system or _any_has(finished, inputs, wanted)):
            raise _lost("the directive")
        return bool(directive.item)


def _any_has(conversation: Conversation, items: list[Item], lines: set[str]) -> bool:
    return any(lines <= _own_lines(conversation, [item]) for item in items)


def _own_lines(conversation: Conversation, items: Iterable[Item]) -> set[str]:
    """Apart from results and documents."""
    parts = (part for item in items for part in conversation.read(item).parts)
    return _lines("\n".join(str(p) for p in parts if isinstance(p, Text) and p.clippable))


def _lines(text: str) -> set[str]:
    return set(filter(str.strip, _ESCAPED.sub(lambda one: unescape(one[0]), text).split("\n")))


def _lost(what: str) -> ContextError:
    return ContextError(Reason.INTERNAL, f"internal error: the prepared body lacks {what}")
