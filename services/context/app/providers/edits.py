"""The edits that PrepareChat makes to a conversation, besides the directive and breakpoints."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..budget.stable import Cut, Entry, task_of
from ..injection import Mode
from ..markup.defusing import escape_memory_tags
from ..messages import MessageEdit
from .api import BLANK_LINE
from .body import Json
from .content import Leaf, Text, leaves, leaves_at
from .conversation import Conversation, Item
from .shortening import CLEARED, DROPPED, clip, join_text_parts


@dataclass(frozen=True, slots=True)
class Carrier:
    """The item that holds the directive, and the directive as it stands there."""

    item: Item | None
    text: str
    mode: Mode

    def protects(self, item: Item) -> str:
        """A start of text that must stay as it is."""
        return self.text if item is self.item else ""


def escape_tags(conversation: Conversation, carrier: Carrier) -> None:
    """So that no user or tool can forge a memory."""
    for item in conversation.items:
        if item.measure.has_memory_tag:
            value, changed = item.value(), False
            for text in _texts(leaves(value)):
                if isinstance(old := text.value, str):
                    start = carrier.protects(item) if old.startswith(carrier.protects(item)) else ""
                    text.value = start + escape_memory_tags(old.removeprefix(start))
                    changed |= text.value != old
            if changed:
                conversation.replace(item, value)


def as_entries(conversation: Conversation, carrier: Carrier) -> list[Entry]:
    entries = []
    for item in conversation.items:
        found, reasoning, carries = item.measure, item.reasoning, item is carrier.item
        protected = conversation.billing.text(carrier.text) if carries else 0
        entries.append(
            Entry(
                found.role,
                found.tokens + reasoning,
                found.unclippable + reasoning + protected,
                found.cleared + reasoning,
                found.results,
                found.calls,
                found.answers,
                pinned=(carries and found.role != "system") or found.is_summary,
            )
        )
    return entries


def marker_tokens(conversation: Conversation) -> int:
    return conversation.billing.text(BLANK_LINE + DROPPED) + conversation.billing.overhead(0, 0)


def apply_cut(
    conversation: Conversation, entries: list[Entry], cut: Cut, carrier: Carrier
) -> list[MessageEdit]:
    items, edits = conversation.items, []
    for position, action in sorted(cut.actions.items()):
        item = items[position]
        if action == "clipped":
            _clip(conversation, item, cut.costs[position], carrier.protects(item))
        elif action == "cleared":
            _clear(conversation, item)
        saved = entries[position].tokens - (0 if action == "dropped" else item.tokens)
        edits.append(MessageEdit(item.index or 0, action, saved))

    dropped = {position for position, action in cut.actions.items() if action == "dropped"}
    if dropped:
        # A message of its own would put two user turns in a row, so the marker ends the task.
        task = [position for position in task_of(entries) if entries[position].role == "user"]
        if task:
            append_text(conversation, items[task[-1]], DROPPED)
        else:
            first = min(dropped)
            items[first] = conversation.new_item({"role": "user", "content": DROPPED})
            dropped.remove(first)
        items[:] = [item for position, item in enumerate(items) if position not in dropped]
    return edits


def find_memory_place(conversation: Conversation) -> int:
    """The position of the last user message or tool result. If that takes no text, adds one."""
    items = conversation.items
    roles = [item.measure.role for item in items]
    after = len(items)
    while after and roles[after - 1] not in ("user", "tool"):
        after -= 1
    if after and conversation.api.text_slot(items[after - 1].value()):
        return after - 1
    if not after:  # ahead of a prefill, if there is one
        after = roles.index("assistant") if "assistant" in roles else len(items)
    items.insert(after, conversation.new_item({"role": "user", "content": ""}))
    return after


def append_text(conversation: Conversation, item: Item, text: str) -> None:
    value = item.value()
    conversation.api.append_text(conversation.api.text_slot(value) or (value, "content"), text)
    conversation.replace(item, value)


def insert_after_directive(conversation: Conversation, carrier: Carrier, text: str) -> None:
    assert carrier.item
    value, directive = carrier.item.value(), carrier.text
    holders = [leaf for leaf in _texts(leaves(value)) if directive in str(leaf)]
    if carrier.mode is Mode.SYSTEM_APPEND:
        leaf = holders[-1]
        before, _, after = str(leaf).rpartition(directive)
    else:
        leaf = holders[0]
        before, _, after = str(leaf).partition(directive)
    # As `user_prepend` writes it, the directive already ends in a blank line.
    added = text + BLANK_LINE if carrier.mode is Mode.USER_PREPEND else BLANK_LINE + text
    leaf.value = before + directive + added + after
    conversation.replace(carrier.item, value)


def _clip(conversation: Conversation, item: Item, most: int, protected: str) -> None:
    value, billing = item.value(), conversation.billing
    join_text_parts(value)
    results = _results(conversation, value)
    if item.measure.role == "user" and item.measure.results:
        content = [leaf for slot in results for leaf in leaves_at(*slot)]
    else:
        content = leaves(value)
    texts = [text for text in _texts(content) if text.editable]

    def cost() -> int:
        return billing.content(texts).tokens

    tokens = cost()
    clip(texts, tokens, most - (item.tokens - tokens), cost, protected)
    conversation.replace(item, value)


def _clear(conversation: Conversation, item: Item) -> None:
    value = item.value()
    for holder, key in _results(conversation, value):
        as_parts = isinstance(holder[key], list)
        holder[key] = [conversation.api.text_part(CLEARED)] if as_parts else CLEARED
    conversation.replace(item, value)


def _results(conversation: Conversation, value: Json) -> list[tuple[Json, str]]:
    return conversation.api.shape(value, "body").filled_results


def _texts(content: Iterable[Leaf]) -> list[Text]:
    return [leaf for leaf in content if isinstance(leaf, Text)]
