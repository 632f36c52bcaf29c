"""Applies the injector's splice to a provider's own messages."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from ..injection import Injection, InjectRequest, Splice, as_injected, plan_injection
from ..messages import Message
from .conversation import Conversation, Item
from .options import PrepareOptions

_OTHER = Message("other")


@dataclass(frozen=True, slots=True)
class Directive:
    """As it stands in a conversation."""

    injection: Injection
    item: Item | None
    text: str

    def start_of(self, item: Item) -> str:
        """A start of text that must stay as it is."""
        return self.text if item is self.item else ""


def inject_directive(conversation: Conversation, options: PrepareOptions) -> Directive:
    items, text = conversation.items, options.get("directive") or ""
    injection = plan_injection(
        InjectRequest(
            messages=_as_messages(conversation),
            directive=text,
            mode=options.get("mode", ""),
            merge_system=options.get("merge_system", False),
            skip_if_present=options.get("skip_if_present", False),
            hoist_system=options.get("hoist_system", False),
        )
    )
    items[:] = injection.apply(items, partial(_build_item, conversation))
    item = None if injection.index is None else items[injection.index]
    if item in _fold_into_system_field(conversation, item if injection.splice else None):
        item = items[0]
    return Directive(injection, item, as_injected(text, injection.mode))


def _as_messages(conversation: Conversation) -> list[Message]:
    """The injector looks only at system messages and the first user message."""
    messages, seen_user = [], False
    for item in conversation.items:
        role, message = item.role, None
        if role == "system" or (role != "assistant" and not seen_user):
            message = conversation.api.for_injector(item.value())
            seen_user |= message is not None and role != "system"
        messages.append(message or _OTHER)
    return messages


def _build_item(conversation: Conversation, splice: Splice, replaced: Sequence[Item]) -> Item:
    item = conversation.new_item(conversation.api.spliced(splice, [i.value() for i in replaced]))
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
