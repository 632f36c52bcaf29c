"""AssembleContext's history as the trimming policies see it, and the edits that `stable` makes."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from ..apis.plain_messages import PlainMessage
from ..apis.shortening import DROPPED, clip
from ..budget.entries import Entry, ResultEntry, task_of
from ..budget.oldest_first import Turn
from ..budget.stable import Cut
from ..formatter import PIECE_BREAK
from ..messages import Message, role_of

_WORTH_CLIPPING = 48  # tokens
_CLEARED = "[Old tool result cleared to fit the context window.]"


def as_turns(messages: Sequence[Message], indexes: Iterable[int]) -> dict[int, Turn]:
    turns = {}
    # A tool that the provider runs may give its result in a later assistant message. The ids of
    # such calls are in `extra_json`, so each gets an id of ours, and a result takes the latest.
    unanswered: list[int] = []  # for each such call, the index of its message
    for index in indexes:
        message = messages[index]
        role = role_of(message)
        answers = "" if role == "assistant" else message.tool_call_id
        calls = [call.id for call in message.tool_calls] if role == "assistant" else []
        for part in message.parts:
            if role != "assistant":
                role = "tool" if role == "user" and part.is_tool_result else role
            elif part.is_tool_use:
                calls.append("")
            elif part.type.endswith("_tool_use"):
                unanswered.append(index)
                calls.append(f"\0{index}")
            elif part.type.endswith("_tool_result") and unanswered:
                caller = unanswered.pop()
                answers = answers if caller == index else f"\0{caller}"
        turns[index] = Turn(role, calls, answers)
    return turns


class StableHistory:
    """The messages that have a piece, as `Entry` values, and their pieces once a cut is applied."""

    def __init__(
        self,
        messages: Sequence[Message],
        pieces: Mapping[int, str],
        render: Callable[[Message], str],
        count: Callable[[str], int],
    ) -> None:
        self._messages, self._pieces, self._render, self._count = messages, pieces, render, count
        self._indexes = list(pieces)
        self.marker = count(DROPPED + PIECE_BREAK) + 1
        self.savings: list[list[int]] = []
        """For each entry. A message's results are cleared together, as the last one is."""
        self.entries = [self._entry(i, turn) for i, turn in as_turns(messages, pieces).items()]

    def apply(self, cut: Cut) -> dict[int, str]:
        pieces = dict(self._pieces)
        for position, action in cut.actions.items():
            index = self._indexes[position]
            if action == "dropped":
                del pieces[index]
            elif action == "cleared":
                pieces[index] = self._render(_cleared(self._messages[index]))
            else:
                pieces[index] = self._clipped(index, self.entries[position], cut.costs[position])
        return pieces

    def saved(self, position: int, pieces: dict[int, str]) -> int:
        piece = pieces.get(self._indexes[position])
        return self.entries[position].tokens - (self._count(piece + PIECE_BREAK) if piece else 0)

    def with_marker(self, pieces: dict[int, str]) -> dict[int, str]:
        """After the task, or else ahead of all that is left."""
        if len(pieces) == len(self._pieces):
            return pieces
        if task := task_of(self.entries):
            last = self._indexes[task[-1]]
            return pieces | {last: pieces[last] + PIECE_BREAK + DROPPED}
        first = next(iter(pieces))
        return pieces | {first: DROPPED + PIECE_BREAK + pieces[first]}

    def _entry(self, index: int, turn: Turn) -> Entry:
        message = self._messages[index]
        tokens = self._count(self._pieces[index] + PIECE_BREAK)
        entry = Entry(turn.role, tokens, tokens, answers=[turn.answers])
        self.savings.append([])
        entry.calls = dict.fromkeys(turn.calls)
        if turn.role == "tool":
            count = sum(part.is_tool_result for part in message.parts) or 1
            entry.results = [ResultEntry()] * count
            self.savings[-1] = [0] * (count - 1) + [tokens - self._cost(_cleared(message))]
            if role_of(message) == "user" and not all(p.is_tool_result for p in message.parts):
                entry.role = "user"
        entry.pinned = any(part.type == "compaction" for part in message.parts)
        if tokens > _WORTH_CLIPPING and turn.role != "system":
            entry.unclippable = self._count(self._clipped(index, entry, 0) + PIECE_BREAK)
        return entry

    def _clipped(self, index: int, entry: Entry, most: int) -> str:
        message = PlainMessage(self._messages[index])
        clip(message.read().clippable, entry.tokens, most, lambda: self._cost(message.written()))
        return self._render(message.written())

    def _cost(self, message: Message) -> int:
        return self._count(self._render(message) + PIECE_BREAK)


def _cleared(message: Message) -> Message:
    copy = PlainMessage(message)
    for slot in (slot for result in copy.read().results for slot in result.slots if slot.value):
        copy.clear(slot, _CLEARED)
    return copy.written()
