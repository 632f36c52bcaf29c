"""Shows a conversation to the budget as entries, and makes the edits that the budget chooses."""

from dataclasses import replace

from ..apis.api import BLANK_LINE
from ..apis.shortening import DROPPED, clear, clip, join_texts
from ..billing import Billing
from ..budget.entries import Entry, task_of
from ..budget.stable import Cut
from ..messages import MessageEdit
from .conversation import Conversation, Item
from .directive import Directive


def as_entries(conversation: Conversation, directive: Directive, billing: Billing) -> list[Entry]:
    entries = []
    for item in conversation.items:
        entry = item.outline.entry
        if item.outline.cost.reasoning and item.keeps_reasoning:
            entry = entry.plus(item.outline.cost.reasoning)
        if item is directive.item and entry.role != "system":
            unclippable = entry.unclippable + billing.text(directive.text)
            entry = replace(entry, unclippable=unclippable, pinned=True)
        entries.append(entry)
    return entries


def marker_tokens(billing: Billing) -> int:
    return billing.text(BLANK_LINE + DROPPED) + billing.overheads.message


def apply_cut(
    conversation: Conversation, cut: Cut, directive: Directive, billing: Billing
) -> list[MessageEdit]:
    items, edits = conversation.items, []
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
    if dropped := {position for position, action in cut.actions.items() if action == "dropped"}:
        _drop(conversation, dropped)
    return edits


def _clip(conversation: Conversation, item: Item, most: int, start: str, billing: Billing) -> None:
    with conversation.editing(item) as value:
        join_texts(conversation.api, value, conversation.read(item, value))
        texts = conversation.read(item, value).clippable
        tokens = billing.texts(texts)
        clip(texts, tokens, most - (item.tokens - tokens), lambda: billing.texts(texts), start)


def _drop(conversation: Conversation, dropped: set[int]) -> None:
    """A message of its own would put two user turns in a row, so the marker ends the task."""
    items = conversation.items
    task = task_of([item.outline.entry for item in items])
    if users := [items[position] for position in task if items[position].role == "user"]:
        conversation.append(users[-1], DROPPED)
    else:
        first = min(dropped)
        items[first] = conversation.new_item(conversation.api.message("user", DROPPED))
        dropped.remove(first)
    items[:] = [item for position, item in enumerate(items) if position not in dropped]
