"""Sets the prompt cache's breakpoints, by the rule of the model's family.

Memories at the end are not in the next request, so a cache entry that includes them never hits:
breakpoints go ahead of them, before they are added. Those that follow a user request may be
covered. They will go in the end, though, so another entry has to end ahead of them.
"""

from collections.abc import Sequence

from ..apis.body import Json
from ..apis.common_parts import is_long_lived
from ..apis.parts import Breakpoint, find
from ..tokens.families import Family
from ..tokens.models import Model
from ..tokens.prices import cache_ratios
from ..trimming.payback import CacheCosts
from .conversation import Conversation, Item
from .options import PrepareOptions

MOST_BREAKPOINTS = 4


class Breakpoints:
    """Make it before any edit, since trimming may drop all of the body's own."""

    def __init__(
        self, conversation: Conversation, model: Model, in_tools: int, options: PrepareOptions
    ) -> None:
        self._conversation, self._family, self._in_tools = conversation, model.family, in_tools
        self._caching = conversation.api.caching(model.family)
        self._may_need_any = model.is_unknown or model.family.caching != "prefix"
        self._were_asked_for = options.get("cache_breakpoints", False)
        self._on_body = conversation.layout.cache.breakpoint
        self._body_had_any = self._count() > in_tools
        self._had_own = self._has_any()

    def are_lacking(self, has_memories: bool) -> bool:
        """Whether some were asked for, or the body's own should move, and none can be set."""
        has_own = self._body_had_any or self._on_body
        should_move = has_memories and has_own and self._family.caching == "explicit"
        is_needed = self._may_need_any and (self._were_asked_for or should_move)
        return self._caching == "prefix" and bool(is_needed)

    @property
    def are_all_ours(self) -> bool:
        return self._has_any() and not self._had_own

    def arrange(self, end: Item | None = None) -> None:
        """`end` is the item that memories will end, for this call alone."""
        items = self._conversation.visible
        at = items.index(end) if end else None
        if self._caching == "explicit":
            self._arrange_explicit(items, at)
        elif self._caching == "implied" and at is not None and self._are_ours_to_place:
            self._add_implied(items, [_last_answer(items, at), at + 1])

    def add_ahead_of(self, requests: Sequence[Item], *, move: bool) -> None:
        """Their memories will go on a later call, or have just gone. `move`: on every turn."""
        items = self._conversation.visible
        stops = [items.index(request) for request in requests if request in items]
        if self._caching == "explicit" and self._has_any():
            for stop in stops:
                self._add_to_last(items[:stop], self._first_in(items[stop:]))
        elif self._caching == "implied" and self._are_ours_to_place and stops:
            self._add_implied(items, [_last_answer(items, len(items) - 1)] * move + stops)

    @property
    def room_for_cuts(self) -> int:
        """Early clearing's next batch starts at one, and needs an entry that ends there."""
        if self._caching == "explicit":
            return self._spare * self._has_any()
        is_ours = self._caching == "implied" and not self._conversation.layout.cache.is_by_hand
        return self._spare * is_ours

    def add_after(self, cuts: list[Item]) -> None:
        for cut in cuts if cuts and self.room_for_cuts else ():
            items = self._conversation.visible
            stop = items.index(cut) + 1
            self._add_to_last(items[:stop], self._first_in(items[stop:]))

    def _arrange_explicit(self, items: list[Item], at: int | None) -> None:
        # A thread keeps the memories that it is sent, so there they may be covered too.
        stop = None if self._conversation.layout.stored.is_thread else at
        if (self._were_asked_for or self._body_had_any) and not self._has_any():
            prompt = next((n for n, item in enumerate(items) if item.role != "system"), len(items))
            self._add_to_last(items[:prompt])  # this one outlives a cut in the history
            self._add_before_memories(items, stop)
        elif stop is not None and (taken := self._take_those_after_memories(items[stop:])):
            self._add_before_memories(items, stop, taken[0])  # the first has the longest life

    @property
    def _are_ours_to_place(self) -> bool:
        return not (self._conversation.layout.cache.is_by_hand or self._count())

    def _add_implied(self, items: list[Item], stops: list[int]) -> None:
        """One breakpoint writes this call's entry. Another, where an earlier call had it, reads."""
        for stop in stops:
            inputs = [item for item in items[:stop] if item.role in ("user", "tool")]
            self._add_to_last(inputs[-1:])

    @property
    def _spare(self) -> int:
        at_the_end = self._caching == "implied" or self._on_body
        return max(0, MOST_BREAKPOINTS - self._count() - bool(at_the_end))

    def _count(self) -> int:
        return self._in_tools + sum(item.traits.breakpoints for item in self._conversation.items)

    def _has_any(self) -> bool:
        return bool(self._count() or self._on_body)

    def _add_before_memories(
        self, items: list[Item], at: int | None, point: Json | None = None
    ) -> None:
        """The memories will end `items[at]`. With none to avoid, it goes at the very end."""
        if at is None:
            self._add_to_last(items, point)
        else:
            self._add_to_last(items[: at + 1], point, items[at].traits.end == "in a result")

    def _add_to_last(
        self, items: list[Item], point: Json | None = None, before_end: bool = False
    ) -> None:
        """Adds one to the last of these items that can carry it, if the provider allows another."""
        conversation = self._conversation
        if not self._spare:
            return
        for item in reversed(items):
            by_code = any(call.by_code is not None for call in item.outline.calls)
            if item.has("expires") or by_code or item.results_for_code:
                continue
            value, passing = item.value(), before_end and item is items[-1]
            if conversation.api.add_breakpoint(value, self._family, point, before_end=passing):
                if value != item.value():
                    conversation.replace(item, value)
                return

    def _first_in(self, items: list[Item]) -> Json | None:
        """A breakpoint may not have a shorter life than a later one, so a new one copies that."""
        conversation = self._conversation
        for item in items:
            if item.traits.breakpoints:
                reading = conversation.api.read(item.value(), "body")
                point: Json = find(Breakpoint, reading.parts)[0].value
                return point
        return self._on_body

    def _take_those_after_memories(self, items: list[Item]) -> list[Json]:
        """Removes and returns any that would follow memories at the end of `items[0]`."""
        conversation, taken = self._conversation, []
        for item in items:
            if item.traits.breakpoints:
                with conversation.editing(item) as value:
                    reading = conversation.api.read(value, "body")
                    points = find(Breakpoint, reading.parts)
                    if item is items[0]:
                        later = set(find(Breakpoint, reading.from_ending))
                        points = [one for one in points if one.holder is value or one in later]
                    taken += [point.remove() for point in reversed(points)][::-1]
        if point := self._on_body:
            conversation.api.remove_breakpoint(conversation.body)
            self._on_body = None
            taken.append(point)
        return taken


