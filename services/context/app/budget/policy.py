"""What stable trimming gives up, and in which order."""

import math
from typing import Literal, NamedTuple

from msgspec import Struct


class Stage(NamedTuple):
    """One way to make room. It takes the oldest first."""

    action: Literal["clear", "drop"]
    until: Literal["refilled", "fits"]
    spares: Literal["results", "steps", "nothing"]
    """The newest of which. A step that has a spared result is spared too."""


LastResort = Literal[
    "halve the newest step",
    "drop system messages",
    "give up kept results",
    "clip steps",
    "trim the task",
]


class Policy(Struct, frozen=True, kw_only=True):
    clip_above: float = 1 / 4
    """Of the limit. A larger message is clipped to that, and a larger result to half of it."""
    whole_step: float = 1 / 2
    """Of the limit. A newest step that takes no more is not clipped."""
    refill: float = 0.6
    """Of the room that trimming controls: how full a cut leaves it."""
    drop_above: float = 0.7
    refill_by_dropping: float = 0.4
    """A drop costs all of the cache, so it is put off, and then makes room for longer."""
    spared: int = 3
    stages: tuple[Stage, ...] = (
        Stage("clear", until="refilled", spares="results"),
        Stage("drop", until="refilled", spares="steps"),
        Stage("drop", until="fits", spares="results"),
        Stage("clear", until="fits", spares="nothing"),
        Stage("drop", until="fits", spares="nothing"),
    )
    last_resorts: tuple[LastResort, ...] = (
        "halve the newest step",
        "drop system messages",
        "give up kept results",
        "clip steps",
    )
    """For a request that the stages leave too large."""
    clear_above: int | None = None
    """The size from which old results are cleared to save money."""
    clear_until: float = math.inf
    """The entry from whose step on they no longer are."""
    spared_early: int = 5
