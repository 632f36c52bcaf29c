"""Bound thinking, which is valid only after the exact history that it was made with."""

from collections.abc import Mapping

from .conversation import Conversation


def protect_thinking(conversation: Conversation) -> Mapping[str, str] | None:
    """For a history that may have changed. Returns the headers to send, if thinking may be lost.

    The provider knows which blocks still match, so it is asked to drop the others. Where it can't
    be asked, we remove them all: we can't tell which, and one that doesn't match fails the request.
    """
    api, items = conversation.api, conversation.items
    binding = api.bind_loosely(conversation.body, may_edit=not conversation.layout.is_thread)
    if binding.outcome == "client wants an error":
        return None
    if binding.outcome == "cannot ask":
        emptied = set()
        for item in items:
            if item.outline.has_reasoning and item.is_read:
                if value := api.without_reasoning(item.value()):
                    conversation.replace(item, value)
                    item.reasoning_tokens = 0
                else:
                    emptied.add(item)
        items[:] = [item for item in items if item not in emptied]
    return binding.headers
