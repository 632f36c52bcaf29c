"""Applies the injector's splice to a provider's own messages."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from itertools import takewhile
from typing import Any

from msgspec import Struct

from ..apis.parts import Slot
from ..injection import Injection, InjectRequest, Mode, Splice, as_injected, plan_injection
from ..messages import Message
from ..text import canonical
from .conversation import Conversation, Item
from .options import PrepareOptions

_OTHER = Message("other")


class Directive(Struct, frozen=True):
    """As it stands in a conversation."""

    injection: Injection
    item: Item | None
    text: str

    def start_of(self, item: Item) -> str:
        """A start of text that must stay as it is."""
        return self.text if item is self.item else ""


def inject_directive(conversation: Conversation, options: PrepareOptions) -> Directive:
    items, text = conversation.items, options.get("directive") or ""
    mode, hoist = options.get("mode", ""), options.get("hoist_system", False)
    layout, directive = conversation.layout, text
    if layout.system_on_provider and canonical(mode) != Mode.USER_PREPEND:
        directive, hoist = "", False
    elif not layout.takes_system:
        mode, hoist = Mode.USER_PREPEND, False
    as_sent, preamble = list(items), _take_preamble(conversation)
    request = InjectRequest(
        messages=_as_messages(conversation, canonical(mode) == Mode.USER_PREPEND),
        directive=directive,
        mode=mode,
        merge_system=options.get("merge_system", False),
        skip_if_present=options.get("skip_if_present", False),
        hoist_system=hoist,
    )
    injection = plan_injection(request)
    items[:] = injection.apply(items, partial(_build_item, conversation))
    item = None if injection.index is None else items[injection.index]
    folded = layout.takes_system and _fold_into_system_field(
        conversation, item if injection.splice else None
    )
    if folded and item in folded:
        item = items[0]
    if preamble and (injection.changes or folded):
        _restore_preamble(conversation, preamble)
    elif preamble:  # nothing has moved, so the first item gets its own bytes back
        item = item and as_sent[items.index(item)]
        items[:] = as_sent
    return Directive(injection, item, as_injected(text, injection.mode))


def _take_preamble(conversation: Conversation) -> object:
    """The first system message is replaced by a copy without it."""
    items = conversation.items
    if not (items and items[0].role == "system"):
        return None
    if preamble := conversation.api.take_preamble(value := items[0].value()):
        items[0] = copy(items[0])
        conversation.replace(items[0], value)
    return preamble


def _restore_preamble(conversation: Conversation, preamble: Any) -> None:
    api, items = conversation.api, conversation.items
    with conversation.editing(items[0]) as value:
        api.as_parts(slot := Slot(value, api.content_key))
        slot.value.insert(0, preamble)
    if items[1:] and items[1].role == "system" and not items[1].value().get(api.content_key):
        del items[1]  # the preamble was all that it had


def _as_messages(conversation: Conversation, needs_user: bool) -> list[Message]:
    """The injector looks only at system messages, or at the first user message that takes text."""
    messages = [_OTHER] * len(conversation.items)
    for at, item in enumerate(conversation.items):
        is_system = item.outline.entry.role == "system"
        if (is_system or (needs_user and _takes_directive(item))) and item.is_read:
            messages[at] = conversation.api.for_injector(item.value()) or _OTHER
            if not is_system and messages[at] is not _OTHER:
                needs_user = False
    return messages


def _takes_directive(item: Item) -> bool:
    """After results, text is refused while the provider or its code is waiting for them."""
    is_awaited = item.awaits_provider or item.results_for_code
    return item.role == "user" or (item.role == "tool" and not is_awaited)


def _build_item(conversation: Conversation, splice: Splice, replaced: Sequence[Item]) -> Item:
    value = conversation.api.spliced(splice, [old.value() for old in replaced])
    if splice.role != "system":
        conversation.replace(replaced[0], value)
        return replaced[0]
    item = conversation.new_item(value)
    if not any(old.in_system_field for old in replaced):
        item.index = next((old.index for old in replaced), None)
    return item


def _fold_into_system_field(conversation: Conversation, new: Item | None) -> list[Item]:
    """Make one item of those that belong in the API's system field, and return them."""
    api, items = conversation.api, conversation.items

    def belongs(item: Item) -> bool:
        if item.in_system_field or item.role != "system":
            return item.in_system_field
        return api.fits_system_field(item.value(), is_new=item is new and item.index is None)

    leading = list(takewhile(belongs, items))
    if all(item.in_system_field for item in leading):
        return []
    joined = api.joined([item.value() for item in leading])
    items[: len(leading)] = [conversation.new_item(joined, in_system_field=True)]
    return leading
