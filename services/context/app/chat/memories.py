"""Which memories go in a conversation, and where."""

from typing import Literal, NamedTuple

from ..apis.api import BLANK_LINE
from ..apis.body import encode
from ..apis.parts import Text, find
from ..billing import Billing
from ..budget.sharing import UNLIMITED, MemoryCosts
from ..formatter import PIECE_BREAK, SECTION_BREAK, Pieces
from ..injection import Mode
from ..memories import Candidates, MemoryUsed
from .conversation import Conversation, Item
from .directive import Directive, inject_directive
from .options import PrepareOptions


class Place(NamedTuple):
    placement: Literal["end", "turn", "system"]
    item: Item | None = None
    """That they will end. None if they go with the directive, or need a message of their own."""

    @property
    def needs_keeping(self) -> Item | None:
        """Trimming keeps the newest request and the newest step, which are all the others."""
        is_other = self.placement == "turn" and self.item and not self.item.is_request
        return self.item if is_other else None


def choose(
    options: PrepareOptions, pieces: Pieces, room: int, billing: Billing
) -> tuple[str, list[MemoryUsed]]:
    candidates = Candidates(
        options.get("memories", ()),
        options.get("max_memories", 0),
        options.get("distinct_content", False),
    )
    tokens = {index: billing.text(block + PIECE_BREAK) for index, block in pieces.memories.items()}
    costs = MemoryCosts(
        tokens={index: tokens[index] for index in candidates.scores},
        scores=candidates.scores,
        cap=UNLIMITED,
        section_overhead=billing.text(SECTION_BREAK + pieces.head + SECTION_BREAK),
    )
    kept = pieces.only((), set(costs.choose(room)))
    return kept.joined(), candidates.account(tokens, kept.memories)


def find_place(conversation: Conversation, directive: Directive, placement: str) -> Place | None:
    """None if the model would read them nowhere."""
    items, layout = conversation.read_items, conversation.layout
    request = conversation.newest_request
    request = request if request and request.takes_text else None
    if is_guarded(conversation):  # a guardrail assesses neither results nor plain system text
        return Place("turn", request) if request else None
    if placement == "system":
        return Place("system") if directive.item or layout.takes_system else None
    if placement == "turn" and request:
        return Place("turn", request)
    if placement == "turn" and layout.history_on_provider:
        return None  # the provider has the request, with the memories that it was given
    # A summary may have replaced the request. The first place after it stays put too.
    if placement == "turn" and (first := next((one for one in items if one.takes_text), None)):
        return Place("turn", first)
    last = next((item for item in reversed(items) if item.role in ("user", "tool")), None)
    if last is None:
        return Place("end") if layout.takes_system else None
    place = last if last.takes_text else request
    return Place("end", place) if place else None


def is_guarded(conversation: Conversation) -> bool:
    """Whether a guardrail assesses only those parts of its messages that ask for that."""
    return any(item.outline.has_guard for item in conversation.items if item.role != "system")


def nonce_seed(conversation: Conversation, place: Place | None, options: PrepareOptions) -> bytes:
    """What the nonce is derived from: nothing that changes while the memories stay in place."""
    memories = sorted((one.memory_id, one.content) for one in options.get("memories", ()))
    request = place.item if place and place.placement == "turn" and memories else None
    return encode(
        [conversation.read(request, request.value()).own_words if request else "", memories]
    )


def made_stale(conversation: Conversation, place: Place | None) -> list[Item]:
    """The items that an earlier request had memories ahead of, which this one does not."""
    items = conversation.read_items
    if place and place.placement == "system":
        return []
    if place and place.placement == "turn" and place.item:
        return max(conversation.before_the_turn, items[: items.index(place.item)], key=len)
    return items


def add_user_message(conversation: Conversation) -> Item:
    """For a body that has none. It goes ahead of a prefill."""
    items = conversation.items
    turns = (n for n, item in enumerate(items) if item.role == "assistant" and item.is_read)
    position = next((n for n in turns if not items[n].outline.hides_earlier), len(items))
    items.insert(position, conversation.new_item(conversation.api.message("user", "")))
    return items[position]


def add_to_request(conversation: Conversation, request: Item, memories: str) -> None:
    """Clients send one text as a string on one step and as a part on the next, to mark it.

    So that both give the model the same, memories go inside a lone text, in either form.
    """
    with conversation.editing(request) as value:
        reading = conversation.read(request, value)
        assert reading.end
        content = reading.end.value
        if is_guarded(conversation):
            value[conversation.api.content_key].append(conversation.api.guarded_part(memories))
        elif (
            isinstance(content, list) and len(content) == 1 and conversation.api.text_of(content[0])
        ):
            content[0]["text"] += BLANK_LINE + memories
        else:
            conversation.api.append(reading.end, memories)


def add_after_directive(
    conversation: Conversation, directive: Directive, options: PrepareOptions, memories: str
) -> None:
    """With no directive, they take its place, as a system message."""
    mode = directive.injection.mode
    if not directive.item:
        options = options | {"directive": memories, "skip_if_present": False}
        if mode is Mode.USER_PREPEND:
            options |= {"mode": Mode.SYSTEM_APPEND, "merge_system": True}
        inject_directive(conversation, options)
        return
    with conversation.editing(directive.item) as value:
        texts = find(Text, conversation.read(directive.item, value).parts)
        holders = [text for text in texts if directive.text in str(text)]
        if mode is Mode.SYSTEM_APPEND:
            before, _, after = str(text := holders[-1]).rpartition(directive.text)
        else:
            before, _, after = str(text := holders[0]).partition(directive.text)
        # As `user_prepend` writes it, the directive already ends in a blank line.
        added = memories + BLANK_LINE if mode is Mode.USER_PREPEND else BLANK_LINE + memories
        text.value = before + directive.text + added + after
