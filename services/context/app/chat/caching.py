"""Sets the prompt cache's marks, by the rule of the model's family.

Memories at the end are not in the next request, so a cache entry that includes them never hits:
marks go ahead of them, before they are added. Memories that stay for a turn may be covered. The
next turn won't have them, though, so it needs another entry that ends ahead of them.
"""

from ..apis.body import Json
from ..apis.parts import Mark, find
from ..tokens.models import Model
from .conversation import Conversation, Item

MOST_MARKS = 4


class Marks:
    def __init__(self, conversation: Conversation, model: Model, in_tools: int) -> None:
        self._conversation, self._family, self._in_tools = conversation, model.family, in_tools
        self._caching = conversation.api.caching(model.family)
        self._may_need_any = model.is_unknown or model.family.caching != "prefix"
        self._had_any = self._count() > in_tools

    def are_lacking(self, *, turn_on: bool, has_memories: bool) -> bool:
        """Whether marks were asked for, or the body's own should move, and none can be set."""
        has_own = self._had_any or self._conversation.layout.mark
        should_move = has_memories and has_own and self._family.caching == "marked"
        return self._caching == "prefix" and self._may_need_any and bool(turn_on or should_move)

    def arrange(self, place: Item | None = None, *, turn_on: bool, for_turn: bool = False) -> None:
        """`place` is the item that memories end, or will."""
        items = self._conversation.read_items
        at = items.index(place) if place else None
        if self._caching == "marked":
            # Trimming may have dropped all of the body's own marks.
            self._where_marked(items, at, turn_on or self._had_any, for_turn)
        elif self._caching == "breakpoints" and at is not None:
            self._at_breakpoints(items, at, for_turn)

    def add_after(self, cuts: list[Item]) -> None:
        """Early clearing's next batch starts there, and can reuse only an entry that ends there."""
        layout = self._conversation.layout
        if self._caching == "marked":
            is_on = bool(self._count() or layout.mark)
        else:
            is_on = self._caching == "breakpoints" and not layout.places_own_marks
        for cut in cuts if is_on else ():
            items = self._conversation.read_items
            stop = items.index(cut) + 1
            self._add_last(items[:stop], self._next_mark(items[stop:]))

    def _where_marked(
        self, items: list[Item], at: int | None, turn_on: bool, for_turn: bool
    ) -> None:
        layout = self._conversation.layout
        # A thread keeps the memories that it is sent, so there they may be covered too.
        stop = None if for_turn or layout.is_thread else at
        if turn_on and not (self._count() or layout.mark):
            prompt = next((n for n, item in enumerate(items) if item.role != "system"), len(items))
            self._add_last(items[:prompt])  # this one outlives a cut in the history
            self._add_ahead(items, stop)
        elif stop is not None and (taken := self._take_covering(items[stop:])):
            self._add_ahead(items, stop, taken[0])  # the first has the longest life
        if for_turn and at is not None and (self._count() or layout.mark):
            for request in _last_two_requests(items, at):
                self._add_last(items[:request], self._next_mark(items[request:]))

    def _at_breakpoints(self, items: list[Item], at: int, for_turn: bool) -> None:
        """One writes this request's entry. One where an earlier request had it reads that."""
        if self._conversation.layout.places_own_marks or self._count():
            return
        newest = len(items) - 1 if for_turn else at
        step = max((n for n in range(newest) if items[n].role == "assistant"), default=0)
        stops = [step, *_last_two_requests(items, at)] if for_turn else [step, at + 1]
        for stop in stops:
            inputs = [item for item in items[:stop] if item.role in ("user", "tool")]
            self._add_last(inputs[-1:])

    def _count(self) -> int:
        return self._in_tools + sum([item.outline.marks for item in self._conversation.items])

    def _add_ahead(self, items: list[Item], stop: int | None, mark: Json | None = None) -> None:
        """Of the memories that will end `items[stop]`."""
        if stop is None:
            self._add_last(items, mark)
        else:
            self._add_last(items[: stop + 1], mark, items[stop].outline.end == "in a result")

    def _add_last(
        self, items: list[Item], mark: Json | None = None, before_end: bool = False
    ) -> None:
        conversation = self._conversation
        at_the_end = self._caching == "breakpoints" or conversation.layout.mark
        if self._count() + bool(at_the_end) >= MOST_MARKS:
            return
        for item in reversed(items):
            if item.outline.expires or item.outline.calls_by_code or item.results_for_code:
                continue
            value, passing = item.value(), before_end and item is items[-1]
            if conversation.api.add_mark(value, self._family, mark, before_end=passing):
                if value != item.value():
                    conversation.replace(item, value)
                return

    def _next_mark(self, items: list[Item]) -> Json | None:
        """A mark may not have a shorter life than a later one, so a new one copies the next."""
        conversation = self._conversation
        for item in items:
            if item.outline.marks:
                marks = find(Mark, conversation.api.read(item.value(), "body").parts)
                mark: Json = marks[0].value
                return mark
        return conversation.layout.mark

    def _take_covering(self, items: list[Item]) -> list[Json]:
        """Those that memories at the end of the first of these would come ahead of."""
        conversation, taken = self._conversation, []
        for item in items:
            if item.outline.marks:
                with conversation.editing(item) as value:
                    reading = conversation.api.read(value, "body")
                    marks = find(Mark, reading.parts)
                    if item is items[0]:
                        later = find(Mark, reading.from_ending)
                        marks = [m for m in marks if m.holder is value or m in later]
                    taken += [mark.remove() for mark in reversed(marks)][::-1]
        if mark := conversation.layout.mark:
            conversation.api.remove_mark(conversation.body)
            conversation.layout.mark = None
            taken.append(mark)
        return taken


def _last_two_requests(items: list[Item], newest: int) -> list[int]:
    return [newest, *[n for n in range(newest) if items[n].is_request][-1:]]
