"""Which memories go in a conversation and where."""

from typing import Literal, NamedTuple

from msgspec import Struct

from ..apis.api import BLANK_LINE
from ..apis.body import encode
from ..apis.claude import BILLING_HEADER
from ..apis.parts import Text, find
from ..formatter import PIECE_BREAK, SECTION_BREAK, ContextFormatter, FormatRequest, Pieces
from ..injection import Mode
from ..markup.memory_tags import NonceKey
from ..memories import Candidates, MemoryCosts, MemoryUsed, PackedMemories, check_memories
from ..trimming.room import UNLIMITED, held_for_memories
from .budget import Budget
from .conversation import Conversation, Item
from .directive import Directive, inject_directive
from .options import PrepareOptions, placement
from .values import PrepareRequest


class Place(NamedTuple):
    placement: Literal["end", "turn", "system"]
    item: Item | None = None
    """The one that they are appended to. None if they follow the directive, or need a new one."""


class MemoryPlan(Struct, frozen=True, kw_only=True):
    """All that is settled before trimming. What they get depends on the room that it leaves."""

    place: Place | None
    """None if the model would read them nowhere."""
    held: int
    """The room that trimming leaves for them."""
    cap: int
    wanted: list[int]
    """Those that history is cut for, if they don't fit beside it."""
    needed: int
    """The least that those can add to a message."""
    pieces: Pieces
    candidates: Candidates
    costs: MemoryCosts
    tokens: dict[int, int]
    """Of each one's block, whether or not it competes."""

    @property
    def needs_keeping(self) -> Item | None:
        """The item to pin, if trimming would not keep their place anyway."""
        item = self.place.item if self.place and self.place.placement == "turn" else None
        return item if item and not item.outline.is_user_request else None

    def choose(self, room: int, slack: int) -> tuple[str, list[MemoryUsed]]:
        """Returns their text, and every candidate's fate."""
        if room - slack >= self.needed:  # costs that are added up one by one may come to more
            room = max(room, self.costs.total(self.wanted) + slack)
        kept = self.pieces.only((), set(self.costs.choose(min(self.cap, room) - slack)))
        return kept.joined(), self.candidates.account(self.tokens, kept.memories)

    def stale(self, conversation: Conversation) -> list[Item]:
        """The items that an earlier call had memories ahead of, which this one does not."""
        if self.place and self.place.placement == "system":
            return []
        if self.place and self.place.placement == "turn":
            places = (conversation.user_request, self.place.item)
            return max(map(conversation.before, places), key=len)
        return conversation.before_pause


class MemoryPlanner(Struct, frozen=True):
    formatter: ContextFormatter
    key: NonceKey

    def plan(
        self,
        conversation: Conversation,
        budget: Budget,
        directive: Directive,
        request: PrepareRequest,
        *,
        binds_thinking: bool,
    ) -> MemoryPlan:
        options, memories = request.options, request.options.get("memories", ())
        check_memories(memories)
        place = _find_place(conversation, directive, placement(options))
        nonce = options.get("nonce") or self.key.derive(_nonce_seed(conversation, place, options))
        pieces = self.formatter.render(
            FormatRequest(memories=PackedMemories(memories), nonce=nonce),
            budget.model.delimiters,
        )
        count = budget.billing.text
        tokens = {index: count(block + PIECE_BREAK) for index, block in pieces.memories.items()}
        candidates = Candidates(
            memories, options.get("max_memories", 0), options.get("distinct_content", False)
        )

        cap = options.get("max_memory_tokens", 0)
        held, where = held_for_memories(budget.steady_limit, cap), place and place.placement
        costs = candidates.costs(tokens, count(SECTION_BREAK + pieces.head + SECTION_BREAK))
        most = held
        # But for those at the end, they must be the same on every step, and so can't take what
        # history happens to leave.
        if "turn" in (placement(options), where):
            most = cap = cap or (budget.limit or 0) // 10
            held = options.get("max_memory_tokens") or (budget.steady_limit or 0) // 10
        elif where == "system":
            most = cap = cap or (budget.steady_limit or 0) // (10 if binds_thinking else 2)
        elif conversation.layout.history_on_provider:
            cap = held
        wanted = costs.choose(most) if place else []
        if where == "system" and not options.get("max_memory_tokens"):
            held = costs.total(wanted)  # a change in them costs all of the cache anyway
        return MemoryPlan(
            place=place,
            held=held if request.memories_in_use else 0,
            cap=(cap or UNLIMITED) if place else 0,
            wanted=wanted,
            needed=max(0, count(pieces.only((), set(wanted)).joined()) - 1),
            pieces=pieces,
            candidates=candidates,
            costs=costs,
            tokens=tokens,
        )


