"""Stable trimming: clip, clear and drop, with a cut that rarely moves.

A provider caches a prompt's unchanged beginning, so trimming a little on every turn loses the cache
on every turn. Here the conversation is replayed step by step, as if each earlier request had come
through. Whenever the replay passes the limit, it makes room for many steps at once. The next turn
replays the same steps and so makes the same cuts, on any replica, with nothing stored.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from ..messages import Action
from .early import EarlyClearing
from .entries import Entry, steps_of
from .last_resorts import LastResorts
from .ledger import Ledger, Savings
from .policy import Policy
from .queues import ResultAt
from .replay import Replay, Room

_HELD_PERCENT, _MOST_HELD = 10, 2000


@dataclass(frozen=True, slots=True, kw_only=True)
class Cut:
    actions: Mapping[int, Action] = field(default_factory=dict)
    costs: Sequence[int] = ()
    """Each entry's cost afterwards. For one to be clipped, the most that it may cost."""
    cleared: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """The positions of the results to clear, in each entry that has any."""
    kept: Collection[ResultAt] = ()
    """These are not to be clipped."""
    early_cuts: Sequence[int] = ()
    """The entry at which early clearing ended on the last request, and on this one if it moved."""
    lost_kept_result: bool = False
    needed: int | None = None
    """If even this cut does not fit: a room that would do, whatever the limit then is."""


def held_for_memories(limit: int | None, cap: int) -> int:
    """A fixed room, so that the memories' changing size never moves the cut."""
    return cap or min((limit or 0) * _HELD_PERCENT // 100, _MOST_HELD)


def trim(entries: Sequence[Entry], room: Room, policy: Policy, savings: Savings) -> Cut:
    whole = _untrimmed_cost(entries)
    needs_room = whole > room.preferred + room.spare
    if not (needs_room or policy.clear_above is not None):
        return Cut()
    ledger = Ledger(entries, room.marker, savings)
    replay = Replay(ledger, room, policy)
    early = EarlyClearing(ledger, replay.queues, policy.clear_above or 0, policy.spared_early)
    cuts: list[int] = []
    for step in steps_of(entries):
        replay.add(step)
        del cuts[:-1]
        stop = None if policy.clear_above is None else early.batch()
        if stop and (last := replay.clear_before(stop)) is not None:
            cuts.append(last)
        if needs_room and ledger.tokens > room.preferred:
            replay.make_room()
    resorts = LastResorts(replay, policy)
    if replay.queues.steps:
        resorts.take()
    if not resorts.fits and whole <= room.most + room.spare:  # the marker cost more than it saved
        return Cut()
    return Cut(
        actions=ledger.actions,
        costs=ledger.costs,
        cleared=ledger.cleared,
        kept=replay.queues.kept,
        early_cuts=[index for index in cuts if not ledger.is_dropped(index)],
        lost_kept_result=resorts.lost_kept_result,
        needed=None if resorts.fits else min(resorts.enough(), whole),
    )


def _untrimmed_cost(entries: Sequence[Entry]) -> int:
    turn = takewhile(lambda entry: not entry.ends_turn, reversed(entries))
    return sum([entry.tokens for entry in entries]) + sum([entry.reasoning for entry in turn])
