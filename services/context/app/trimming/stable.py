"""Stable trimming: clip, clear and drop, with a cut that rarely moves.

Theory of operation
-------------------

A conversation that fits is never cut. Once it is, a provider's cache needs its beginning to stay
unchanged, and trimming a little on every turn would lose the cache on every turn. So each call must
find the same cut again, with nothing stored.

So `plan_cut` retraces the conversation from its start, one step at a time, as if each earlier call
had come through us. Whenever the steps so far pass the limit, it makes room for many more at once.
It never looks ahead. The next call retraces the same steps, and so makes the same cuts, on any
replica. Room is made in this order, and each way takes the oldest first:

1. Clip any message that takes over a quarter of the limit.
2. Clear results, down to 60% of the room.
3. Drop whole steps, which costs all of the cache. So that starts only above 70%, and goes to 40%.

`_STAGES` has the last two in full, with what they spare. Only a step that nothing holds may be
dropped. It is held while it has the opening system messages, the task, a pinned message, a kept
result, the newest user request or a later message that may be one; while it is the newest; and
while a later step calls a tool that it loads. System messages and those requests are never clipped,
so nothing here can take from them or from the directive.

Two things outlast their turn to go. A user's short message is quoted when its step is dropped, in
up to a tenth of the limit. And while a result may only say that an earlier one still holds, that
one is kept, and comes back if it has gone. The older of those share an eighth of the limit.

If the whole conversation is still too large, it gets the last resorts. The next call knows nothing
of those, so whatever fits again comes back.

Results may also be cleared early, while all still fits: when `payback.py` says that it pays, and
on the calls at which the cache was lost anyway.

`_Trimmer` makes every decision. It notes them in a `_Ledger`, which alone changes a message's fate
or cost, and asks `_Queues` what is the oldest that it may take. Messages are known by their index.
"""

from bisect import bisect_left, insort
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import takewhile
from math import ceil
from typing import Literal, NamedTuple

from msgspec import Struct

from ..base.messages import Action
from .outlines import CallOutline, Kind, Outline, ResultOutline, steps_of, task_of
from .payback import CacheCosts, Payback
from .room import NO_LIMIT, UNLIMITED, Room
from .speakers import points_back

Savings = Sequence[Sequence[int]]
"""For each message, what clearing each of its results would save."""
Keeping = Literal["all", "latest"] | None


class EarlyClearing(Struct, frozen=True, kw_only=True):
    above: int
    """The size from which results are cleared."""
    costs: CacheCosts
    spared: int = 5
    until: int = UNLIMITED
    """The index from whose step on no batch is worth its price."""
    cold: Collection[int] = ()
    """The last message of each call at which a batch is free."""


class Policy(Struct, frozen=True, kw_only=True):
    """What a caller may choose."""

    spared: int = 3
    """How many of the newest results stay while they can."""
    early: EarlyClearing | None = None
    keeps: Callable[[str], Keeping] = lambda _: None
    """Given a tool's name, which of its results are kept while anything else can go."""
    thins_task: bool = False
    """Whether the opening user messages may go, as a last resort, but for the first and last."""
    clips_task: bool = False


class ResultAt(NamedTuple):
    message: int
    position: int
    """Among that message's results."""


class Cut(Struct, frozen=True, kw_only=True):
    actions: Mapping[int, Action] = {}
    costs: Sequence[int] = ()
    """Each message's cost afterwards. For one to be clipped, the most that it may cost."""
    cleared: Mapping[int, Collection[int]] = {}
    """The positions of the results to clear, in each message that has any."""
    quoted: Sequence[int] = ()
    """The dropped messages whose words are to be quoted."""
    whole: Mapping[int, Collection[int]] = {}
    """In each message to be clipped, the positions of the results that are not to be."""
    early_cuts: Sequence[int] = ()
    """The message at which early clearing ended on the last call, and on this one if it moved."""
    unchanged_from: int = 0
    """From this index on, the model gave each answer after the history that it now follows."""
    lost_kept_result: bool = False
    needed: int | None = None
    """If even this cut does not fit: a room that would do, whatever the limit then is."""


class EarlyStep(NamedTuple):
    last: int
    cleared: Mapping[int, Collection[int]]
    """As in `Cut`, but only from the first message that this step has changed."""
    early_cuts: Sequence[int]


class _Stage(NamedTuple):
    action: Literal["clear", "drop"]
    until: Literal["refilled", "fits"]
    spares: Literal["results", "steps", "nothing"]
    """The newest of which. A step that has a spared result is spared too."""


