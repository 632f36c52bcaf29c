"""A provider's body as one list of items that can be edited and written back.

A system prompt that the API keeps outside its array is the first item here, so that injection and
trimming treat every API alike. An item stays encoded, and is decoded only to be edited.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from msgspec import Struct

from ..apis.api import Layout
from ..apis.body import Body, Json, decode_again, encode
from ..apis.parts import Citation, Reading, Slot, find
from ..messages import Role
from .measuring import Outliner
from .outlines import Outline


class Item(Struct, eq=False):
    data: bytes
    outline: Outline
    index: int | None = None
    """In the array as it was sent."""
    in_system_field: bool = False

    # What the model makes of it depends on the items around it. `context.py` sets these.
    is_read: bool = True
    results_for_code: frozenset[int] = frozenset()
    may_be_for_code: bool = False
    is_hosted: bool | None = None
    """For a result: whether the provider ran the tool, if its call says."""
    awaits_provider: bool = False
    """Whether one of the provider's own tools may have yet to give its result."""
    reasoning_tokens: int = 0
    loaded_tokens: int = 0

    @property
    def role(self) -> Role:
        if self.is_hosted is None:
            return self.outline.entry.role
        return "assistant" if self.is_hosted else "tool"

    @property
    def tokens(self) -> int:
        if not self.is_read:
            return 0
        return self.outline.entry.tokens + self.reasoning_tokens + self.loaded_tokens

    @property
    def is_request(self) -> bool:
        return self.role == "user" and self.is_read and not self.outline.entry.is_reminder

    @property
    def takes_text(self) -> bool:
        if not self.is_read or self.may_be_for_code or self.outline.end is None:
            return False
        return not (self.awaits_provider and self.outline.end == "after results")

    def value(self) -> Json:
        """A fresh copy."""
        return decode_again(self.data)


class Conversation:
    def __init__(self, layout: Layout, outliner: Outliner) -> None:
        self.api, self.body = outliner.api, outliner.body
        self.layout, self._outliner = layout, outliner
        self.items: list[Item] = []
        self.has_unread = False
        """Whether the model skips any item. `context.py` sets it, as it does `Item.is_read`."""
        if layout.system:
            data = encode(layout.system)
            [outline] = outliner.read_all([data], f"body.{self.api.system_key}")
            self.items.append(Item(data, outline, in_system_field=True))
        outlines = outliner.read_all(layout.items, f"body.{self.api.items_key}")
        self.items += map(Item, layout.items, outlines, range(len(outlines)))
        self._as_sent = self._encoded()
        self.had_reasoning = any(item.outline.has_reasoning for item in self.items)
        """As it was sent, whether or not the model reads it. No edit adds any."""

    @property
    def tokens(self) -> int:
        read = self.read_items
        return sum([i.outline.entry.tokens + i.reasoning_tokens + i.loaded_tokens for i in read])

    @property
    def read_items(self) -> list[Item]:
        return [item for item in self.items if item.is_read] if self.has_unread else self.items[:]

    @property
    def opening(self) -> list[Item]:
        """The system messages that come before all else."""
        return list(takewhile(lambda item: item.role == "system", self.items))

    @property
    def newest_request(self) -> Item | None:
        return next((item for item in reversed(self.items) if item.is_request), None)

    @property
    def before_the_turn(self) -> list[Item]:
        items, request = self.read_items, self.newest_request
        return items[: items.index(request)] if request else []

    @property
    def has_reasoning(self) -> bool:
        return self.had_reasoning and any(item.outline.has_reasoning for item in self.read_items)

    @property
    def changed(self) -> bool:
        return self._encoded() != self._as_sent

    def new_item(self, value: Json, *, in_system_field: bool = False) -> Item:
        data = encode(value)
        return Item(data, self._outliner.read(data), in_system_field=in_system_field)

    def read(self, item: Item, value: Json) -> Reading:
        """What the model reads of it. Nothing else is edited."""
        return self.api.read(value, "body").without(item.results_for_code)

    def leave_to_code(self, item: Item, calls: frozenset[int]) -> None:
        item.results_for_code = calls
        item.outline = self._outliner.read(item.data, unread=calls)

    @contextmanager
    def editing(self, item: Item) -> Iterator[Json]:
        """Gives the item's value to edit. If that is left as it was, so are the item's bytes."""
        value = item.value()
        before = encode(value)
        yield value
        if encode(value) != before:
            self.replace(item, value)

    def replace(self, item: Item, value: Json) -> None:
        self.replace_bytes(item, encode(value))

    def replace_bytes(self, item: Item, data: bytes) -> None:
        item.data, item.outline = data, self._outliner.read(data, unread=item.results_for_code)

    def append(self, item: Item, text: str) -> None:
        end = self.read(item, value := item.value()).end
        self.api.append(end or Slot(value, self.api.content_key), text)
        self.replace(item, value)

    def remove_citations(self, items: list[Item]) -> None:
        """They give a source's position and an offset in it, which any edit to one can move."""
        for item in items:
            if item.outline.has_citation:
                with self.editing(item) as value:
                    for citation in reversed(find(Citation, self.read(item, value).parts)):
                        citation.remove()

    def write(self) -> bytes | None:
        """The body as JSON, or None if nothing has changed."""
        (system, array), (sent_system, sent_array) = self._encoded(), self._as_sent
        if system != sent_system:
            self.api.write_system(self.body, self.items[0].value() if system else None)
        if array != sent_array:
            self.api.write_items(self.body, array)
        return self.body.encoded() if self.body.edited else None

    def read_again(self, written: bytes, model: str) -> "Conversation":
        """What `write` gave, as the provider will find it. The limits are not for that."""
        body = Body(written, self.api.items_key)
        return Conversation(self.api.layout(body, model), self._outliner.for_body(body))

    def _encoded(self) -> tuple[list[bytes], list[bytes]]:
        data = [item.data for item in self.items]
        in_field = bool(self.items and self.items[0].in_system_field)
        return data[:in_field], data[in_field:]
