"""Finds a conversation's entries, and says where its next one goes.

Clients move cache marks, strip thinking, shorten results and change their system prompt. So a turn
is known by what was said up to it: users' words, the model's words, and the ids of its calls. A
turn has two keys. Its first step writes under the request, and its later steps under the model's
first answer too, where a new conversation with the same opening can't replace it.

Two conversations may differ only in their setup, which is the model and the system prompt. The
newer then takes the key, and moves the other's entry to a key that includes its setup.

A client that sends only its newest messages changes every key as it goes. So the result of a turn's
search is also kept under keys that cover no more than the turn's start.

A client that rewrites its history finds no entry. To name that as the cause of a cache break, the
newest call is also kept under the session, or else under the conversation's opening.
"""

from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from ..base.text import digest
from .entries import Block, Entry, Memory, PastCall, decoded, encoded
from .exchanges import Answer, Question, Update
from .owners import Whose, key_of

_TURNS_BACK = (0, 1, 2, 4, 8, 16)  # in case the calls in between did not reach us


class Turn(Struct, frozen=True):
    request: int
    first_answer: int
    """Where each of them ends, in `Position.said`."""
    answers: int


class Position(Struct, frozen=True):
    """Where a call stands in its conversation."""

    said: Sequence[bytes]
    turns: Sequence[Turn]
    answers: int
    setup: bytes


class Past(Struct, frozen=True, kw_only=True):
    """What the journal knows of the calls before this one."""

    is_kept: bool = True
    """Whether the journal was read, and so will have this call too."""
    last: PastCall | None = None
    """The one to compare this with: the same call, or else the one before it."""
    newest: PastCall | None = None
    """Failing that, one that was perhaps this conversation's, before its client rewrote it."""
    is_new: bool = False
    """Whether nothing shows that its conversation has been here before."""
    previous: PastCall | None = None
    """The one that got this call's newest answer."""
    blocks: Sequence[Block] = ()
    chosen: Sequence[Memory] | None = None
    """This turn's memories, if an earlier step has chosen them."""
    tried: Sequence[Memory] = ()
    """On a turn's first step, those of the same call, if it has come before."""
    cold: Sequence[int] = ()
    was_edited: bool = False
    last_change: int = 0


NO_PAST = Past(is_kept=False)


