"""Injects the directive: shows the injector a provider's own messages, and applies its splice."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from msgspec import Struct

from ..apis.api import BLANK_LINE, Api
from ..apis.body import Json, compact, string_at
from ..apis.claude import BILLING_HEADER
from ..apis.parts import Slot
from ..base.messages import ContentPart, Message
from ..base.text import canonical, is_blank
from ..injection import InjectRequest, Mode, Splice, as_injected, plan_injection
from .conversation import Conversation, Item
from .options import PrepareOptions

_OTHER = Message("other")


class Directive(Struct, frozen=True, kw_only=True):
    """As it stands in a conversation."""

    item: Item | None
    text: str
    mode: Mode
    warnings: Sequence[str]
    last_change: int
    """The call that brought the last system message to be hoisted."""

    def start_of(self, item: Item) -> str:
        """A start of text that must stay as it is."""
        return self.text if item is self.item else ""


def inject_directive(conversation: Conversation, options: PrepareOptions) -> Directive:
    items, text = conversation.items, options.get("directive") or ""
    mode, hoist = options.get("mode", ""), options.get("hoist_system", False)
    layout, directive, reads = conversation.layout, text, conversation.family.system_messages
    if conversation.family.is_speech or (
        layout.system_on_provider and canonical(mode) != Mode.USER_PREPEND
    ):  # it would be spoken
        directive, hoist = "", False
    elif not layout.takes_system or reads == "none":
        mode, hoist = Mode.USER_PREPEND, False
    as_sent, header = list(items), _take_billing_header(conversation)
    messages = _as_messages(conversation, canonical(mode) == Mode.USER_PREPEND)
    merge = options.get("merge_system", False)
    if _must_join(conversation, mode) and not is_blank(directive):
        hoist = hoist or reads == "last"
        if not merge:  # so no difference between the messages may fail the call
            merge, messages = True, [replace(one, name="", extra_json="") for one in messages]
    request = InjectRequest(
        messages=messages,
        directive=directive,
        mode=mode,
        merge_system=merge,
        skip_if_present=options.get("skip_if_present", False),
        hoist_system=hoist,
    )
    injection = plan_injection(request)
    hoisted = [old for new, old in enumerate(injection.order or ()) if old > new]
    items[:] = injection.apply(items, partial(_build_item, conversation))
    item = None if injection.index is None else items[injection.index]
    folded = layout.takes_system and _fold_into_system_field(
        conversation, item if injection.splice else None
    )
    if folded and item in folded:
        item = items[0]
    if header and (injection.changes or folded):
        _restore_billing_header(conversation, header)
    elif header:  # nothing has moved, so the first item gets its own bytes back
        item = item and as_sent[items.index(item)]
        items[:] = as_sent
    return Directive(
        item=item,
        text=as_injected(text, injection.mode),
        mode=injection.mode,
        warnings=injection.warnings,
        last_change=as_sent[max(hoisted)].answers if hoisted else 0,
    )


def _must_join(conversation: Conversation, mode: str) -> bool:
    """Whether the model would miss one of two system messages."""
    reads, items = conversation.family.system_messages, conversation.items
    if not conversation.api.is_widely_copied or canonical(mode) == Mode.USER_PREPEND:
        return False
    if reads == "first" and items and items[0].in_system_field:  # it is folded into that anyway
        return canonical(mode) == Mode.SYSTEM_APPEND
    return reads != "several"


def _take_billing_header(conversation: Conversation) -> object:
    """Claude Code's must stay first, so the first item is replaced by a copy without it."""
    api, items = conversation.api, conversation.items
    if not (items and items[0].role == "system"):
        return None
    content = Slot(value := items[0].value(), api.content_key)
    first = content.value[0] if content.value and isinstance(content.value, list) else None
    if isinstance(content.value, str) and content.value.startswith(BILLING_HEADER):
        line, _, content.value = content.value.partition("\n")
        header = api.text_part(line)
    elif string_at(first, "text").startswith(BILLING_HEADER):
        header = content.value.pop(0)
    else:
        return None
    items[0] = copy(items[0])
    conversation.replace(items[0], value)
    return header


