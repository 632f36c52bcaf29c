"""Which memories a call carries.

A turn's set is chosen on its first step, within a cap that doesn't depend on the history. If the
conversation has an owner, the journal has the blocks that earlier turns were given. They stay, and
the turn adds only what they lack. When that would be too much, or one of them is out of date, they
all go at once and the turn gets its full set, since each change costs the prompt cache.

Trimming is told only of the turn's own set, so the cut is the same with the journal and without.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..apis.body import encode
from ..formatter import PIECE_BREAK, SECTION_BREAK, ContextFormatter, FormatRequest, Pieces
from ..journal.entries import Block, Memory
from ..journal.page import Past
from ..markup.memory_tags import NonceKey
from ..memories import Candidates, MemoryUsed, PackedMemories, ScoredMemory, check_memories
from ..trimming.room import UNLIMITED, held_for_memories
from .budget import Budget
from .conversation import Conversation, Item
from .directive import Directive
from .options import PrepareOptions, placement
from .placing import Place, find_place
from .values import PrepareRequest

_MOST_STAYING = 4000  # tokens, where the caller sets no cap
_FORMATTER = ContextFormatter()


class _Offer:
    """Some candidates, with what each would cost."""

    def __init__(
        self, memories: Sequence[ScoredMemory], nonce: str, budget: Budget, options: PrepareOptions
    ) -> None:
        self.memories, count = memories, budget.billing.text
        self.pieces = pieces = _rendered(memories, nonce, budget)
        self.tokens = {index: count(text + PIECE_BREAK) for index, text in pieces.memories.items()}
        most, distinct = options.get("max_memories", 0), options.get("distinct_content", False)
        self.candidates = Candidates(memories, most, distinct)
        notice = count(SECTION_BREAK + pieces.head + SECTION_BREAK) if memories else 0
        self.costs = self.candidates.costs(self.tokens, notice)

    def within(self, room: int) -> list[int]:
        """The best that fit, in the order of their text."""
        chosen = set(self.costs.choose(room))
        return [index for index in self.pieces.memories if index in chosen]

    def stored(self, indexes: list[int]) -> list[Memory]:
        chosen = (self.memories[index] for index in indexes)
        return [
            Memory(one.memory_id, one.content, one.category, float(one.score)) for one in chosen
        ]


class Carried(NamedTuple):
    texts: list[tuple[Place, str]]
    used: list[MemoryUsed]
    blocks: Sequence[Block] = ()
    chosen: Sequence[Memory] | None = None
    """These two are for the journal."""
    cached_up_to: Sequence[Item] = ()
    """The requests ahead of which the prompt cache will be, or now is, read."""
    added: Sequence[str] = ()
    """The ids of those that the last call is not known to have had."""


class MemoryPlan:
    """All that is settled before trimming. What the call carries depends on the room left then."""

    def __init__(
        self,
        conversation: Conversation,
        budget: Budget,
        directive: Directive,
        request: PrepareRequest,
        past: Past,
        key: NonceKey,
        *,
        binds_thinking: bool,
    ) -> None:
        options, self._conversation, self._budget = request.options, conversation, budget
        self._request, self._past, self._requests = request, past, conversation.requests
        self.place = place = find_place(conversation, directive, placement(options))
        is_at_request = bool(self._requests) and place == ("turn", self._requests[-1])
        self.stay = is_at_request and request.whose.keeps_memories and past.is_kept

        given, again = options.get("memories", ()), past.chosen
        check_memories(given)
        if request.lookup_failed and past.tried and not given:
            again = past.tried
        earlier = [ScoredMemory(*memory) for memory in again or ()]
        given = given or (earlier if request.memories_looked_up else ())
        self.nonce = options.get("nonce") or self._usual_nonce(given, key)
        self._given = self._offer = _Offer(given, self.nonce, budget, options)
        if self.stay and again is not None:
            self._offer = _Offer(earlier, self.nonce, budget, options)

        most, self._cap, held = self._room(binds_thinking)
        self._wanted = self._offer.within(most) if place else []
        if held is None:  # a change in the system prompt costs all of the cache anyway
            held = self._offer.costs.total(self._wanted)
        self.held = held if request.memories_in_use or request.whose.keeps_memories else 0
        """The room that trimming leaves for them, once there is a cut."""
        text = self._offer.pieces.only((), set(self._wanted)).joined()
        self.needed = max(0, budget.billing.text(text) - 1)
        """The least that the turn's set can add to a message."""

    @property
    def needs_keeping(self) -> Item | None:
        """The item to pin, if trimming would not keep their place anyway."""
        item = self.place.item if self.place and self.place.placement == "turn" else None
        return item if item and not item.outline.is_user_request else None

    @property
    def last_move(self) -> int:
        """The newest call on which they moved, if they do."""
        place, requests = self.place, self._requests
        if not self._request.memories_in_use or (place and place.placement == "system"):
            return 0
        if place and place.placement == "turn":
            return max(item.answers for item in [place.item, *requests[-1:]] if item)
        return self._conversation.answers

    def carry(self, room: int, slack: int, *, may_add: bool) -> Carried:
        offer, turn, place = self._offer, len(self._requests) - 1, self.place
        if not place:
            return Carried([], self._account([], room))
        own_room = room
        if room - slack >= self.needed:  # costs that are added up one by one may come to more
            own_room = max(room, offer.costs.total(self._wanted) + slack)
        own_room = min(self._cap, own_room) - slack
        own = offer.stored(offer.within(own_room)) if may_add or offer is not self._given else []
        blocks = [Block(turn, self.nonce, own)] if own else []
        if not self.stay:
            return self._moving(place, blocks, own_room)
        earlier = self._earlier_blocks()
        blocks = self._extended(earlier, own, room - slack, slack) or blocks
        places = [Place("turn", self._requests[block.turn]) for block in blocks]
        oldest = sorted({each[0].turn for each in (earlier, blocks) if each})
        return Carried(
            texts=list(zip(places, self._texts(blocks), strict=True)),
            used=self._account(blocks, own_room),
            blocks=blocks,
            chosen=offer.stored(self._wanted),
            cached_up_to=[self._requests[number] for number in oldest],
            added=[one.id for block in blocks if block not in earlier for one in block.memories],
        )

    def _moving(self, place: Place, blocks: list[Block], room: int) -> Carried:
        """The journal keeps only the result of a search, for the turn's later steps."""
        own, request = [one for block in blocks for one in block.memories], self._request
        moves_by_turn = own and place.placement == "turn"
        return Carried(
            texts=[(place, text) for text in self._texts(blocks)],
            used=self._account(blocks, room),
            chosen=own if request.memories_looked_up and request.whose.keeps_memories else None,
            cached_up_to=[place.item, *self._requests[-2:-1]]
            if place.item and moves_by_turn
            else [],
            added=[one.id for one in own],
        )

    def _room(self, binds_thinking: bool) -> tuple[int, int, int | None]:
        """What history is cut for, the most that they get, and what is held for them."""
        options, budget = self._request.options, self._budget
        cap, steady = options.get("max_memory_tokens", 0), budget.steady_limit or 0
        where = self.place and self.place.placement
        # But for those at the end, they must be the same on every step, and so can't take what
        # history happens to leave.
        if "turn" in (placement(options), where):
            most = cap or (budget.limit or 0) // 10 or UNLIMITED
            return most, most, cap or steady // 10
        if where == "system":
            most = cap or steady // (10 if binds_thinking else 2) or UNLIMITED
            return most, most, cap or None
        held = held_for_memories(steady, cap)
        is_capped = cap or not self._conversation.leeway.has_history
        return held, (held if is_capped else 0) or UNLIMITED, held

    def _usual_nonce(self, memories: Sequence[ScoredMemory], key: NonceKey) -> str:
        """It changes only when they move. One notice vouches for all of a conversation's blocks."""
        if self.stay and self._past.blocks:
            return self._past.blocks[-1].nonce
        place, texts = self.place, sorted((one.memory_id, one.content) for one in memories)
        request = place.item if place and place.placement == "turn" and texts else None
        return key.derive(encode([request.traits.said if request else b"", texts]))

    def _earlier_blocks(self) -> list[Block]:
        """A block goes with its request."""
        left = set(self._conversation.visible) if self._past.blocks else set()
        pairs = ((block, self._requests[block.turn]) for block in self._past.blocks)
        return [block for block, request in pairs if request in left and request.takes_text]

    def _extended(
        self, earlier: list[Block], own: list[Memory], room: int, slack: int
    ) -> list[Block]:
        """The earlier blocks, and those of `own` that they lack. Empty if they have to go."""
        had = [memory for block in earlier for memory in block.memories]
        by_id = {one.id: one.content for one in had if one.id}
        contents = {one.content for one in had}
        if any(by_id.get(one.memory_id, one.content) != one.content for one in self._competing):
            return []
        new = [memory for memory in own if memory.content not in contents]
        blocks, turn = list(earlier), len(self._requests) - 1
        if new and blocks and blocks[-1].turn == turn:
            blocks[-1] = Block(turn, blocks[-1].nonce, [*blocks[-1].memories, *new])
        elif new:
            blocks.append(Block(turn, self.nonce, new))
        usual = _MOST_STAYING if new else UNLIMITED
        cap = self._request.options.get("max_memory_tokens") or usual
        tokens = sum(map(self._budget.billing.text, self._texts(blocks))) if earlier else 0
        return blocks if tokens <= min(room, cap - slack) else []

    @property
    def _competing(self) -> list[ScoredMemory]:
        return [self._offer.memories[index] for index in self._offer.candidates.scores]

    def _texts(self, blocks: list[Block]) -> list[str]:
        """The first with each nonce has the notice."""
        texts, vouched = [], set()
        for block in blocks:
            memories = [ScoredMemory(*memory) for memory in block.memories]
            pieces = _rendered(memories, block.nonce, self._budget)
            texts.append(pieces.sections()[2] if block.nonce in vouched else pieces.joined())
            vouched.add(block.nonce)
        return texts

    def _account(self, blocks: list[Block], room: int) -> list[MemoryUsed]:
        given, contents = self._given, {one.content for block in blocks for one in block.memories}
        would_fit = given.within(room) if self.place else []
        competing = (index for index in given.pieces.memories if index in given.candidates.scores)
        present = [index for index in competing if given.memories[index].content in contents]
        used = given.candidates.account(
            given.tokens, present if self.stay else would_fit * bool(blocks)
        )
        late = {id(given.memories[index]) for index in would_fit}
        return [
            replace(one, exclusion="next_turn")
            if one.exclusion == "budget" and id(one.memory) in late
            else one
            for one in used
        ]


def _rendered(memories: Sequence[ScoredMemory], nonce: str, budget: Budget) -> Pieces:
    request = FormatRequest(memories=PackedMemories(memories), nonce=nonce)
    return _FORMATTER.render(request, budget.model.delimiters)
