"""A log line and metrics for each finished call."""

import asyncio
import time

from ..logs import log
from .calls import Call
from .metrics import Metrics

# Reporting many calls in a row costs a fraction of reporting each alone, and no caller waits for
# its own line. A process that is killed loses at most this much of its log.
_BATCH_SECONDS = 0.05


class Reporter:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._finished: list[tuple[Call, float, float]] = []

    def add(self, call: Call) -> None:
        if not self._finished:
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush)
        self._finished.append((call, time.monotonic() - call.started, time.time()))

    def flush(self) -> None:
        finished, self._finished = self._finished, []
        for call, seconds, ended in finished:
            self._metrics.record(call, seconds)
            for lookup in call.lookups:
                detail = f" ({lookup.detail})" if lookup.detail else ""
                call.facts[f"{lookup.source}_lookup"] = lookup.outcome + detail
            write = log.error if call.code == "INTERNAL" else log.info
            write(
                "request",
                method=call.method,
                code=call.code,
                duration_ms=round(seconds * 1000, 3),
                **call.facts,
                timestamp=ended,
            )