_STAGES = (
    _Stage("clear", until="refilled", spares="results"),
    _Stage("drop", until="refilled", spares="steps"),
    _Stage("drop", until="fits", spares="results"),
    _Stage("clear", until="fits", spares="nothing"),
    _Stage("drop", until="fits", spares="nothing"),
)
# Shares of the limit. A larger message is clipped, and so is a larger newest step.
_LARGE_MESSAGE, _LARGE_STEP = 1 / 4, 1 / 2
# Shares of the room. Fewer kept results are given up at once than others.
_REFILL, _DROP_ABOVE, _REFILL_BY_DROPPING, _REFILL_WITH_KEPT = 0.6, 0.7, 0.4, 0.8
_QUOTES = 1 / 10  # of the limit
_SMALLEST_CLEARED_EARLY = 250  # tokens: a smaller result is often a person's answer
_MOST_DOUBTFUL = 4  # messages since the newest request that may be one too
_SMALLEST_CLIP = 48  # tokens of a message's own text


def may_need_cut(outlines: Sequence[Outline], room: Room, policy: Policy) -> bool:
    """If not, nothing has to be priced or planned."""
    whole = _size(outlines)
    return not room.fits_uncut(whole) or bool(policy.early and whole >= policy.early.above)


def plan_cut(outlines: Sequence[Outline], savings: Savings, room: Room, policy: Policy) -> Cut:
    """For a conversation that may need one."""

    def retraced(*, needs_room: bool) -> _Trimmer:
        trimmer = _Trimmer(outlines, room, policy, savings)
        for step in steps_of(outlines):
            trimmer.add(step, needs_room=needs_room)
        return trimmer

    whole = _size(outlines)
    may_clear_early = policy.early and whole >= policy.early.above
    if may_clear_early and room.fits_uncut((trimmer := retraced(needs_room=False)).tokens):
        return trimmer.cut(whole)
    trimmer = retraced(needs_room=True)
    if outlines and not trimmer.fits:
        trimmer.take_last_resorts()
    if not trimmer.fits and whole <= room.most + room.spare:  # the marker cost more than it saved
        return Cut()
    return trimmer.cut(whole)


def early_clearings(
    outlines: Sequence[Outline], savings: Savings, policy: Policy
) -> Iterator[EarlyStep]:
    """With no limit, the cuts of all of a conversation's calls, in one retracing."""
    trimmer = _Trimmer(outlines, NO_LIMIT, policy, savings)
    for step in steps_of(outlines):
        trimmer.add(step, needs_room=False)
        yield trimmer.early_step()


def _size(outlines: Sequence[Outline]) -> int:
    in_turn = takewhile(lambda outline: not outline.ends_turn, reversed(outlines))
    return sum([one.tokens for one in outlines]) + sum(one.reasoning for one in in_turn)


