"""Applies the injector's splice to a provider's own messages."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from ..injection import Injection, InjectRequest, Splice, plan_injection
from ..messages import ContentPart, Message
from .api import BLANK_LINE, inner, is_text_part, message_role
from .body import Json, compact
from .content import type_of
from .conversation import Conversation, Item

_OTHER = Message("other")
# These may differ between system messages that are merged. The first message's are kept.
_INCIDENTAL = {"role", "content", "type", "id", "status"}


def inject_into(
    conversation: Conversation, request: InjectRequest
) -> tuple[Injection, Item | None]:
    """`request` needs no messages. Also returns the item that now carries the directive."""
    items = conversation.items
    injection = plan_injection(replace(request, messages=_as_messages(conversation)))
    items[:] = injection.apply(items, partial(_build_item, conversation))
    carrier = None if injection.index is None else items[injection.index]
    folded = _fold_into_system_field(conversation, carrier if injection.splice else None)
    return injection, (items[0] if carrier in folded else carrier)


def _as_messages(conversation: Conversation) -> list[Message]:
    """The injector looks only at system messages and the first user message."""
    messages, seen_user = [], False
    for item in conversation.items:
        role, message = item.measure.role, _OTHER
        if role == "system" or (role != "assistant" and not seen_user):
            value = item.value()
            if message_role(value) == "user" or conversation.api.is_plain_system(value):
                message = _as_message(value)
                seen_user |= role != "system"
        messages.append(message)
    return messages


def _as_message(value: Json) -> Message:
    content = value.get("content")
    extras = {k: v for k, v in sorted(value.items()) if k not in _INCIDENTAL and v is not None}
    return Message(
        "system" if message_role(value) == "system" else "user",
        content if isinstance(content, str) else None,
        [
            ContentPart("text", inner(part, "text"))
            if is_text_part(part)
            else ContentPart(type_of(part) or "other")
            for part in (content if isinstance(content, list) else ())
        ],
        name=compact(extras.pop("name", "")),
        extra_json=compact(extras) if extras else "",
    )


def _build_item(conversation: Conversation, splice: Splice, replaced: Sequence[Item]) -> Item:
    olds = [item.value() for item in replaced]
    value: Json = {} if olds else {"role": splice.role}
    for old in olds:
        value |= {key: field for key, field in old.items() if value.get(key) is None}
    if len(olds) > 1:
        value["role"] = splice.role
    parts = [p for old in olds if isinstance(old.get("content"), list) for p in old["content"]]
    value["content"] = (
        splice.content
        if isinstance(splice.content, str)
        else [
            parts[p] if isinstance(p, int) else conversation.api.text_part(p)
            for p in splice.content
        ]
    )
    item = conversation.new_item(value)
    if not any(old.in_system_field for old in replaced):
        item.index = next((old.index for old in replaced), None)
    return item


def _fold_into_system_field(conversation: Conversation, new: Item | None) -> list[Item]:
    """Make one item of those that belong in the API's system field, and return them."""
    api, items = conversation.api, conversation.items

    def belongs(item: Item) -> bool:
        if item.in_system_field or item.measure.role != "system":
            return item.in_system_field
        return api.fits_system_field(item.value(), is_new=item is new and item.index is None)

    leading = list(takewhile(belongs, items))
    if all(item.in_system_field for item in leading):
        return []
    contents = list(filter(None, (item.value().get("content") for item in leading)))
    content: str | list[Json]
    if all(isinstance(one, str) for one in contents):
        content = BLANK_LINE.join(contents)
    else:
        parts = (part for one in contents for part in ([one] if isinstance(one, str) else one))
        content = [api.text_part(part) if isinstance(part, str) else part for part in parts]
    folded = conversation.new_item({"role": "system", "content": content}, in_system_field=True)
    items[: len(leading)] = [folded]
    return leading
