"""Keeps a conversation within its provider's cap on the number of images."""

from math import ceil

from ..apis.parts import Mark, find
from .conversation import Conversation, Item

_REMOVED = "[An earlier image was removed, since the model takes only so many.]"
_BATCH = 0.4  # of the cap: each removal changes the prompt, and so costs the cache


def remove_oldest_images(
    conversation: Conversation, most: int
) -> tuple[dict[Item, int], list[Item]]:
    """Returns each item that lost any, with what it cost before; and the items that came before
    the last batch was removed. A cap of 0 is none.
    """
    items = [item for item in conversation.items if item.outline.images and item.is_read]
    batch, total, count, cause = max(1, int(most * _BATCH)), 0, 0, None
    for item in items if most else ():
        total += item.outline.images
        in_batches = ceil(max(0, total - most) / batch) * batch
        # The newest message loses only what it must.
        due = max(total - most, min(in_batches, total - item.outline.images))
        if due != count:
            count, cause = due, item
    edited = {}
    for item in items:
        if count:
            tokens = item.tokens
            if removed := _remove(conversation, item, count):
                edited[item], count = tokens, count - removed
    read = conversation.read_items
    return edited, read[: read.index(cause)] if cause else []


def _remove(conversation: Conversation, item: Item, most: int) -> int:
    with conversation.editing(item) as value:
        reading = conversation.read(item, value)
        marks = {id(mark.holder): {str(mark.key): mark.value} for mark in find(Mark, reading.parts)}
        parts = reading.replaceable_images[:most]
        for part in parts:
            part.clear()
            part |= conversation.api.text_part(_REMOVED) | marks.get(id(part), {})
    return len(parts)
