"""A provider's body as one list of items that can be edited and written back.

A system prompt that the API keeps outside its array is the first item here, so that injection and
trimming treat every API alike. An item stays encoded, and is decoded only to be edited.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..apis.api import Layout
from ..apis.body import Body, Json, decode_again, encode
from ..apis.parts import Reading, Slot
from ..messages import Role
from .outlines import Outline, Outliner


@dataclass(slots=True, eq=False)
class Item:
    data: bytes
    outline: Outline
    index: int | None = None
    """In the array as it was sent."""
    in_system_field: bool = False
    keeps_reasoning: bool = True

    @property
    def role(self) -> Role:
        return self.outline.entry.role

    @property
    def tokens(self) -> int:
        cost = self.outline.cost
        return cost.tokens + cost.reasoning * self.keeps_reasoning

    def value(self) -> Json:
        """A fresh copy."""
        return decode_again(self.data)


class Conversation:
    def __init__(self, body: Body, layout: Layout, outliner: Outliner) -> None:
        self.api, self.body, self.layout, self._outliner = outliner.api, body, layout, outliner
        self.items: list[Item] = []
        if layout.system:
            data = encode(layout.system)
            [outline] = outliner.read_all([data], f"body.{self.api.system_key}")
            self.items.append(Item(data, outline, in_system_field=True))
        outlines = outliner.read_all(layout.items, f"body.{self.api.items_key}")
        self.items += map(Item, layout.items, outlines, range(len(outlines)))
        self._as_sent = self._encoded()

    @property
    def tokens(self) -> int:
        return sum([item.tokens for item in self.items])

    @property
    def changed(self) -> bool:
        return self._encoded() != self._as_sent

    def new_item(self, value: Json, *, in_system_field: bool = False) -> Item:
        data = encode(value)
        return Item(data, self._outliner.read(data), in_system_field=in_system_field)

    def read(self, item: Item, value: Json) -> Reading:
        return self.api.read(value, "body")

    @contextmanager
    def editing(self, item: Item) -> Iterator[Json]:
        """Gives the item's value to edit. If that is left as it was, so are the item's bytes."""
        value = item.value()
        before = encode(value)
        yield value
        if encode(value) != before:
            self.replace(item, value)

    def replace(self, item: Item, value: Json) -> None:
        item.data = encode(value)
        item.outline = self._outliner.read(item.data)

    def append(self, item: Item, text: str) -> None:
        with self.editing(item) as value:
            end = self.read(item, value).end
            self.api.append(end or Slot(value, self.api.content_key), text)

    def forget_earlier_reasoning(self) -> None:
        """For a model that is shown only the current turn's."""
        turn_is_over = False
        for item in reversed(self.items):
            item.keeps_reasoning = not turn_is_over
            turn_is_over |= item.role == "user" and not item.outline.entry.results

    def write(self) -> str | None:
        """The body as JSON, or None if nothing has changed."""
        (system, array), (sent_system, sent_array) = self._encoded(), self._as_sent
        if system != sent_system:
            self.api.write_system(self.body, self.items[0].value() if system else None)
        if array != sent_array:
            self.api.write_items(self.body, array)
        return self.body.text() if self.body.edited else None

    def _encoded(self) -> tuple[list[bytes], list[bytes]]:
        data = [item.data for item in self.items]
        in_field = bool(self.items and self.items[0].in_system_field)
        return data[:in_field], data[in_field:]
