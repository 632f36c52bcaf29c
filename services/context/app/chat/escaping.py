"""Keeps what users and tools wrote from posing as a memory's tag, or as a model's control token."""

from collections.abc import Callable, Sequence

from ..apis.body import decode
from ..markup.control_tokens import ControlTokens
from ..markup.defusing import escape_memory_tags
from .conversation import Conversation, Item
from .directive import Directive


def escape_forged_tags(conversation: Conversation, directive: Directive) -> None:
    forged = [item for item in conversation.visible if item.outline.has_memory_tag]
    _escape(conversation, directive, forged, escape_memory_tags)


def escape_control_tokens(
    conversation: Conversation, directive: Directive, control: ControlTokens
) -> None:
    spelt = [item for item in conversation.visible if item.outline.has_control_token]
    _escape(conversation, directive, spelt, control.escape_each)


def _escape(
    conversation: Conversation,
    directive: Directive,
    items: list[Item],
    escape: Callable[[Sequence[str]], list[str]],
) -> None:
    for item in items:
        with conversation.editing(item) as value:
            texts, trusted = conversation.read(item, value).untrusted, directive.start_of(item)
            olds = list(map(str, texts))
            starts = [trusted if old.startswith(trusted) else "" for old in olds]
            rests = escape(list(map(str.removeprefix, olds, starts)))
            for text, old, new in zip(texts, olds, map(str.__add__, starts, rests), strict=True):
                if new != old:
                    is_json = not isinstance(text.value, str)
                    text.value = decode(new.encode(), "body") if is_json else new
    if document := next((item for item in items if item.outline.has_document), None):
        visible = conversation.visible
        conversation.remove_citations(visible[visible.index(document) :])