def cache_lifetime(conversation: Conversation) -> int:
    """Of what this body writes to the cache."""
    is_marked = any(item.traits.breakpoints for item in conversation.items)
    if not (is_marked or conversation.layout.cache.breakpoint):
        return 0
    return lifetime_of(conversation.family, is_long=_is_long_lived(conversation))


def lifetime_of(family: Family, *, is_long: bool) -> int:
    """In seconds. It is 0 for all but Claude, since they promise no end."""
    return (3600 if is_long else 300) * (family.vendor == "anthropic")


def has_expired(lifetime: int, written: float, now: float) -> bool:
    """A lifetime or a time of 0 is not known, as when a log lacks it."""
    return bool(written) and 0 < lifetime < now - written


def _is_long_lived(conversation: Conversation) -> bool:
    """The last breakpoint decides."""
    marked = [item for item in conversation.items if item.traits.breakpoints][-1:]
    points = find(Breakpoint, (part for item in marked for part in conversation.read(item).parts))
    return conversation.layout.cache.is_long or any(is_long_lived(p.value) for p in points[-1:])


def cache_costs(conversation: Conversation, model: Model) -> CacheCosts:
    read, write = cache_ratios(model.prices, is_long=_is_long_lived(conversation))
    if (family := conversation.family).caching == "prefix":
        return CacheCosts(read, write, "the edit")
    can_mark_cuts = conversation.api.caching(family) != "prefix"
    return CacheCosts(read, write, "the last cut" if can_mark_cuts else "the start")


def _last_answer(items: list[Item], before: int) -> int:
    return max((n for n in range(before) if items[n].role == "assistant"), default=0)