class _Ledger:
    """What has been done to each message so far, and what it costs now."""

    def __init__(self, outlines: Sequence[Outline], room: Room, savings: Savings) -> None:
        self._outlines, self._marker, self._savings = outlines, room.marker, savings
        self.task = task_of(outlines)
        self.actions: dict[int, Action] = {}
        self.cleared: dict[int, set[int]] = {}
        self.whole: dict[int, Collection[int]] = {}
        self.costs = [outline.tokens for outline in outlines]
        self.tokens = 0
        """Of the steps that have arrived."""
        self.fixed = 0
        """Of `tokens`, the system messages, the task and the quotes."""
        self.arrived = 0
        """What `tokens` would be with nothing trimmed."""
        self.first_edited = UNLIMITED
        """The lowest index that has been edited since the newest step arrived."""
        self.quoted = OrderedDict[int, None]()
        self._room_for_quotes = self._longest_quote = int(room.limit * _QUOTES)
        self._unclipped = list(self.costs)
        self._reasoning: dict[int, int] = {}

    def add(self, step: list[int]) -> None:
        self.first_edited = UNLIMITED
        for index in step:
            outline = self._outlines[index]
            self.tokens += outline.tokens + outline.reasoning
            self.arrived += outline.tokens
            if outline.role == "system" or index in self.task:
                self.fixed += outline.tokens
            if outline.reasoning:
                self._reasoning[index] = outline.reasoning
            elif self._reasoning and outline.ends_turn:
                self.tokens -= sum(self._reasoning.values())
                self._reasoning.clear()

    def cost_of(self, indexes: Sequence[int]) -> int:
        return sum(self.costs[index] + self._reasoning.get(index, 0) for index in indexes)

    def is_dropped(self, index: int) -> bool:
        return self.actions.get(index) == "dropped"

    def is_small(self, result: ResultAt) -> bool:
        tokens = self._outlines[result.message].results[result.position].tokens
        return tokens < _SMALLEST_CLEARED_EARLY

    def saving(self, result: ResultAt) -> int:
        return self._savings[result.message][result.position]

    def clip(self, index: int, cost: int, kept: Collection[ResultAt]) -> None:
        """What is kept now stays whole, so that the message reads the same once it no longer is."""
        if index in self.task:
            self.fixed -= max(0, self.costs[index] - cost)
        if cost < self.costs[index]:
            self._edit(index, "clipped", cost)
            positions = range(len(self._outlines[index].results))
            self.whole[index] = [at for at in positions if (index, at) in kept]

    def clear(self, result: ResultAt) -> None:
        index, position = result
        if self.is_dropped(index) or position in self.cleared.get(index, ()):
            return
        if (saving := self.saving(result)) > 0:
            self.cleared.setdefault(index, set()).add(position)
            self._unclipped[index] -= saving
            self.first_edited = min(self.first_edited, index)
            if self._unclipped[index] < self.costs[index]:
                self._edit(index, "cleared", self._unclipped[index])

    def drop(self, index: int, *, may_quote: bool = True) -> None:
        if self._outlines[index].role == "system":
            self.fixed -= self.costs[index]
        self.tokens += self._marker - self._reasoning.pop(index, 0)
        self._marker = 0  # one says it for all
        self._edit(index, "dropped", 0)
        is_persons = may_quote and self._outlines[index].is_user_request
        if is_persons and 0 < self._outlines[index].quote <= self._longest_quote:
            self.quoted[index] = None
            self._pay_for_quote(self._outlines[index].quote)
        while self._room_for_quotes < 0:
            self.unquote(next(iter(self.quoted)))

    def unquote(self, index: int) -> None:
        del self.quoted[index]
        self._pay_for_quote(-self._outlines[index].quote)

    def undrop(self, step: list[int], *, most: int) -> None:
        """Unless it would cost more than `most`. Its cleared results stay cleared."""
        gone = [i for i in step if self.is_dropped(i) and self._outlines[i].role != "system"]
        for index in gone if sum(self._unclipped[i] for i in gone) <= most else ():
            if index in self.quoted:
                self.unquote(index)
            self._unclip(index)

    def restore(self, result: ResultAt) -> None:
        index, position = result
        if position in self.cleared.get(index, ()):
            self.cleared[index].remove(position)
            self._unclipped[index] += self.saving(result)
        if self.costs[index] < self._unclipped[index]:
            self._unclip(index)

    def _unclip(self, index: int) -> None:
        self._edit(index, "cleared", self._unclipped[index])
        if not self.cleared.get(index):
            del self.actions[index]

    def _pay_for_quote(self, tokens: int) -> None:
        self.tokens += tokens
        self.fixed += tokens
        self._room_for_quotes -= tokens

    def _edit(self, index: int, action: Action, cost: int) -> None:
        self.tokens -= self.costs[index] - cost
        self.actions[index], self.costs[index] = action, cost
        self.first_edited = min(self.first_edited, index)


