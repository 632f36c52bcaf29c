"""What is known of one call, for its log line."""

import re
import time
from dataclasses import dataclass, field

from ..logs import log

# Ids are the only values of a caller's that are logged, and only if they look like ids.
_ID = re.compile(r"[A-Za-z0-9_.:/+=@-]{1,128}")


@dataclass(slots=True)
class Call:
    method: str
    code: str = "OK"
    started: float = field(default_factory=time.monotonic)
    facts: dict[str, object] = field(default_factory=dict)

    def note_ids(self, **ids: str) -> None:
        for name, value in ids.items():
            if value:
                self.facts[name] = value if _ID.fullmatch(value) else "(not an id)"

    def write_log(self, seconds: float) -> None:
        write = log.error if self.code == "INTERNAL" else log.info
        write(
            "request",
            method=self.method,
            code=self.code,
            duration_ms=round(seconds * 1000, 3),
            **self.facts,
        )
