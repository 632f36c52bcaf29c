"""What is known of one call: its deadline for admission, and its facts for the log."""

import re
import time
from dataclasses import dataclass, field
from typing import Any

from ..sources.outcomes import Lookup

# Ids are the only values of a caller's that are logged, and only if they look like ids.
_ID = re.compile(r"[A-Za-z0-9_.:/+=@-]{1,128}")


@dataclass(slots=True)
class Call:
    """Times are by `time.monotonic`. The deadline is infinite when the caller set none."""

    method: str
    deadline: float
    started: float = field(default_factory=time.monotonic)
    size: int = 0
    """Of the encoded request."""
    fetched: int = 0
    """The characters that lookups have added to it."""
    code: str = "OK"
    facts: dict[str, Any] = field(default_factory=dict)
    lookups: list[Lookup] = field(default_factory=list)

    def time_left(self) -> float:
        return self.deadline - time.monotonic()

    def note_ids(self, **ids: str) -> None:
        for name, value in ids.items():
            if value:
                self.facts[name] = value if _ID.fullmatch(value) else "(not an id)"