class _Queues:
    """The steps that may be dropped and the results that may be cleared, each oldest first.

    Steps are known by their number. When a step's last hold ends, it rejoins the queue in its old
    place.
    """

    def __init__(self, outlines: Sequence[Outline], keeps: Callable[[str], Keeping]) -> None:
        self._outlines, self._keeps = outlines, keeps
        self.steps: list[list[int]] = []
        self.free_steps: list[int] = []
        self.results: list[ResultAt] = []
        self.next_result = 0
        """All before it in `results` have been cleared, or passed over."""
        self.kept: dict[ResultAt, int] = {}
        """Each kept result, and the number of its step."""
        self.requests: dict[Kind, int] = {}
        """The newest user request, and the newest message of each doubtful kind since then."""

        self._holds: list[int] = []
        self._holders: dict[str, int] = {}
        self._doubtful: dict[int, int] = {}
        self._no_longer_kept: deque[ResultAt] = deque()
        self._latest_of: dict[str, ResultAt] = {}
        # Two heaps, which may still have results that are no longer kept.
        self._all_kept: list[ResultAt] = []
        self._superseded: list[ResultAt] = []  # by a later result of the same tool
        self._tool_of: dict[str, str] = {}
        self._loaded_in: dict[str, int] = {}
        self._needs: dict[int, list[int]] = defaultdict(list)
        self._has_task = False
        self._passed_over: deque[ResultAt] = deque()  # by early clearing, as too small
        self._last_pointer: dict[ResultAt, int] = {}
        self._pointed_to_from: dict[int, list[ResultAt]] = defaultdict(list)

    def add(self, step: list[int]) -> None:
        number = len(self.steps)
        self.steps.append(step)
        self._holds.append(0)
        self._pass_on("newest step", number)
        for index in step:
            outline = self._outlines[index]
            opens = index == 0 and outline.role == "system"
            if opens or outline.is_pinned or (outline.role == "user" and not self._has_task):
                self._holds[number] += 1
                self._has_task |= outline.role == "user"
            if outline.kind and outline.kind != "notice":
                self._add_request(outline, index, number)
            for call in outline.calls:
                self._tool_of[call.id] = call.tool if call.id else ""
                if (loader := self._loaded_in.get(call.tool, number)) != number:
                    self._needs[number].append(loader)
                    self._hold(loader)
            for position, result in enumerate(outline.results):
                tool = result.tool or self._tool_of.get(result.call)
                self._add_result(ResultAt(index, position), tool, number)
            for name in outline.loads:
                self._loaded_in[name] = number

    def can_return(self, number: int) -> bool:
        """A dropped step can't if it calls a deferred tool, since what loads that may have gone."""
        return not self._needs.get(number)

    def keep_while_pointed_to(self, original: ResultAt, number: int) -> None:
        """The newest step points to it. `number` is its own step's, which may have been dropped."""
        if original not in self.kept:
            at = bisect_left(self.free_steps, number)
            if self.free_steps[at : at + 1] == [number]:
                del self.free_steps[at]
            self._holds[number] += 1
            self.kept[original] = number
            heappush(self._all_kept, original)
        elif original not in self._last_pointer:
            return  # the caller keeps it anyway
        self._last_pointer[original] = newest = len(self.steps) - 1
        self._pointed_to_from[newest].append(original)

    def let_go_of_originals(self, most: int) -> None:
        """Of those that were pointed to longest ago, while they take over `most`."""
        pointed = self._last_pointer
        sizes = {one: self._outlines[one.message].results[one.position].tokens for one in pointed}
        total = sum(sizes.values())
        for original in sorted(pointed, key=pointed.__getitem__):
            if total > most and pointed[original] < len(self.steps) - 1:
                self.stop_keeping(original)
                total -= sizes[original]

    def pass_over(self, result: ResultAt) -> None:
        """It was taken, but stays until room is needed."""
        self._passed_over.append(result)

    def oldest_spared(self, spared: int) -> ResultAt:
        at = max(self.next_result, len(self.results) - spared)
        return self.results[at] if at < len(self.results) else ResultAt(len(self._outlines), 0)

    def take_result(self, before: ResultAt, *, is_early: bool = False) -> ResultAt | None:
        while waiting := self._no_longer_kept or (not is_early and self._passed_over):
            if (result := waiting.popleft()) not in self.kept:
                return result
        while self.next_result < len(self.results) and self.results[self.next_result] < before:
            self.next_result += 1
            if (result := self.results[self.next_result - 1]) not in self.kept:
                return result
        return None

    def take_step(self) -> list[int]:
        number = self.free_steps.pop(0)
        for loader in self._needs.get(number, ()):
            self._release(loader)
        for original in self._pointed_to_from.pop(number, ()):
            if self._last_pointer.get(original) == number:
                self.stop_keeping(original)
        return self.steps[number]

    def oldest_kept(self, *, but_latest: bool) -> ResultAt | None:
        """Apart from the newest step's."""
        heap = self._superseded if but_latest else self._all_kept
        while heap and heap[0] not in self.kept:
            heappop(heap)
        return heap[0] if heap and self.kept[heap[0]] < len(self.steps) - 1 else None

    def stop_keeping(self, result: ResultAt) -> None:
        self._release(self.kept.pop(result))
        self._last_pointer.pop(result, None)
        if self.next_result and result <= self.results[self.next_result - 1]:
            self._no_longer_kept.append(result)

    def _add_request(self, outline: Outline, index: int, number: int) -> None:
        """A doubtful one is held until the next from its source, or until there are too many."""
        assert outline.kind
        if outline.kind in ("request", "task"):
            while self._doubtful:
                self._release(self._doubtful.popitem()[1])
            self.requests.clear()
            self._pass_on("request", number)
        else:
            self._holds[number] += 1
            if outline.source in self._doubtful:
                self._release(self._doubtful.pop(outline.source))
            elif len(self._doubtful) == _MOST_DOUBTFUL:
                self._release(self._doubtful.pop(next(iter(self._doubtful))))
            self._doubtful[outline.source] = number
        self.requests[outline.kind] = index

    def _add_result(self, result: ResultAt, tool: str | None, number: int) -> None:
        self.results.append(result)
        if tool and (keeping := self._keeps(tool)):
            self.kept[result] = number
            self._holds[number] += 1
            if earlier := self._latest_of.get(tool):
                heappush(self._superseded, earlier)
                if keeping == "latest" and earlier in self.kept:
                    self.stop_keeping(earlier)
            self._latest_of[tool] = result
            heappush(self._all_kept, result)

    def _pass_on(self, hold: str, number: int) -> None:
        """Gives this step a hold that only one has at a time."""
        self._holds[number] += 1
        if hold in self._holders:
            self._release(self._holders[hold])
        self._holders[hold] = number

    def _hold(self, number: int) -> None:
        at = bisect_left(self.free_steps, number)
        if self.free_steps[at : at + 1] == [number]:
            del self.free_steps[at]
        elif not self._holds[number]:  # it has been dropped, and so must never be free again
            self._holds[number] += 1
        self._holds[number] += 1

    def _release(self, number: int) -> None:
        self._holds[number] -= 1
        if not self._holds[number]:
            insort(self.free_steps, number)


