"""A message summed up in costs, ids and flags, and how messages group into steps.

A step is an assistant turn and all that follows it, up to the next one. The messages before the
first assistant turn are a step too. Steps are dropped whole, so calls keep their results, and roles
that alternated still do.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ..base.messages import Role

_LONGEST_SORTED = 2000  # characters

Kind = Literal["request", "task", "interjection", "attachment", "unsure", "notice", "report"]
"""What a message with the user's role is. `speakers.py` decides.

`request`: a person's. `task`: another agent's, which counts as one. `interjection`: probably a
person's, though it is in tags, or comes before the model has read its results. `attachment`: media
in that place. `unsure`: wrapped as a harness would wrap it. `notice`: certainly a harness's.
`report`: another agent's message, until its place has shown it to be a task or unsure.
"""


class CallOutline(Struct, frozen=True):
    """A call to a tool. Where calls have no ids, their results name the tool."""

    id: str
    tool: str = ""
    hosted: bool | None = False
    by_code: str | None = None
    """Both mean what those of `ToolUse` do."""
    digest: int = 0
    """The same for calls with the same tool and arguments."""
    has_arguments: bool = True

    def of(self, name: str, arguments: str) -> "CallOutline":
        with suppress(ValueError, RecursionError):  # a model may give the keys in another order
            arguments = json.dumps(json.loads(arguments[:_LONGEST_SORTED]), sort_keys=True)
        return replace(
            self, digest=hash((name, arguments)), has_arguments=len(arguments) > len("{}")
        )


class ResultOutline(Struct, frozen=True):
    tokens: int = 0
    call: str = ""
    tool: str = ""
    """If the result names it. Otherwise its call does."""
    length: int = 0
    """How much it says, by `speakers.length_of`."""


class Outline(Struct, frozen=True, kw_only=True):
    """It depends on nothing but its own message and the model, so it can be cached."""

    role: Role
    """A `user` message with results is a person's text beside them."""
    tokens: int
    unclippable: int
    """What it would cost with all of its text clipped away."""
    reasoning: int = 0
    """What it costs besides, until its turn ends."""
    calls: tuple[CallOutline, ...] = ()
    results: tuple[ResultOutline, ...] = ()
    """Those that the model reads."""
    answers: tuple[str, ...] = ()
    """The ids of all the calls that it has results for."""
    loads: tuple[str, ...] = ()
    """The deferred tools that the model is shown from here on."""
    quote: int = 0
    """What quoting the user's words would cost if it were dropped. 0 unless they are short."""
    is_pinned: bool = False
    """Whether it must never be dropped, as a summary must not."""
    kind: Kind | None = None
    source: int = 0
    """The same for messages with the same wrapper or start, or from the same agent."""
    is_setting: bool = False
    """Whether it is a system message that does more than say something, such as add a tool."""

    @property
    def is_user_request(self) -> bool:
        """Whether it starts a turn."""
        return self.kind in ("request", "task", "interjection")

    @property
    def ends_turn(self) -> bool:
        """For the provider, which takes any user message without results for a new turn."""
        return self.role == "user" and not (self.answers or self.results)

    def plus(self, tokens: int) -> "Outline":
        """With a cost that no edit saves."""
        return replace(self, tokens=self.tokens + tokens, unclippable=self.unclippable + tokens)


def task_of(outlines: Sequence[Outline]) -> range:
    """The opening user messages, and any system messages between them."""
    start = next((i for i, outline in enumerate(outlines) if outline.role == "user"), len(outlines))
    stop = start
    while stop < len(outlines) and outlines[stop].role in ("user", "system"):
        stop += 1
    return range(start, stop)


def steps_of(outlines: Sequence[Outline]) -> list[list[int]]:
    """Indexes, by step. A result that comes in a later step than its call joins the two."""
    joined_to: list[int] = []  # for each step, itself or a later one
    step_of: list[int] = []
    step_of_call: dict[str, int] = {}
    previous = None
    # A final assistant message is a prefill. The model must still see what came just before it.
    inputs = (i for i in reversed(range(len(outlines))) if outlines[i].role in ("user", "tool"))
    last_input = next(inputs, 0)
    for index, outline in enumerate(outlines):
        if not joined_to or (outline.role == "assistant" != previous and index < last_input):
            joined_to.append(len(joined_to))
        step = len(joined_to) - 1
        step_of.append(step)
        previous = previous if outline.role == "system" else outline.role
        depends_on = list(outline.answers)
        for call in outline.calls:
            step_of_call[call.id] = step
            depends_on.append(call.by_code or "")
        for call_id in filter(None, depends_on):
            earlier = step_of_call.get(call_id, step)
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
