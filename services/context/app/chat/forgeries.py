"""Keeps users and tools from spelling a memory's tag."""

from ..apis.body import decode
from ..markup.defusing import escape_memory_tags
from .conversation import Conversation, Item
from .directive import Directive


def escape_tags(conversation: Conversation, directive: Directive) -> None:
    items = conversation.read_items
    forged = [item for item in items if item.outline.has_memory_tag]
    for item in forged:
        _escape(conversation, item, directive.start_of(item))
    if source := next((item for item in forged if item.outline.has_source), None):
        conversation.remove_citations(items[items.index(source) :])


def _escape(conversation: Conversation, item: Item, trusted: str) -> None:
    with conversation.editing(item) as value:
        texts = conversation.read(item, value).untrusted
        olds = list(map(str, texts))
        starts = [trusted if old.startswith(trusted) else "" for old in olds]
        rests = escape_memory_tags(list(map(str.removeprefix, olds, starts)))
        for text, old, new in zip(texts, olds, map(str.__add__, starts, rests), strict=True):
            if new != old:
                text.value = new if isinstance(text.value, str) else decode(new.encode(), "body")
