"""Stable trimming: clip, clear and drop, with a cut that rarely moves.

A provider caches a prompt's unchanged beginning, so trimming a little on every turn loses the cache
on every turn. Here the conversation is replayed step by step, as if each earlier request had come
through. Whenever the replay passes the limit, it makes room for many steps at once. The next turn
replays the same steps and so makes the same cuts, on any replica, with nothing stored. A replica
that still has the last turn's replay only adds the new steps to it.
"""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from ..messages import Action
from .entries import Entry
from .last_resorts import LastResorts
from .ledger import Savings, no_savings
from .policy import Policy
from .queues import ResultAt
from .replay import Replay, Room

_HELD_PERCENT, _MOST_HELD = 10, 2000


class Cut(Struct, frozen=True, kw_only=True):
    actions: Mapping[int, Action] = {}
    costs: Sequence[int] = ()
    """Each entry's cost afterwards. For one to be clipped, the most that it may cost."""
    cleared: Mapping[int, Collection[int]] = {}
    """The positions of the results to clear, in each entry that has any."""
    kept: Collection[ResultAt] = ()
    """These are not to be clipped."""
    early_cuts: Sequence[int] = ()
    """The entry at which early clearing ended on the last request, and on this one if it moved."""
    steady_from: int = 0
    """The first entry whose history no cut has changed since the model wrote it."""
    lost_kept_result: bool = False
    took_last_resorts: bool = False
    """If so, the replay cannot go on."""
    needed: int | None = None
    """If even this cut does not fit: a room that would do, whatever the limit then is."""


def held_for_memories(limit: int | None, cap: int) -> int:
    """A fixed room, so that the memories' changing size never moves the cut."""
    return cap or min((limit or 0) * _HELD_PERCENT // 100, _MOST_HELD)


def trim(entries: Sequence[Entry], room: Room, savings: Savings) -> Cut:
    whole = sum([entry.tokens for entry in entries])
    return continue_trim(Replay(room, Policy(), needs_room=True), entries, savings, room, whole)


def continue_trim(
    replay: Replay, entries: Sequence[Entry], savings: Savings, room: Room, whole: int
) -> Cut:
    """`entries` are those that it has not seen. `whole` is what all would cost untrimmed."""
    ledger, resorts = replay.ledger, LastResorts(replay, room)
    ledger.work_out_savings = savings
    replay.extend(entries)
    is_over = not resorts.fits
    if is_over and replay.queues.steps:
        resorts.take()
    ledger.work_out_savings = no_savings  # it can reach the conversation's text
    if not resorts.fits and whole <= room.most + room.spare:  # the marker cost more than it saved
        return Cut(took_last_resorts=True)
    return Cut(
        actions=dict(ledger.actions),
        costs=list(ledger.costs),
        cleared={index: set(positions) for index, positions in ledger.cleared.items()},
        kept=set(replay.queues.kept),
        early_cuts=[index for index in replay.early_cuts if not ledger.is_dropped(index)],
        steady_from=replay.steady_from,
        lost_kept_result=replay.lost_kept_result,
        took_last_resorts=is_over,
        needed=None if resorts.fits else min(resorts.enough(), whole),
    )