def _restore_billing_header(conversation: Conversation, header: object) -> None:
    api, items = conversation.api, conversation.items
    with conversation.editing(items[0]) as value:
        api.as_parts(slot := Slot(value, api.content_key))
        slot.value.insert(0, header)
    if items[1:] and items[1].role == "system" and not items[1].value().get(api.content_key):
        del items[1]  # the header was all that it had


def _as_messages(conversation: Conversation, needs_user: bool) -> list[Message]:
    """The injector looks only at system messages, or at the first user message that takes text."""
    messages = [_OTHER] * len(conversation.items)
    for at, item in enumerate(conversation.items):
        is_system = item.outline.role == "system"
        if (
            is_system or (needs_user and _takes_directive(conversation.api, item))
        ) and item.is_visible:
            messages[at] = _as_message(conversation.api, _decoded(conversation, item))
            needs_user &= is_system or messages[at] is _OTHER
    return messages


def _takes_directive(api: Api, item: Item) -> bool:
    """After results, text is refused while the provider or its code is waiting for them."""
    if item.outline.results and not api.takes_text_after_results:
        return False
    is_awaited = item.awaits_provider or item.results_for_code
    return item.role == "user" or (item.role == "tool" and not is_awaited)


def _decoded(conversation: Conversation, item: Item) -> Json:
    """Reading it puts a lone part in a list."""
    conversation.read(item, value := item.value())
    return value


def _as_message(api: Api, value: Json) -> Message:
    if not ((role := api.role_of(value)) == "user" or api.is_plain_system(value)):
        return _OTHER
    content = value.get(api.content_key)
    parts = content if isinstance(content, list) else []
    # The injector keeps leading results first, so whatever must precede new text passes for one.
    ahead = max((n + 1 for n, part in enumerate(parts) if api.precedes_text(part)), default=0)
    texts = map(api.text_of, parts[ahead:])
    others = [ContentPart("other") if text is None else ContentPart("text", text) for text in texts]
    # Messages that are merged may differ in these. The first one's are kept.
    incidental = ("role", api.content_key, "type", "id", "status")
    extras = {k: v for k, v in sorted(value.items()) if k not in incidental and v is not None}
    return Message(
        str(role),
        content if isinstance(content, str) else None,
        [ContentPart("tool_result")] * ahead + others,
        name=compact(extras.pop("name", "")),
        extra_json=compact(extras) if extras else "",
    )


def _build_item(conversation: Conversation, splice: Splice, replaced: Sequence[Item]) -> Item:
    """The message that the injector asks for."""
    api, olds = conversation.api, [_decoded(conversation, old) for old in replaced]
    value: Json = {}
    for old in olds:
        value |= {key: field for key, field in old.items() if value.get(key) is None}
    contents = (old.get(api.content_key) for old in olds)
    parts = [part for one in contents if isinstance(one, list) for part in one]
    content: Any = splice.content
    if not isinstance(content, str):
        content = [parts[p] if isinstance(p, int) else api.text_part(p) for p in content]
        if conversation.wants_one_text:
            content = api.with_texts_joined(content)
    if splice.role != "system":
        value |= api.message(value.get("role") or splice.role, content)
        conversation.replace(replaced[0], value)
        return replaced[0]
    item = conversation.new_item(value | api.message("system", content))
    if not any(old.in_system_field for old in replaced):
        item.index = next((old.index for old in replaced), None)
    return item


def _fold_into_system_field(conversation: Conversation, new: Item | None) -> list[Item]:
    """Makes one item of those that belong in the API's system field, and returns them."""
    api, items = conversation.api, conversation.items

    def belongs(item: Item) -> bool:
        if item.in_system_field or item.role != "system":
            return item.in_system_field
        return api.fits_system_field(item.value(), is_new=item is new and item.index is None)

    leading = list(takewhile(belongs, items))
    if all(item.in_system_field for item in leading):
        return []
    contents = [
        one for item in leading if (one := _decoded(conversation, item).get(api.content_key))
    ]
    if all(isinstance(one, str) for one in contents):
        joined: object = BLANK_LINE.join(contents)
    else:
        parts = (part for one in contents for part in ([one] if isinstance(one, str) else one))
        joined = [api.text_part(part) if isinstance(part, str) else part for part in parts]
    items[: len(leading)] = [
        conversation.new_item(api.message("system", joined), in_system_field=True)
    ]
    return leading