class _Originals:
    """Finds the earlier results that a step's own only point to."""

    def __init__(self, outlines: Sequence[Outline]) -> None:
        self._outlines, self._steps = outlines, 0
        self._calls: dict[str, deque[CallOutline]] = defaultdict(deque)  # by id or else by tool
        self._latest: dict[int, tuple[ResultOutline, ResultAt, int]] = {}

    def pointed_to_by(self, step: list[int]) -> dict[int, list[ResultAt]]:
        """Call it for each step in turn. Gives them by the number of their own step."""
        found = defaultdict(list)
        for index in step:
            outline = self._outlines[index]
            for call in outline.calls:
                self._calls[call.id or call.tool].append(call)
            for position, result in enumerate(outline.results):
                calls = self._calls.get(result.call or result.tool)
                if not (calls and (digest := (call := calls.popleft()).digest)):
                    continue
                if digest in self._latest and points_back(result, self._latest[digest][0], call):
                    _, original, number = self._latest[digest]
                    if number < self._steps:
                        found[number].append(original)
                else:
                    self._latest[digest] = result, ResultAt(index, position), self._steps
        self._steps += 1
        return found


class _EarlyBatches:
    """Tells `Payback` of the results that are old enough to clear."""

    def __init__(
        self, outlines: Sequence[Outline], ledger: _Ledger, queues: _Queues, early: EarlyClearing
    ) -> None:
        self._outlines, self._ledger, self._queues, self._early = outlines, ledger, queues, early
        opening = takewhile(lambda outline: outline.role == "system", outlines)
        self._payback = Payback(early.costs, sum(outline.tokens for outline in opening))
        self._starts: list[int] = []  # for each result, the tokens that arrived before its step
        self._arrived = self._aged = 0

    def due(self, step: list[int]) -> ResultAt | None:
        """Call it once after each step. If a batch is due, gives the first result to spare."""
        ledger, results, earlier = self._ledger, self._queues.results, len(self._starts)
        before, self._arrived = self._arrived, ledger.arrived
        self._starts += [before] * (len(results) - earlier)
        if ledger.arrived < self._early.above:
            return None
        while self._aged < min(earlier, len(results) - self._early.spared):
            result = results[self._aged]
            stays = result in self._queues.kept or ledger.is_small(result)
            if not stays and (saving := ledger.saving(result)) > 0:
                self._payback.add(self._aged, self._starts[self._aged], saving)
            self._aged += 1
        self._payback.forget_before(self._queues.next_result)
        # Beside results, some clients put a note that their next request won't have.
        outlines = [self._outlines[index] for index in step]
        at_request = any(one.is_user_request for one in outlines)
        at_request &= not any(one.calls for one in outlines)
        is_due = step[0] < self._early.until and self._payback.is_due(before, at_request=at_request)
        is_due |= step[-1] in self._early.cold
        return results[self._aged] if is_due and self._aged < len(results) else None


