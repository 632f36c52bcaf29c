"""Where in a conversation memories go, and putting them there."""

from typing import Literal, NamedTuple

from ..apis.claude import BILLING_HEADER
from ..apis.parts import Text, find
from ..base.text import BLANK_LINE
from ..injection import Mode
from .breakpoints import Breakpoints
from .conversation import Conversation, Item
from .directive import Directive
from .options import PrepareOptions
from .system_text import add_system_text


class Place(NamedTuple):
    placement: Literal["end", "turn", "system"]
    item: Item | None = None
    """The one that they are appended to. None if they follow the directive, or need a new one."""


def find_place(conversation: Conversation, directive: Directive, asked: str) -> Place | None:
    """None if the model would read them nowhere."""
    items, leeway, request = conversation.visible, conversation.leeway, conversation.user_request
    request = request if request and request.takes_text else None
    if leeway.memories == "nowhere":
        return None
    if _is_guarded(conversation):  # a guardrail assesses neither results nor plain system text
        return Place("turn", request) if request else None
    if asked == "system" and not directive.item and conversation.family.system_messages == "none":
        asked = "turn"
    if asked == "system":
        return Place("system") if directive.item or leeway.memories == "anywhere" else None
    if asked == "turn" and request:
        return Place("turn", request)
    if asked == "turn" and not leeway.has_history:
        return None  # the provider has the request, with the memories that it was given
    # A summary may have replaced the request. The first place after it stays put too.
    if asked == "turn" and (first := next((one for one in items if one.takes_text), None)):
        return Place("turn", first)
    last = next((item for item in reversed(items) if item.role in ("user", "tool")), None)
    if last is None:
        return Place("end") if leeway.memories == "anywhere" else None
    item = last if last.takes_text else request
    return Place("end", item) if item else None


def _is_guarded(conversation: Conversation) -> bool:
    """Whether a guardrail assesses only those parts of its messages that ask for that."""
    return any(item.role != "system" for item in conversation.having("guard"))


def add_memories(
    conversation: Conversation,
    directive: Directive,
    options: PrepareOptions,
    texts: list[tuple[Place, str]],
    breakpoints: Breakpoints,
) -> None:
    """A breakpoint may cover them only if the next call will have them in the same place."""
    for (placement, item), text in texts:
        if placement == "end":
            item = item or _add_user_message(conversation)
            breakpoints.arrange(item)
            conversation.append(item, text)
            return
        if item:
            _add_to_user_request(conversation, item, text)
        elif directive.item:
            _add_after_directive(conversation, directive, directive.item, text)
        else:  # they go where a directive would have, but never in a user's message
            is_users = directive.mode is Mode.USER_PREPEND
            mode = Mode.SYSTEM_APPEND if is_users else directive.mode
            merge = is_users or options.get("merge_system", False)
            add_system_text(conversation, text, mode, merge=merge)
    breakpoints.arrange()


def _add_user_message(conversation: Conversation) -> Item:
    """An empty one, for a body that has none. It goes ahead of a prefill."""
    items = conversation.items
    turns = (n for n, item in enumerate(items) if item.role == "assistant" and item.is_visible)
    position = next((n for n in turns if not items[n].has("hides earlier")), len(items))
    items.insert(position, conversation.new_item(conversation.api.message("user", "")))
    return items[position]


def _add_to_user_request(conversation: Conversation, request: Item, memories: str) -> None:
    """Clients send one text as a string on one step, and as a part with a breakpoint on the next.

    So that both give the model the same, memories go inside a lone text, in either form.
    """
    api = conversation.api
    if conversation.wants_one_text:
        conversation.append(request, memories)
        return
    with conversation.editing(request) as value:
        end = conversation.read(request, value).end
        assert end
        if _is_guarded(conversation):
            value[api.content_key].append(api.guarded_part(memories))
        elif isinstance(end.value, list) and len(end.value) == 1 and api.text_of(end.value[0]):
            end.value[0]["text"] += BLANK_LINE + memories
        else:
            api.append(end, memories)


def _add_after_directive(
    conversation: Conversation, directive: Directive, item: Item, memories: str
) -> None:
    mode = directive.mode
    with conversation.editing(item) as value:
        texts = find(Text, conversation.read(item, value).parts)
        holders = [text for text in texts if directive.text in str(text)]
        holders = [text for text in holders if not str(text).startswith(BILLING_HEADER)] or holders
        if mode is Mode.SYSTEM_APPEND:
            before, _, after = str(text := holders[-1]).rpartition(directive.text)
        else:
            before, _, after = str(text := holders[0]).partition(directive.text)
        # As `user_prepend` writes it, the directive already ends in a blank line.
        added = memories + BLANK_LINE if mode is Mode.USER_PREPEND else BLANK_LINE + memories
        text.value = before + directive.text + added + after
