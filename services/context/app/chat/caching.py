"""Keeps the prompt cache's marks ahead of the memories.

The next request won't carry this one's memories, so a cache entry that includes them never hits.
This runs before the memories are added.
"""

from ..apis.body import Json
from ..apis.parts import Mark, find
from ..tokens.families import Family
from .conversation import Conversation, Item

_MOST_MARKS = 4


class Marks:
    def __init__(self, conversation: Conversation, family: Family, in_tools: int) -> None:
        self._conversation, self._family, self._in_tools = conversation, family, in_tools

    def arrange(self, place: Item | None, *, turn_on: bool) -> None:
        """`place` is the item that memories will end, if they follow the history."""
        position = self._conversation.items.index(place) if place else None
        caching = self._conversation.api.caching(self._family)
        if caching == "marked":
            self._where_marked(position, turn_on)
        elif caching == "breakpoints" and position is not None:
            self._at_breakpoints(position)

    def _where_marked(self, place: int | None, turn_on: bool) -> None:
        conversation, items, taken = self._conversation, self._conversation.items, []
        if turn_on and not (self._count() or conversation.layout.has_mark):
            if items and items[0].in_system_field:  # this one outlives a cut in the history
                self._add(0)
        elif place is None or not (taken := self._take_covering(place)):
            return
        if self._count() < _MOST_MARKS:
            for position in range(len(items) - 1 if place is None else place, -1, -1):
                # The first that was taken has the longest life.
                if self._add(position, next(iter(taken), None), before_end=position == place):
                    break

    def _at_breakpoints(self, place: int) -> None:
        """One writes this request's entry. One where the last request had it reads that."""
        if self._conversation.layout.places_own_marks or self._count():
            return
        roles = [item.role for item in self._conversation.items[:place]]
        while roles and roles[-1] != "assistant":
            roles.pop()
        while roles and roles[-1] not in ("user", "tool"):
            roles.pop()
        for position in [len(roles) - 1, place] if roles else [place]:
            self._add(position)

    def _count(self) -> int:
        return self._in_tools + sum([item.outline.marks for item in self._conversation.items])

    def _add(self, position: int, mark: Json | None = None, *, before_end: bool = False) -> bool:
        conversation = self._conversation
        value = conversation.items[position].value()
        if added := conversation.api.add_mark(value, self._family, mark, before_end=before_end):
            conversation.replace(conversation.items[position], value)
        return added

    def _take_covering(self, place: int) -> list[Json]:
        conversation, taken = self._conversation, []
        for item in conversation.items[place:]:
            if item.outline.marks:
                with conversation.editing(item) as value:
                    reading = conversation.read(item, value)
                    is_place = item is conversation.items[place]
                    covering = reading.around_end if is_place else reading.parts
                    taken += [mark.holder.pop(mark.key) for mark in find(Mark, covering)]
        if conversation.layout.has_mark:
            taken.append(conversation.api.take_mark(conversation.body))
        return taken