def _find_place(conversation: Conversation, directive: Directive, asked: str) -> Place | None:
    items, layout, request = conversation.visible, conversation.layout, conversation.user_request
    request = request if request and request.takes_text else None
    if conversation.family.is_speech:
        return None
    if _is_guarded(conversation):  # a guardrail assesses neither results nor plain system text
        return Place("turn", request) if request else None
    if asked == "system" and not directive.item and conversation.family.system_messages == "none":
        asked = "turn"
    if asked == "system":
        return Place("system") if directive.item or layout.takes_system else None
    if asked == "turn" and request:
        return Place("turn", request)
    if asked == "turn" and layout.history_on_provider:
        return None  # the provider has the request, with the memories that it was given
    # A summary may have replaced the request. The first place after it stays put too.
    if asked == "turn" and (first := next((one for one in items if one.takes_text), None)):
        return Place("turn", first)
    last = next((item for item in reversed(items) if item.role in ("user", "tool")), None)
    if last is None:
        return Place("end") if layout.takes_system else None
    item = last if last.takes_text else request
    return Place("end", item) if item else None


def _is_guarded(conversation: Conversation) -> bool:
    """Whether a guardrail assesses only those parts of its messages that ask for that."""
    return any(item.outline.has_guard and item.role != "system" for item in conversation.items)


def _nonce_seed(conversation: Conversation, place: Place | None, options: PrepareOptions) -> bytes:
    """What the nonce is derived from: nothing that changes while the memories stay in place."""
    memories = sorted((one.memory_id, one.content) for one in options.get("memories", ()))
    request = place.item if place and place.placement == "turn" and memories else None
    return encode([conversation.read(request).own_words if request else "", memories])


def add_user_message(conversation: Conversation) -> Item:
    """An empty one, for a body that has none. It goes ahead of a prefill."""
    items = conversation.items
    turns = (n for n, item in enumerate(items) if item.role == "assistant" and item.is_visible)
    position = next((n for n in turns if not items[n].outline.hides_earlier), len(items))
    items.insert(position, conversation.new_item(conversation.api.message("user", "")))
    return items[position]


def add_to_user_request(conversation: Conversation, request: Item, memories: str) -> None:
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


def add_after_directive(
    conversation: Conversation, directive: Directive, options: PrepareOptions, memories: str
) -> None:
    """With no directive, they take its place, as a system message."""
    mode = directive.mode
    if not directive.item:
        options = options | {"directive": memories, "skip_if_present": False}
        if mode is Mode.USER_PREPEND:
            options |= {"mode": Mode.SYSTEM_APPEND, "merge_system": True}
        inject_directive(conversation, options)
        return
    with conversation.editing(directive.item) as value:
        texts = find(Text, conversation.read(directive.item, value).parts)
        holders = [text for text in texts if directive.text in str(text)]
        holders = [text for text in holders if not str(text).startswith(BILLING_HEADER)] or holders
        if mode is Mode.SYSTEM_APPEND:
            before, _, after = str(text := holders[-1]).rpartition(directive.text)
        else:
            before, _, after = str(text := holders[0]).partition(directive.text)
        # As `user_prepend` writes it, the directive already ends in a blank line.
        added = memories + BLANK_LINE if mode is Mode.USER_PREPEND else BLANK_LINE + memories
        text.value = before + directive.text + added + after
