"""Keeps what users and tools wrote from posing as a memory's tag, or as the edge of a turn."""

from collections.abc import Callable, Sequence

from ..apis.body import decode
from ..markup.control_tokens import ControlTokens
from ..markup.defusing import escape_memory_tags
from .conversation import Conversation, Item
from .directive import Directive


def escape_forgeries(
    conversation: Conversation, directive: Directive, delimiters: ControlTokens, *, tags: bool
) -> dict[Item, int]:
    """`tags`: those of memories too. Returns the items that changed, and the tokens they gained."""
    turns = conversation.having("control token")
    memories = conversation.having("memory tag") if tags else []
    before = {item: (item.data, item.outline.tokens) for item in turns + memories}
    _escape(conversation, directive, turns, delimiters.escape_each)
    _escape(conversation, directive, memories, escape_memory_tags)
    return {i: i.outline.tokens - size for i, (data, size) in before.items() if i.data != data}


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
    if document := next((item for item in items if item.has("document")), None):
        visible = conversation.visible
        conversation.remove_citations(visible[visible.index(document) :])
