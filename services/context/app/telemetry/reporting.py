"""Turns each finished call's record into a log line and metrics."""

import asyncio
import time

from .logs import log
from .metrics import Metrics
from .record import CallRecord, named_values

# Calls are reported in batches, so that no caller waits for its own line. A process that is killed
# loses at most this much of its log.
_BATCH_SECONDS = 0.05


class Reporter:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._finished: list[tuple[CallRecord, float, float]] = []

    def add(self, record: CallRecord, seconds: float) -> None:
        if not self._finished:
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush)
        self._finished.append((record, seconds, time.time()))

    def flush(self) -> None:
        finished, self._finished = self._finished, []
        for record, seconds, ended in finished:
            self._metrics.add(record, seconds)
            write = log.error if record.code == "INTERNAL" else log.info
            write("request", **_log_fields(record, seconds), timestamp=ended)


def _log_fields(record: CallRecord, seconds: float) -> dict[str, object]:
    fields: dict[str, object] = {
        "method": record.method,
        "code": record.code,
        "duration_ms": round(seconds * 1000, 3),
        **record.ids,
    }
    for facts in (record.counts, record.budget, record.injection, record.failure):
        if facts:
            fields |= named_values(facts)
    if record.warnings:
        fields["warnings"] = list(record.warnings)
    if record.refusal:
        fields |= {"reason": record.refusal.reason, **record.refusal.details}
    for lookup in record.lookups:
        detail = f" ({lookup.detail})" if lookup.detail else ""
        fields[f"{lookup.source}_lookup"] = lookup.outcome + detail
    return fields