class Page:
    """One call's view of the journal."""

    def __init__(
        self, whose: Whose, position: Position, *, is_observed: bool, is_searched: bool
    ) -> None:
        self._position, self._is_observed, self._owners = position, is_observed, whose.owners
        # A credential may be renewed in mid-conversation, so it is left out if an owner will do.
        scope = key_of(self._owners or whose.credential, whose.session_id)
        self._fixed = digest(whose.fixed_memories.encode()) if whose.fixed_memories else b""
        newest, said, self._keys = len(position.turns) - 1, position.said, dict[int, list[str]]()
        for number in sorted({max(0, newest - back) for back in _TURNS_BACK} | {0}, reverse=True):
            turn = position.turns[number]
            self._keys[number] = _keys(scope, turn, said[: turn.request], said[: turn.first_answer])
        turn = position.turns[newest]
        around = said[: turn.request][-2:], said[turn.request - 1 : turn.first_answer]
        self._search_keys = _keys(f"{scope} search", turn, *around) if is_searched else []
        keys = [key for each in (*self._keys.values(), self._search_keys) for key in each]
        keys += [key_of(key, position.setup) for key in keys]
        self._has_session = bool(whose.session_id)
        self._newest_key = key_of(scope, position.setup, whose.session_id or said[0])
        self.question = Question(self._owners, [*keys, self._newest_key])

    def read(self, answer: Answer) -> Past:
        self._answer, position = answer, self._position
        past = NO_PAST if answer.is_standby else self._past()
        newest = entry.last if (entry := self._entry(self._newest_key)) else None
        if newest and past.last:  # another branch of the conversation keeps its cache warm too
            past = replace(past, last=replace(past.last, time=max(past.last.time, newest.time)))
        elif newest and position.answers:
            is_near = newest.answers >= position.answers - 1
            past = replace(past, newest=newest if is_near else None, is_new=False)
        if past.chosen is None and position.turns[-1].answers:
            searches = filter(None, map(self._entry, self._search_keys))
            return replace(past, chosen=next((one.chosen for one in searches), None))
        return past

    def _past(self) -> Past:
        """A first step that has come before goes on from the turn before, as it did then."""
        position, turn = self._position, len(self._position.turns) - 1
        found = (next(filter(None, map(self._entry, keys)), None) for keys in self._keys.values())
        entries = filter(None, found)
        if not (nearest := next(entries, None)):
            return Past(is_new=True, was_edited=bool(self._answer.forgotten))
        is_repeat = nearest.turn == turn and not position.turns[turn].answers
        base = next(entries, nearest) if is_repeat else nearest
        past = self._calls_in(nearest, base)
        if is_repeat and nearest.setup == position.setup:
            past = replace(past, tried=nearest.chosen or ())
        if not (self._can_use(base) and base.fixed == self._fixed):
            return past
        if is_repeat:
            return replace(past, blocks=[block for block in base.blocks if block.turn < turn])
        return replace(past, blocks=base.blocks, chosen=base.chosen if base.turn == turn else None)

    def _calls_in(self, nearest: Entry, base: Entry) -> Past:
        answers = self._position.answers
        calls = [call for one in (nearest, base) for call in (one.last, one.before) if call]
        calls = [call for call in calls if call.answers < answers]
        earlier = max(calls, key=attrgetter("answers", "time"), default=None)
        if earlier and earlier.time < self._answer.failed_at:  # a retry may have gone unrecorded
            earlier = replace(earlier, has_rival=True)
        previous = earlier if earlier and earlier.answers == answers - 1 else None
        same = nearest.last if self._is_own(nearest) else None
        last = max(filter(None, [previous, same]), key=attrgetter("time"), default=None)
        known = last or earlier
        return Past(
            last=last,
            previous=previous,
            is_new=not answers,
            cold=known.cold if known and self._can_use(nearest) else (),
            was_edited=earlier.is_edited if earlier else nearest.was_edited and answers > 0,
            last_change=earlier.last_change if earlier else 0,
        )

    def _is_own(self, entry: Entry) -> bool:
        """Whether it is that of this very call, from an earlier try."""
        own = self._position.setup, len(self._position.turns) - 1, self._position.answers
        return (entry.setup, entry.turn, entry.last.answers) == own

    def _can_use(self, entry: Entry) -> bool:
        """An observed call's edits were never sent."""
        return self._is_observed or not entry.is_observed

    def write(
        self,
        past: Past,
        call: PastCall,
        blocks: Sequence[Block],
        chosen: Sequence[Memory] | None,
        *,
        is_aside: bool,
    ) -> Update:
        """`is_aside`: the conversation may yet go on from the call before, as after a summary."""
        position = self._position
        # Only a turn's second step looks for its first step's entry before its own.
        own = -1 if position.turns[-1].answers == 1 else 0
        key = self._keys[len(position.turns) - 1][own]
        if (other := self._entry(key)) and self._is_own(other):
            differs = other.last.digests.get("sent") != call.digests["sent"]
            call = replace(call, has_rival=differs or other.last.has_rival)
        entry = Entry(
            setup=position.setup,
            fixed=self._fixed,
            turn=len(position.turns) - 1,
            last=call,
            before=past.previous,
            was_edited=past.was_edited,
            blocks=blocks,
            chosen=chosen,
            is_observed=self._is_observed,
        )
        values = {} if self._answer.is_standby or is_aside else self._put(key, entry)
        if not self._answer.is_standby and (position.answers or self._has_session):
            values[self._newest_key] = encoded(Entry(setup=position.setup, turn=0, last=call))
        if self._search_keys and chosen is not None and not is_aside:
            search = Entry(
                setup=position.setup, turn=0, last=PastCall(answers=0, time=0), chosen=chosen
            )
            values |= self._put(self._search_keys[own], search)
        return Update(self._owners, values, self._answer.forgotten)

    def _put(self, key: str, entry: Entry) -> dict[str, bytes]:
        values, other = {key: encoded(entry)}, decoded(self._answer.values.get(key))
        if other and other.setup != entry.setup:
            values[key_of(key, other.setup)] = self._answer.values[key]
        return values

    def _entry(self, key: str) -> Entry | None:
        """That of this call's own setup, unless the conversation has gone on under another."""
        values, position = self._answer.values, self._position
        if (entry := decoded(values.get(key))) and entry.setup == position.setup:
            return entry
        own = decoded(values.get(key_of(key, position.setup)))
        if own and entry and own.last.answers < min(entry.last.answers, position.answers - 1):
            return entry
        return own or entry


def _keys(scope: str, turn: Turn, request: Sequence[bytes], answer: Sequence[bytes]) -> list[str]:
    """A turn's, in the order to look in."""
    starts = [request, answer][: 1 + bool(turn.answers)]
    keys = [key_of(scope, digest(b"".join(start), 16)) for start in starts]
    return keys[::-1] if turn.answers > 1 else keys
