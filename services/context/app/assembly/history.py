"""AssembleContext's history as the trimming policies see it, and the edits that `stable` makes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from ..apis.parts import Result, Text, find
from ..apis.shortening import DROPPED, clear, clip, quoting
from ..base.messages import Message, role_of
from ..formatter import PIECE_BREAK
from ..trimming.outlines import CallOutline, Outline, ResultOutline, task_of
from ..trimming.speakers import in_context, kind_of
from ..trimming.stable import Cut
from .oldest_first import Link
from .plain_messages import PlainMessage

_WORTH_CLIPPING = 48  # tokens


def links_of(messages: Sequence[Message], indexes: Iterable[int]) -> dict[int, Link]:
    links = {}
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
        links[index] = Link(role, calls, answers)
    return links


class StableHistory:
    """The messages that have a piece, as outlines, and their pieces once a cut is applied."""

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

    @cached_property
    def outlines(self) -> list[Outline]:
        links = links_of(self._messages, self._pieces)
        return in_context(self._outline(index, link) for index, link in links.items())

    @cached_property
    def savings(self) -> list[list[int]]:
        outlines = zip(self._indexes, self.outlines, strict=True)
        return [self._savings(index) if outline.results else [] for index, outline in outlines]

    def apply(self, cut: Cut) -> dict[int, str]:
        pieces = dict(self._pieces)
        for position, action in cut.actions.items():
            index = self._indexes[position]
            if action == "dropped":
                del pieces[index]
                continue
            message = PlainMessage(self._messages[index])
            results = message.read().results
            for at in cut.cleared.get(position, ()):
                self._clear(message, results[at])
            if action == "clipped":
                self._clip(message, cut.costs[position])
            pieces[index] = self._render(message.written())
        return pieces

    def saved(self, position: int, pieces: dict[int, str]) -> int:
        piece = pieces.get(self._indexes[position])
        return self.outlines[position].tokens - (self._count(piece + PIECE_BREAK) if piece else 0)

    def with_marker(self, pieces: dict[int, str], cut: Cut) -> dict[int, str]:
        """After the task, or else ahead of all that is left."""
        if len(pieces) == len(self._pieces):
            return pieces
        note = DROPPED + "".join(self._quote(self._indexes[at]) for at in cut.quoted)
        first_gone = min(at for at, action in cut.actions.items() if action == "dropped")
        if task := [at for at in task_of(self.outlines) if self._indexes[at] in pieces]:
            last = self._indexes[max((at for at in task if at < first_gone), default=task[-1])]
            return pieces | {last: pieces[last] + PIECE_BREAK + note}
        first = next(iter(pieces))
        return pieces | {first: note + PIECE_BREAK + pieces[first]}

    def _quote(self, index: int) -> str:
        """Rendered as a message's later lines are, so that it can't pose as structure."""
        words = PlainMessage(self._messages[index]).read().short_words
        return words and self._render(Message("user", quoting(words))).removeprefix("user: ")

    def _outline(self, index: int, link: Link) -> Outline:
        sent, tokens = self._messages[index], self._count(self._pieces[index] + PIECE_BREAK)
        reading = (message := PlainMessage(sent)).read()
        has_media = not all(part.is_text or part.is_tool_result for part in sent.parts)
        kind, source = kind_of(reading.own_words, has_media=has_media)
        results = tuple(ResultOutline(call=link.answers, length=r.length) for r in reading.results)
        calls = {c.id: CallOutline(c.id).of(c.name, c.arguments) for c in sent.tool_calls}
        if is_worth_clipping := tokens > _WORTH_CLIPPING and link.role != "system":
            self._clip(message, 0)
        return Outline(
            role=reading.role,
            tokens=tokens,
            unclippable=self._cost(message) if is_worth_clipping else tokens,
            calls=tuple(calls.get(one, CallOutline(one)) for one in link.calls),
            results=results,
            answers=(link.answers,) if link.answers else (),
            quote=self._count(quote) + 1 if (quote := self._quote(index)) else 0,
            kind=kind if reading.role == "user" else None,
            source=source,
            is_pinned=any(part.type == "compaction" for part in sent.parts),
        )

    def _savings(self, index: int) -> list[int]:
        message = PlainMessage(self._messages[index])
        return [self._clear(message, result) for result in message.read().results]

    def _clear(self, message: PlainMessage, result: Result) -> int:
        tokens = self._count("\n".join(map(str, find(Text, result.content))))
        return clear(result, tokens, self._count, message.clear)

    def _clip(self, message: PlainMessage, most: int) -> None:
        clip(message.read().clippable, self._cost(message), most, lambda: self._cost(message))

    def _cost(self, message: PlainMessage) -> int:
        return self._count(self._render(message.written()) + PIECE_BREAK)
