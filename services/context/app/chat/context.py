"""What the model makes of each item, given the items around it."""

from collections.abc import Mapping

from .conversation import Conversation, Item


def settle(conversation: Conversation) -> None:
    """Once, for the body as it was sent."""
    affecting = [item for item in conversation.items if item.outline.affects_others]
    if affecting or conversation.layout.history_on_provider:  # which few bodies have
        _hide_unread(conversation.items)
        conversation.has_unread = not all(item.is_read for item in conversation.items)
        _match_results_with_calls(conversation)


def charge(
    conversation: Conversation, deferred: Mapping[int, int], *, keeps_reasoning: bool
) -> None:
    """A deferred tool costs where it is first loaded, and reasoning while the model is shown it."""
    items, unloaded = conversation.items, dict(deferred)
    for item in items if deferred else ():
        item.loaded_tokens = sum(
            unloaded.pop(t, 0) for t in item.outline.entry.loads if item.is_read
        )
    if not conversation.had_reasoning:
        return
    turn = (n for n in reversed(range(len(items))) if items[n].outline.entry.ends_turn)
    start = 0 if keeps_reasoning else next(turn, 0)
    for item in items[start:]:
        item.reasoning_tokens = item.outline.cost.reasoning


def _hide_unread(items: list[Item]) -> None:
    """History that a summary has replaced, and system messages that have expired."""
    prompt = next((n for n, item in enumerate(items) if item.role != "system"), len(items))
    is_compacted = user_follows = False
    for item in reversed(items[prompt:]):
        outline = item.outline
        item.is_read = not (is_compacted or (outline.expires and user_follows))
        is_compacted |= outline.hides_earlier
        user_follows |= outline.entry.role in ("user", "tool")


def _match_results_with_calls(conversation: Conversation) -> None:
    layout = conversation.layout
    by_code: set[int] = set()
    hosted: set[int] = set()
    local: set[int] = set()
    pending: set[int] = set()
    for item in conversation.items:
        outline, entry = item.outline, item.outline.entry
        if entry.calls:
            by_code.update(outline.calls_by_code)
            local.update(outline.local_calls)
            hosted.update(outline.hosted_calls)
            pending.update(outline.hosted_calls)
        if not entry.answers:
            continue
        pending.difference_update(entry.answers)
        has_its_calls = local.issuperset(entry.answers)
        is_unseen = layout.history_on_provider and not has_its_calls
        item.awaits_provider = is_unseen or bool(pending)
        item.may_be_for_code = is_unseen and layout.code_may_read and entry.role == "tool"
        if entry.role == "tool" and hosted.issuperset(entry.answers):
            item.is_hosted = True
        elif entry.role == "assistant" and entry.results and has_its_calls:
            item.is_hosted = False
        if by_code and (unread := by_code.intersection(entry.answers)):
            conversation.leave_to_code(item, frozenset(unread))