class _Trimmer:
    def __init__(
        self, outlines: Sequence[Outline], room: Room, policy: Policy, savings: Savings
    ) -> None:
        self._outlines, self._room, self._policy = outlines, room, policy
        self._ledger = _Ledger(outlines, room, savings)
        self._queues = _Queues(outlines, policy.keeps)
        self._originals = _Originals(outlines)
        early = policy.early
        self._batches = early and _EarlyBatches(outlines, self._ledger, self._queues, early)
        self._large = int(room.limit * _LARGE_MESSAGE)
        self._large_step = int((room.limit + room.spare) * _LARGE_STEP)
        self._newest: list[int] = []
        self._to_clip: set[int] = set()  # large messages, until room is needed
        self._left_behind: deque[int] = deque()  # the system messages of steps that were dropped
        self._early_cuts: list[int] = []
        self._squeezed: set[int] = set()
        self._lost_steps: set[int] = set()  # dropped, and unable to come back
        self._given_up: set[ResultAt] = set()
        self._unchanged_from, self._has_fitted = 0, True
        self._was_crowded = self._lost_kept_result = False

    @property
    def tokens(self) -> int:
        return self._ledger.tokens

    @property
    def fits(self) -> bool:
        return self._ledger.tokens <= self._room.most + self._room.spare

    def add(self, step: list[int], *, needs_room: bool) -> None:
        """The next call arrives, one step longer. Unless it `needs_room`, it only clears early."""
        self._newest, room = step, self._room
        self._ledger.add(step)
        self._queues.add(step)
        for number, originals in self._originals.pointed_to_by(step).items():
            self._bring_back(originals, number)
        self._to_clip.update(i for i in step if self._outlines[i].tokens > self._large)
        self._clear_early()
        if needs_room and self._ledger.tokens > self._room.preferred:
            self._make_room()
        # A crowded call gets last resorts, or fewer memories, and the next one undoes that.
        was_crowded, self._was_crowded = self._was_crowded, self._ledger.tokens > room.uncut
        is_first_cut = False
        if needs_room and self._has_fitted and not room.fits_uncut(self._ledger.arrived, step[-1]):
            # Those that we have retraced were not made at the time, since all still fitted.
            is_first_cut = min(self._ledger.actions, default=UNLIMITED) < step[0]
            self._has_fitted = False
        self._note_change(is_first_cut or was_crowded or (self._was_crowded and room.memories > 0))

    def take_last_resorts(self) -> None:
        resorts = [
            self._halve_the_newest_step,
            self._drop_system_messages,
            self._give_up_all_kept_results,
            self._give_up_quotes,
            self._clip_steps,
        ]
        resorts += [self._thin_the_task] * self._policy.thins_task
        resorts += [self._clip_the_task] * self._policy.clips_task
        for resort in resorts:
            if not self.fits:
                resort()
        self._note_change(False)

    def cut(self, whole: int) -> Cut:
        """`whole` is what the conversation would cost untrimmed."""
        ledger = self._ledger
        # A higher limit clips less, so only what the last resorts squeezed would stay small.
        clipped = {index for index, action in ledger.actions.items() if action == "clipped"}
        restored = (self._outlines[i].tokens - ledger.costs[i] for i in clipped - self._squeezed)
        return Cut(
            actions=ledger.actions,
            costs=ledger.costs,
            cleared=ledger.cleared,
            quoted=sorted(ledger.quoted),
            whole=ledger.whole,
            early_cuts=[index for index in self._early_cuts if not ledger.is_dropped(index)],
            unchanged_from=self._unchanged_from,
            lost_kept_result=self._lost_kept_result,
            needed=None if self.fits else min(ledger.tokens + sum(restored), whole),
        )

    def early_step(self) -> EarlyStep:
        ledger = self._ledger
        since = range(min(ledger.first_edited, len(self._outlines)), self._newest[-1] + 1)
        cleared = {i: tuple(ledger.cleared[i]) for i in since if i in ledger.cleared}
        return EarlyStep(self._newest[-1], cleared, tuple(self._early_cuts))

    def _note_change(self, is_known: bool) -> None:
        """Notes whether the newest answer now follows another history than it was given."""
        if is_known or self._ledger.first_edited < UNLIMITED:
            answers = (i for i in self._newest if self._outlines[i].role == "assistant")
            answer = max(answers, default=0)
            if is_known or self._ledger.first_edited <= answer:
                self._unchanged_from = max(self._unchanged_from, answer + 1)

    # On each step

    def _bring_back(self, originals: list[ResultAt], number: int) -> None:
        """They are all of the step with this number."""
        ledger, step = self._ledger, self._queues.steps[number]
        self._lost_kept_result |= not all(map(self._may_come_back, originals))
        if not (originals := list(filter(self._may_come_back, originals))):
            return
        if ledger.is_dropped(originals[0].message):
            if number not in self._lost_steps and self._queues.can_return(number):
                ledger.undrop(step, most=self._large_step)
            if ledger.is_dropped(originals[0].message):
                self._lost_steps.add(number)
                self._lost_kept_result = True
                return
            self._to_clip.update(index for index in step if ledger.costs[index] > self._large)
        for original in originals:
            self._queues.keep_while_pointed_to(original, number)
            ledger.restore(original)
            if ledger.costs[original.message] > self._large:
                self._to_clip.add(original.message)
        self._queues.let_go_of_originals(self._large // 2)

    def _may_come_back(self, result: ResultAt) -> bool:
        """Not if it would only have to go again."""
        size = self._outlines[result.message].results[result.position].tokens
        return size <= self._large_step and result not in self._given_up

    def _clear_early(self) -> None:
        del self._early_cuts[:-1]
        if self._batches and (stop := self._batches.due(self._newest)):
            cleared = []
            while result := self._queues.take_result(stop, is_early=True):
                if self._ledger.is_small(result):
                    self._queues.pass_over(result)
                    continue
                self._ledger.clear(result)
                cleared += [result.message] if self._ledger.cleared.get(result.message) else []
            self._early_cuts += cleared[-1:]

    def _make_room(self) -> None:
        ledger, newest = self._ledger, self._newest
        is_large_step = ledger.cost_of(newest) > self._large_step
        if is_large_step:  # clipping it alone costs no cache
            self._clip_large(range(newest[0], newest[-1] + 1))
        if ledger.tokens <= self._room.preferred:
            return
        self._clip_large(range(newest[0]))
        spared = self._queues.oldest_spared(self._policy.spared)
        unread = self._first_unread(is_large_step)
        for stage in _STAGES:
            target = self._target(stage)
            while ledger.tokens > target and self._take_oldest(stage, spared, unread):
                pass
        self._thin_out_system_messages()
        self._thin_out_kept_results()

    def _clip_large(self, among: range) -> None:
        waiting, self._to_clip = sorted(self._to_clip), set()
        for index in waiting:
            outline = self._outlines[index]
            if index not in among or self._stays_whole(index):
                self._to_clip.add(index)
            elif outline.role != "system":
                for at, result in enumerate(outline.results):
                    could_never_fit = result.tokens > self._room.most - self._ledger.fixed
                    if could_never_fit and ResultAt(index, at) in self._queues.kept:
                        self._stop_keeping(ResultAt(index, at))
                # The spared results, if each were that large, would leave no room for a next step.
                size = self._large // 2 if outline.results else self._large
                cost = max(size, self._least_cost(index, self._large // 4))
                self._ledger.clip(index, cost, self._queues.kept)

    def _stays_whole(self, index: int) -> bool:
        """Beside results, it is they that are clipped."""
        return index in self._queues.requests.values() and not self._outlines[index].results

    def _least_cost(self, index: int, least_text: int = 0) -> int:
        """What clipping can bring a message down to. Kept results, and their calls, stay whole."""
        outline, kept = self._outlines[index], self._queues.kept
        if kept and outline.calls and all(self._policy.keeps(one.tool) for one in outline.calls):
            return outline.tokens
        whole = (one for at, one in enumerate(outline.results) if ResultAt(index, at) in kept)
        return outline.unclippable + max(least_text, _SMALLEST_CLIP) + sum(r.tokens for r in whole)

    def _first_unread(self, is_large_step: bool) -> ResultAt:
        """The model has yet to read the newest step's results, unless the provider ran the tool."""
        outlines, newest = self._outlines, self._newest
        hosted = [i for i in newest if outlines[i].role == "assistant" and outlines[i].results]
        return ResultAt(hosted[-1] + 1 if hosted and is_large_step else newest[0], 0)

    def _target(self, stage: _Stage) -> float:
        full, fixed = self._room.preferred, self._ledger.fixed

        def filled(share: float) -> float:
            return min(full, fixed + share * (full - fixed))

        if stage.until == "fits":
            return full
        if stage.action == "clear":
            return filled(_REFILL)
        return filled(_REFILL_BY_DROPPING) if self._ledger.tokens > filled(_DROP_ABOVE) else full

    def _take_oldest(self, stage: _Stage, spared: ResultAt, unread: ResultAt) -> bool:
        """Says whether there was anything that the stage may take."""
        queues, spares_results = self._queues, stage.spares == "results"
        if stage.action == "clear":
            if result := queues.take_result(min(spared, unread) if spares_results else unread):
                self._ledger.clear(result)
            return result is not None
        if len(queues.free_steps) < (self._policy.spared if stage.spares == "steps" else 1):
            return False
        if spares_results and queues.steps[queues.free_steps[0]][-1] >= spared.message:
            return False
        self._drop_oldest_step()
        return True

    def _drop_oldest_step(self) -> None:
        for index in self._queues.take_step():
            if (outline := self._outlines[index]).role != "system":
                self._ledger.drop(index)
            elif not outline.is_setting:
                self._left_behind.append(index)

    def _thin_out_system_messages(self) -> None:
        """Drops a batch of those left behind, once they leave no room for even the newest step."""
        ledger, room = self._ledger, self._room
        step = min(ledger.cost_of(self._newest), self._large_step)
        if ledger.fixed + step + room.marker > room.most:
            while self._left_behind and ledger.tokens > _REFILL * room.preferred:
                ledger.drop(self._left_behind.popleft())

    def _thin_out_kept_results(self) -> None:
        """Gives up the oldest kept results in one batch, sparing each tool's latest if it can."""
        ledger, room = self._ledger, self._room
        over = max(0, ledger.cost_of(self._newest) - self._large_step)  # clipping saves that
        if ledger.tokens - over > room.most:
            self._give_up_kept_results(_REFILL_WITH_KEPT * room.preferred + over, but_latest=True)
            self._give_up_kept_results(room.most + over)

    def _give_up_kept_results(self, target: float, *, but_latest: bool = False) -> None:
        """Oldest first, until the messages cost no more than `target`."""
        ledger, queues = self._ledger, self._queues
        while ledger.tokens > target and (result := queues.oldest_kept(but_latest=but_latest)):
            self._stop_keeping(result)
            ledger.clear(result)
            while queues.free_steps and ledger.tokens > target:
                self._drop_oldest_step()

    def _stop_keeping(self, result: ResultAt) -> None:
        self._queues.stop_keeping(result)
        self._given_up.add(result)
        self._lost_kept_result = True

    # The last resorts, in their order

    def _halve_the_newest_step(self) -> None:
        over = self._ledger.cost_of(self._newest) - self._large_step
        if over > 0:
            self._squeeze(self._clippable(self._newest), min(over, self._excess))

    def _drop_system_messages(self) -> None:
        while self._left_behind and not self.fits:
            self._ledger.drop(self._left_behind.popleft())

    def _give_up_all_kept_results(self) -> None:
        self._give_up_kept_results(self._room.most + self._room.spare)
        self._drop_system_messages()

    def _give_up_quotes(self) -> None:
        while self._ledger.quoted and not self.fits:
            self._ledger.unquote(next(iter(self._ledger.quoted)))

    def _clip_steps(self) -> None:
        indexes = self._clippable(range(len(self._outlines)))
        self._squeeze(indexes, self._excess)
        if self._queues.kept and not self.fits:
            for result in list(self._queues.kept):
                self._stop_keeping(result)
            self._squeeze(indexes, self._excess)

    def _thin_the_task(self) -> None:
        """Its first message says most, so the others go first, in batches that keep the cache."""
        ledger, room, first = self._ledger, self._room, self._ledger.task.start
        spare = list(filter(self._is_spare, range(len(self._outlines))))
        batch = max(1, int((1 - _REFILL) * room.preferred))
        target = ledger.tokens - ceil((self._excess + room.marker) / batch) * batch
        for index in spare:
            if index != first and ledger.tokens > target:
                ledger.drop(index, may_quote=False)

    def _clip_the_task(self) -> None:
        ledger, first = self._ledger, self._ledger.task.start
        task = (i for i in ledger.task if self._outlines[i].role == "user")
        self._squeeze([i for i in task if not self._stays_whole(i)], self._excess)
        has_media = ledger.task and self._outlines[first].unclippable > self._room.marker
        if has_media and not self.fits and self._is_spare(first):
            ledger.drop(first, may_quote=False)

    @property
    def _excess(self) -> int:
        return self._ledger.tokens - self._room.preferred

    def _is_spare(self, index: int) -> bool:
        """Whether it is a user's message, and roles would still alternate without it."""
        outline, following = self._outlines[index], self._outlines[index + 1 : index + 2]
        if not outline.ends_turn or outline.is_pinned or self._ledger.is_dropped(index):
            return False
        if index in self._queues.requests.values():
            return False
        return index in self._ledger.task or [one.role for one in following] == ["user"]

    def _clippable(self, indexes: Sequence[int]) -> list[int]:
        others = (i for i in indexes if not (self._stays_whole(i) or i in self._ledger.task))
        return [index for index in others if self._outlines[index].role != "system"]

    def _squeeze(self, indexes: list[int], excess: int) -> None:
        """Clips the largest of them to one size, to save `excess` or as much as it can."""
        costs = self._ledger.costs
        least = {i: self._least_cost(i) for i in indexes if not self._ledger.is_dropped(i)}

        def saves_too_little(size: int) -> bool:
            return sum(max(0, costs[i] - max(size, cost)) for i, cost in least.items()) < excess

        size = bisect_left(range(self._large + 1), True, key=saves_too_little) - 1
        for index, cost in least.items():
            self._ledger.clip(index, max(size, cost), self._queues.kept)
        self._squeezed.update(least)
