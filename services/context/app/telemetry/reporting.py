"""Turns each finished call's record into a log line and metrics."""

import asyncio
import time

from .logs import log
from .metrics import Metrics
from .record import CallRecord

# Calls are reported in batches, so that no caller waits for its own line. A process that is killed
# loses at most this much of its log.
_BATCH_SECONDS = 0.05


class Reporter:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._finished: list[CallRecord] = []

    def add(self, record: CallRecord) -> None:
        record.ended = time.monotonic()
        if not self._finished:
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush)
        self._finished.append(record)

    def flush(self) -> None:
        finished, self._finished = self._finished, []
        to_wall_clock = time.time() - time.monotonic()
        for record in finished:
            self._metrics.add(record)
            write = log.error if record.code == "INTERNAL" else log.info
            write(
                "request",
                method=record.method,
                code=record.code,
                duration_ms=round(1000 * (record.ended - record.started), 3),
                **record.fields(),
                timestamp=record.ended + to_wall_clock,
            )
