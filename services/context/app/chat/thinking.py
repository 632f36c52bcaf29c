"""Bound thinking, which is valid only after the exact history that it was made with.

A change to the history invalidates the blocks that already stand after it. Those made later are
valid. The provider answers an invalid block with a 400, unless it is asked to drop such blocks.
Each block also needs the one that it followed, so the oldest may be left out but none from the
middle, and one that comes back breaks those that were made in its absence.

So we remove the blocks from before our last change, the same ones on every call, and ask the
provider to drop any others, for changes that we cannot see.
"""

from collections import deque
from collections.abc import Iterable
from typing import Literal

from ..apis.claude import Mismatch
from ..tokens.families import Family
from .budget import Budget
from .conversation import Conversation, Item

Binding = Literal["certain", "suspected"] | None


def binding_of(conversation: Conversation, families: Iterable[Family]) -> Binding:
    """`families` are those of the model's names: the caller's, and the body's."""
    binds = {family.binds_thinking for family in families}
    if True in binds:
        return "certain"
    if False in binds or conversation.layout.thinking == "enabled":  # no binding model takes that
        return None
    is_claudes = any(item.outline.has_claudes_reasoning for item in conversation.visible)
    return "suspected" if is_claudes else None


def crowded_out(items: list[Item], budget: Budget, room: int, stale: set[Item]) -> list[Item]:
    """The oldest items, whose thinking must go for the rest to fit in `room`.

    It retraces the earlier calls. Each time, half of what history leaves is freed for new thinking.
    """
    costs, size, thinking, stop = budget.costs(items), budget.fixed_tokens, 0, 0
    if size + sum(costs) <= room:
        return []
    kept = deque[tuple[int, int]]()
    for at, plain in enumerate(budget.without_reasoning(items)):
        size += plain.tokens
        if (thought := costs[at] - plain.tokens) and items[at] not in stale:
            kept.append((at, thought))
            thinking += thought
        if size + thinking > room and (plain.role != "assistant" or at == len(items) - 1):
            while kept and thinking > (room - size) // 2:
                oldest, thought = kept.popleft()
                thinking, stop = thinking - thought, oldest + 1
    return items[:stop]


def settle_thinking(
    conversation: Conversation, binding: Binding, stale: set[Item]
) -> tuple[dict[str, str], bool]:
    """Removes that of `stale`, the items from before our last change, and sets the body's binding.

    Returns the headers to send, and whether the model may lose any thinking.
    """
    had_any, layout = conversation.has_reasoning, conversation.layout
    if not (had_any or layout.may_pause):
        return {}, False
    removed = _remove_thinking(conversation, filter(stale.__contains__, conversation.items))
    if binding == "suspected" and not layout.thinking:
        # Asking turns thinking on, which an older Claude would refuse. Only thinking in this very
        # turn shows that it is on already.
        _remove_thinking(conversation, conversation.before(conversation.user_request))
        if not conversation.has_reasoning:
            return {}, had_any
    asked = _mismatch(conversation)
    for key, value in asked.fields.items():
        conversation.body.set(key, value)
    if asked.outcome == "cannot ask":  # so one block that did not match would fail the request
        _remove_thinking(conversation, conversation.visible)
    return dict(asked.headers), removed if asked.outcome == "client wants an error" else had_any


def can_ask(conversation: Conversation) -> bool:
    return _mismatch(conversation).outcome != "cannot ask"


def _mismatch(conversation: Conversation) -> Mismatch:
    return conversation.api.bind_loosely(
        conversation.body, may_edit=not conversation.layout.is_thread
    )


def _remove_thinking(conversation: Conversation, items: Iterable[Item]) -> bool:
    """Says whether they had any."""
    thoughtful, emptied = [item for item in items if item.outline.has_reasoning], set()
    for item in thoughtful:
        if value := conversation.api.without_reasoning(item.value()):
            conversation.replace(item, value)
        else:
            emptied.add(item)
    conversation.remove(emptied)
    return bool(thoughtful)
