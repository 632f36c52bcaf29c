"""What stable trimming gives up, and in which order."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Stage(NamedTuple):
    """One way to make room. It takes the oldest first."""

    action: Literal["clear", "drop"]
    until: Literal["refilled", "fits"]
    spares: Literal["results", "steps", "nothing"]
    """The newest of which. A step that has a spared result is spared too."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    clip_above: float = 1 / 4
    """Of the limit. A larger message is clipped to that, and a larger result to half of it."""
    refill: float = 0.6
    """Of the room that trimming controls: how full a cut leaves it."""
    spared: int = 3
    stages: tuple[Stage, ...] = (
        Stage("clear", until="refilled", spares="results"),
        Stage("drop", until="refilled", spares="steps"),
        Stage("drop", until="fits", spares="results"),
        Stage("clear", until="fits", spares="nothing"),
        Stage("drop", until="fits", spares="nothing"),
    )
