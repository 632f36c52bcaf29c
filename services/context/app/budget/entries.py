"""A conversation as numbers, and its steps.

A step is an assistant turn and all that follows it, up to the next one. The messages before the
first assistant turn are a step too. Steps are dropped whole, so calls keep their results, and roles
that alternated still do.
"""

from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType

from msgspec import Struct
from msgspec.structs import replace

from ..messages import Role


class Tool(Struct, frozen=True, gc=False):
    name: int
    """A digest."""
    keeps_all: bool = False
    keeps_latest: bool = False


class ResultEntry(Struct, frozen=True, gc=False):
    tokens: int = 0
    call: Hashable = None
    tool: Tool | None = None
    """If the result names it. Otherwise its call does."""


class Entry(Struct, gc=False):
    """One message, as numbers. A `user` entry with results is a person's text beside them."""

    role: Role
    tokens: int
    unclippable: int
    """What it would cost with all of its text clipped away."""
    reasoning: int = 0
    """What it costs besides, until its turn ends."""
    results: Sequence[ResultEntry] = ()
    calls: Mapping[Hashable, Tool | None] = MappingProxyType({})
    """By their ids."""
    answers: Sequence[Hashable] = ()
    parents: Sequence[Hashable] = ()
    """The calls that run the code which made its calls."""
    loads: Sequence[int] = ()
    """The deferred tools that the model is shown from here on."""
    pinned: bool = False
    is_reminder: bool = False
    """Whether it has the user's role, though no person wrote it."""
    is_setting: bool = False
    """Whether it is a system message that does more than say something, such as add a tool."""

    @property
    def is_request(self) -> bool:
        return self.role == "user" and not self.is_reminder

    @property
    def ends_turn(self) -> bool:
        """For the provider, which takes any user message without results for a new turn."""
        return self.role == "user" and not (self.answers or self.results)

    def plus(self, tokens: int) -> "Entry":
        """With a cost that no edit saves."""
        return replace(self, tokens=self.tokens + tokens, unclippable=self.unclippable + tokens)


def task_of(entries: Sequence[Entry]) -> range:
    """The opening user messages, and any system messages between them."""
    start = next((i for i, entry in enumerate(entries) if entry.role == "user"), len(entries))
    stop = start
    while stop < len(entries) and entries[stop].role in ("user", "system"):
        stop += 1
    return range(start, stop)


def steps_of(entries: Sequence[Entry]) -> list[list[int]]:
    """Indexes, by step. A result that comes in a later step than its call joins the two."""
    joined_to: list[int] = []  # for each step, itself or a later one
    step_of: list[int] = []
    step_of_call: dict[Hashable, int] = {}
    previous = None
    # A final assistant message is a prefill. The model must still see what came just before it.
    last_turn = max((i for i, e in enumerate(entries) if e.role in ("user", "tool")), default=0)
    for index, entry in enumerate(entries):
        if not joined_to or (entry.role == "assistant" != previous and index < last_turn):
            joined_to.append(len(joined_to))
        step = len(joined_to) - 1
        step_of.append(step)
        previous = previous if entry.role == "system" else entry.role
        for call in filter(None, entry.calls):
            step_of_call[call] = step
        for answer in (*entry.answers, *entry.parents):
            earlier = step_of_call.get(answer, step)
            while joined_to[earlier] != step:
                later = joined_to[earlier]
                joined_to[earlier] = step
                earlier = later
    for step in reversed(range(len(joined_to))):
        joined_to[step] = joined_to[joined_to[step]]
    steps: list[list[int]] = [[] for _ in joined_to]
    for index, step in enumerate(step_of):
        steps[joined_to[step]].append(index)
    return [step for step in steps if step]


def adds_whole_steps(earlier: Sequence[Entry], later: Sequence[Entry]) -> bool:
    """Whether `later` leaves the task and the steps of `earlier` as they were."""
    if not later:
        return True
    last = next((entry.role for entry in reversed(earlier) if entry.role != "system"), "assistant")
    if last == "assistant" or later[0].role != "assistant" or not task_of(earlier):
        return False
    calls: set[Hashable] = set()
    for entry in later:
        calls.update(entry.calls)
        if not calls.issuperset((*entry.answers, *entry.parents)):
            return False
    return any(entry.role in ("user", "tool") for entry in later)
