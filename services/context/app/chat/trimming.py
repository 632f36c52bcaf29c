"""Shows a conversation to the budget as entries, and makes the edits that the budget chooses."""

from dataclasses import replace

from ..apis.api import BLANK_LINE
from ..apis.parts import Citation, find
from ..apis.shortening import DROPPED, clear, clip, join_texts
from ..billing import Billing
from ..budget.entries import Entry, task_of
from ..budget.stable import Cut
from ..messages import MessageEdit
from .conversation import Conversation, Item
from .directive import Directive


def as_entries(
    items: list[Item], directive: Directive, billing: Billing, place: Item | None
) -> list[Entry]:
    """`place` is where the memories will go."""
    entries = [item.outline.entry for item in items]
    called = {tool for entry in entries for tool in entry.calls.values()}
    for position, (item, entry) in enumerate(zip(items, entries, strict=True)):
        if extra := item.reasoning_tokens + item.loaded_tokens:
            entry = entry.plus(extra)
        if item.is_hosted is not None:
            entry = replace(entry, role=item.role)
        if item is place or not called.isdisjoint(item.outline.loads):
            entry = replace(entry, pinned=True)
        if item is directive.item and entry.role != "system":
            unclippable = entry.unclippable + billing.text(directive.text)
            entry = replace(entry, unclippable=unclippable, pinned=True)
        entries[position] = entry
    return entries


def marker_tokens(billing: Billing) -> int:
    return billing.text(BLANK_LINE + DROPPED) + billing.overheads.message


def apply_cut(
    conversation: Conversation, cut: Cut, directive: Directive, billing: Billing
) -> list[MessageEdit]:
    """The cut's positions are among the items that the model reads."""
    items, edits = conversation.read_items, []
    sources = [position for position in cut.actions if items[position].outline.has_source]
    for position, action in sorted(cut.actions.items()):
        item = items[position]
        tokens = item.tokens
        if action == "clipped":
            _clip(conversation, item, cut.costs[position], directive.start_of(item), billing)
        elif action == "cleared":
            with conversation.editing(item) as value:
                clear(conversation.read(item, value), conversation.api.clear)
        saved = tokens - (0 if action == "dropped" else item.tokens)
        edits.append(MessageEdit(item.index or 0, action, saved))
    if sources:
        remove_citations(conversation, items[min(sources) :])
    if dropped := {items[at] for at, action in cut.actions.items() if action == "dropped"}:
        _drop(conversation, dropped)
    return edits


def remove_citations(conversation: Conversation, items: list[Item]) -> None:
    """They give a source's position and an offset in it, which an edit to any source can move."""
    for item in items:
        if item.outline.has_citation:
            with conversation.editing(item) as value:
                for citation in reversed(find(Citation, conversation.read(item, value).parts)):
                    citation.remove()


def _clip(conversation: Conversation, item: Item, most: int, start: str, billing: Billing) -> None:
    with conversation.editing(item) as value:
        join_texts(conversation.api, value, conversation.read(item, value))
        texts = conversation.read(item, value).clippable
        tokens = billing.texts(texts)
        clip(texts, tokens, most - (item.tokens - tokens), lambda: billing.texts(texts), start)


def _drop(conversation: Conversation, dropped: set[Item]) -> None:
    """A message of its own would put two user turns in a row, so the marker ends the task."""
    items, read = conversation.items, conversation.read_items
    task = [read[position] for position in task_of([item.outline.entry for item in read])]
    if users := [item for item in task if item.role == "user"]:
        conversation.append(users[-1], DROPPED)
    else:
        first = next(position for position, item in enumerate(items) if item in dropped)
        items[first] = conversation.new_item(conversation.api.message("user", DROPPED))
    items[:] = [item for item in items if item not in dropped]
