"""The requests that a client sent, worked out from the last body of its conversation."""

from collections.abc import Iterator
from typing import NamedTuple

from ..apis import read_body
from ..apis.parts import Breakpoint, Text, find
from ..chat.conversation import Conversation, Item
from ..chat.outlining import Outliner
from ..identifiers import identifiers_in
from ..markup.control_tokens import NO_CONTROL_TOKENS
from ..tokens.families import Family


class Request(NamedTuple):
    body: str
    next_names: list[str]
    """The identifiers in the calls that answered it."""


class Recording:
    """Raises `ContextError` for a body that PrepareChat would refuse."""

    def __init__(self, text: str, api: str, model: str) -> None:
        self._api, self._body, layout = read_body(api, text, model)
        outliner = Outliner(self._api, NO_CONTROL_TOKENS)
        self._conversation = conversation = Conversation(self._body, layout, Family(), outliner)
        marked = [item for item in conversation.items if item.outline.breakpoints]
        self.uses_breakpoints = bool(marked or layout.breakpoint)
        """A client moves them on every request, so those in the last one are taken out."""
        for item in marked:
            with conversation.editing(item) as value:
                for point in reversed(find(Breakpoint, conversation.read(item, value).parts)):
                    point.remove()
        conversation.write()
        self._items = items = [item for item in conversation.items if not item.in_system_field]
        unknown = (item for item in items if self._api.lacks_role(item.value()))
        self.unknown_roles = [f"body.{self._api.items_key}[{item.index}]" for item in unknown]
        """Where they are. If one stands for the assistant's, a request is missed."""
        roles = [item.role for item in items]
        answers = (n for n in range(1, len(items)) if roles[n] == "assistant" != roles[n - 1])
        self._stops = [*answers, len(items)] if roles[-1:] != ["assistant"] else list(answers)

    def __len__(self) -> int:
        return len(self._stops)

    def __iter__(self) -> Iterator[Request]:
        for stop, next_stop in zip(self._stops, [*self._stops[1:], None], strict=False):
            self._api.write_items(self._body, [item.data for item in self._items[:stop]])
            text = self._body.encoded().decode()
            yield Request(text, self._names_in(self._items[stop:next_stop]))

    def _names_in(self, items: list[Item]) -> list[str]:
        readings = (self._conversation.read(item) for item in items)
        texts = find(Text, (call for reading in readings for call in reading.calls))
        arguments = (str(text) for text in texts if text.is_arguments)
        return list(identifiers_in(" ".join(arguments)))
