"""Keeps prompt cache breakpoints ahead of the memories.

The next request won't carry this one's memories, so a cache entry that includes them never hits.
Each function here runs before the memories are added to the item at `place`.
"""

from typing import Any

from ..text import is_blank
from .api import inner, objects
from .body import Json
from .content import type_of
from .conversation import Conversation

_MOST_BREAKPOINTS = 4
_CARRIERS = ("text", "image", "document", "search_result", "compaction", "container_upload")


def mark_for_anthropic(conversation: Conversation, place: int | None, *, turn_on: bool) -> None:
    """`place` is None when no memories follow the history."""
    body, items = conversation.body, conversation.items
    if turn_on and not (_count(conversation) or "cache_control" in body):
        # The first outlives a cut in the history.
        if items and items[0].in_system_field:
            _mark_last_block(conversation, 0, {"type": "ephemeral"})
        control: Json | None = {"type": "ephemeral"}
    else:
        control = None if place is None else _take_covering(conversation, place)
    if control and _count(conversation) < _MOST_BREAKPOINTS:
        last = len(items) - 1 if place is None else place
        for position in range(last, -1, -1):
            if _mark_last_block(conversation, position, control, before_memories=position == place):
                break


def mark_for_openai(conversation: Conversation, place: int) -> None:
    """One breakpoint writes this request's entry. One where the last request had it reads that."""
    options = conversation.body.get("prompt_cache_options")
    if inner(options, "mode") == "explicit" or _count(conversation):
        return
    items = conversation.items
    roles = [item.measure.role for item in items[:place]]
    while roles and roles[-1] != "assistant":
        roles.pop()
    while roles and roles[-1] not in ("user", "tool"):
        roles.pop()
    for position in [len(roles) - 1, place] if roles else [place]:
        value = items[position].value()
        slot = conversation.api.text_slot(value)
        # The legacy function role takes only a string.
        if slot and value.get("role") != "function":
            parts = objects(conversation.api.as_parts(slot))
            if parts:
                parts[-1]["prompt_cache_breakpoint"] = {"mode": "explicit"}
                conversation.replace(items[position], value)


def _count(conversation: Conversation) -> int:
    tools = objects(conversation.body.get("tools"))
    in_tools = sum(bool(tool.get("cache_control")) for tool in tools)
    return in_tools + sum(item.measure.breakpoints for item in conversation.items)


def _take_covering(conversation: Conversation, place: int) -> Json | None:
    """Removes the breakpoints that would cover the memories. The first has the longest life."""
    controls = []
    for position, item in enumerate(conversation.items[place:], place):
        if item.measure.breakpoints:
            value = item.value()
            blocks = objects(value.get("content"))
            covering = (
                blocks[len(_ahead_of_memories(conversation, value)) :]
                if position == place
                else blocks
            )
            if taken := [b.pop("cache_control") for b in covering if b.get("cache_control")]:
                controls += taken
                conversation.replace(item, value)
    if "cache_control" in conversation.body:
        controls.append(conversation.body.get("cache_control", dict))
        conversation.body.set("cache_control", None)
    return controls[0] if controls else None


def _mark_last_block(
    conversation: Conversation, position: int, control: Json, *, before_memories: bool = False
) -> bool:
    item = conversation.items[position]
    value = item.value()
    blocks = objects(conversation.api.as_parts((value, "content")))
    for block in reversed(_ahead_of_memories(conversation, value) if before_memories else blocks):
        if _can_carry(block):
            if not block.get("cache_control"):
                block["cache_control"] = control
                conversation.replace(item, value)
            return True
    return False


def _ahead_of_memories(conversation: Conversation, message: Json) -> list[Json]:
    """All of its blocks, unless the memories go inside the last."""
    blocks, slot = objects(message.get("content")), conversation.api.text_slot(message)
    return blocks if slot is None or slot[0] is message else blocks[:-1]


def _can_carry(block: Any) -> bool:
    kind = type_of(block)
    if kind == "text":
        return not is_blank(str(block.get("text") or ""))
    return kind in _CARRIERS or kind.endswith(("tool_use", "tool_result"))
