"""Makes the edits that the budget has chosen."""

from ..apis.parts import Text, find
from ..apis.shortening import DROPPED, clip, join_texts
from ..budget.entries import task_of
from ..budget.stable import Cut
from ..messages import Action, MessageEdit
from .clearing import Clearing
from .conversation import Conversation, Item
from .reading import Chat


def apply_cut(chat: Chat, cut: Cut, clearing: Clearing) -> list[MessageEdit]:
    conversation, items = chat.conversation, chat.conversation.read_items
    if not (cut.actions or chat.lost_images):
        return []
    lost = [at for at, item in enumerate(items) if item in chat.lost_images]
    actions: dict[int, Action] = {**dict.fromkeys(lost, "cleared"), **cut.actions}
    sources = [at for at in cut.actions if items[at].outline.has_source]
    edits, dropped = [], set()
    for at, action in sorted(actions.items()):
        item = items[at]
        saved = chat.lost_images.get(item, item.tokens)
        if action == "dropped":
            dropped.add(item)
        else:
            if at in cut.cleared:
                clearing.clear(item, cut.cleared[at])
            if action == "clipped":
                kept = {result.position for result in cut.kept if result.entry == at}
                _clip(chat, item, cut.costs[at], kept)
            saved -= item.tokens
        edits.append(MessageEdit(item.index or 0, action, saved))
    if sources:
        conversation.remove_citations(items[min(sources) :])
    if dropped:
        _drop(conversation, dropped)
    return edits


def _clip(chat: Chat, item: Item, most: int, kept: set[int]) -> None:
    """`kept` are the positions of results that stay whole."""
    conversation, billing = chat.conversation, chat.billing
    excess = item.tokens - most - (0 if chat.keeps_reasoning else item.reasoning_tokens)
    with conversation.editing(item) as value:
        join_texts(conversation.api, value, conversation.read(item, value))
        reading = conversation.read(item, value)
        spared = set(find(Text, (reading.results[position] for position in kept)))
        texts = [text for text in reading.clippable if text not in spared]
        tokens, start = billing.texts(texts), chat.directive.start_of(item)
        clip(texts, tokens, tokens - excess, lambda: billing.texts(texts), start)


def _drop(conversation: Conversation, dropped: set[Item]) -> None:
    """A message of its own would put two user turns in a row, so the marker ends the task."""
    items, read = conversation.items, conversation.read_items
    first = next(at for at, item in enumerate(items) if item in dropped)
    task = (read[at] for at in task_of([item.outline.entry for item in read]))
    if users := [item for item in task if item.role == "user" and item not in dropped]:
        ahead = set(items[:first])
        last = next((user for user in reversed(users) if user in ahead), users[-1])
        conversation.append(last, DROPPED)
    else:
        items[first] = conversation.new_item(conversation.api.message("user", DROPPED))
    items[:] = [item for item in items if item not in dropped]
