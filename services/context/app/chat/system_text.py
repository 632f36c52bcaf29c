"""Adds text to the start of a conversation, by the rules of its API and its model."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from itertools import takewhile
from typing import Any, Literal

from ..apis.body import Json, compact, string_at
from ..apis.claude import BILLING_HEADER
from ..apis.parts import Slot
from ..base.text import BLANK_LINE, canonical
from ..injection import Array, Content, Dialect, Mode
from .conversation import Conversation, Item


def add_system_text(conversation: Conversation, text: str, mode: Mode, *, merge: bool) -> None:
    edit, joining = SystemEdit(conversation), joining_for(conversation, mode)
    array = Array(Items(conversation, may_refuse=merge), edit.items)
    if joining == "all":
        array.hoist()
    index = array.add_system_text(text, mode, merge=merge or bool(joining))
    edit.finish(array.messages, index, changed=True)


def joining_for(conversation: Conversation, mode: str) -> Literal["opening", "all"] | None:
    """The system messages that new text must be joined to, lest the model miss either."""
    reads, items, mode = conversation.family.system_messages, conversation.items, canonical(mode)
    if not conversation.api.is_widely_copied or mode == Mode.USER_PREPEND or reads == "several":
        return None
    if reads == "first" and items and items[0].in_system_field and mode != Mode.SYSTEM_APPEND:
        return None  # it is folded into that field anyway
    return "all" if reads == "last" else "opening"


class Items(Dialect[Item]):
    """It edits an item in place, since later stages know each by its identity."""

    def __init__(self, conversation: Conversation, *, may_refuse: bool) -> None:
        """`may_refuse`: a merge was asked for. One that was not must never fail the call."""
        self._conversation, self._api, self._may_refuse = conversation, conversation.api, may_refuse

    def is_system(self, message: Item) -> bool:
        return message.role == "system" and message.is_visible and not message.outline.is_setting

    def is_user(self, message: Item) -> bool:
        """After results, text is refused while the provider or its code is waiting for them."""
        if message.outline.results and not self._api.takes_text_after_results:
            return False
        is_awaited = message.awaits_provider or message.results_for_code
        takes_it = message.role == "user" or (message.role == "tool" and not is_awaited)
        return takes_it and message.is_visible and self._api.role_of(message.value()) == "user"

    def content_of(self, message: Item) -> Content:
        content = _decoded(self._conversation, message).get(self._api.content_key)
        return content if content and isinstance(content, str | list) else ""

    def labels_of(self, message: Item) -> Mapping[str, str]:
        # Merged messages may differ in these. The first one's are kept.
        incidental = ("role", self._api.content_key, "type", "id", "status")
        fields = sorted(message.value().items()) if self._may_refuse else []
        extras = {
            key: value for key, value in fields if key not in incidental and value is not None
        }
        name = compact(extras.pop("name", ""))
        return {"name": name, "extra_json": compact(extras) if extras else ""}

    def text_of(self, part: object) -> str | None:
        return self._api.text_of(part)

    def ahead_of_text(self, parts: Sequence[object]) -> int:
        firsts = (at + 1 for at, part in enumerate(parts) if self._api.precedes_text(part))
        return max(firsts, default=0)

    def text_maker(self, beside: Sequence[object]) -> Callable[[str], Json]:
        return self._api.text_part

    def system_message(self, merged: Sequence[Item]) -> Item:
        value: Json = {}
        for old in merged:
            value |= {key: field for key, field in old.value().items() if value.get(key) is None}
        item = self._conversation.new_item(value | self._api.message("system", ""))
        if merged and not any(old.in_system_field for old in merged):
            item.index = merged[0].index
        return item

    def with_content(self, message: Item, content: Content) -> Item:
        new: Any = content
        if self._conversation.wants_one_text and not isinstance(content, str):
            new = self._api.with_texts_joined(new)
        value = message.value()
        role = "system" if message.role == "system" else value.get("role") or "user"
        self._conversation.replace(message, value | self._api.message(role, new))
        return message


class SystemEdit:
    """Claude Code's billing header must stay first, so `items` lacks it until the edit is done."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation, self.items = conversation, list(conversation.items)
        self._header = self._take_header() if conversation.opening else None

    def finish(self, items: list[Item], index: int | None, *, changed: bool) -> Item | None:
        """Gives the conversation these items. Returns the one that now has what `index` had."""
        conversation, carrier = self._conversation, None if index is None else items[index]
        folded = self._for_system_field(items, carrier)
        if not (changed or folded):  # so the first item keeps its own bytes
            return None if index is None else conversation.items[index]
        conversation.items = [self._as_one(folded), *items[len(folded) :]] if folded else items
        if self._header:
            self._restore_header()
        return conversation.items[0] if carrier in folded else carrier

    def _take_header(self) -> object:
        api = self._conversation.api
        content = Slot(value := self.items[0].value(), api.content_key)
        first = content.value[0] if content.value and isinstance(content.value, list) else None
        if isinstance(content.value, str) and content.value.startswith(BILLING_HEADER):
            line, _, content.value = content.value.partition("\n")
            header = api.text_part(line)
        elif string_at(first, "text").startswith(BILLING_HEADER):
            header = content.value.pop(0)
        else:
            return None
        self.items[0] = copy(self.items[0])
        self._conversation.replace(self.items[0], value)
        return header

    def _restore_header(self) -> None:
        api, items = self._conversation.api, self._conversation.items
        with self._conversation.editing(items[0]) as value:
            api.as_parts(slot := Slot(value, api.content_key))
            slot.value.insert(0, self._header)
        if items[1:] and items[1].role == "system" and not items[1].value().get(api.content_key):
            del items[1]  # the header was all that it had

    def _for_system_field(self, items: list[Item], carrier: Item | None) -> list[Item]:
        """The leading items that belong in the API's field, unless they are there already."""
        api, layout = self._conversation.api, self._conversation.layout

        def belongs(item: Item) -> bool:
            if item.in_system_field or item.role != "system":
                return item.in_system_field
            return api.fits_system_field(
                item.value(), is_new=item is carrier and item.index is None
            )

        leading = [] if layout.stored.system else list(takewhile(belongs, items))
        return [] if all(item.in_system_field for item in leading) else leading

    def _as_one(self, items: list[Item]) -> Item:
        conversation, api = self._conversation, self._conversation.api
        values = (_decoded(conversation, item) for item in items)
        contents = [content for value in values if (content := value.get(api.content_key))]
        if all(isinstance(one, str) for one in contents):
            joined: object = BLANK_LINE.join(contents)
        else:
            parts = (part for one in contents for part in ([one] if isinstance(one, str) else one))
            joined = [api.text_part(part) if isinstance(part, str) else part for part in parts]
        return conversation.new_item(api.message("system", joined), in_system_field=True)


def _decoded(conversation: Conversation, item: Item) -> Json:
    """Reading it puts a lone part in a list."""
    conversation.read(item, value := item.value())
    return value
