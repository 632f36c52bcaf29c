"""Turns each finished call's record into a log line, metrics and spans."""

import asyncio
import os
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from ..billing.receipts import Billed
from .logs import log
from .metrics import Metrics
from .record import CallRecord

if TYPE_CHECKING:
    from .tracing import Tracing

# Calls are reported in batches, so that no caller waits for its own line. A process that is killed
# loses at most this much of its log.
_BATCH_SECONDS = 0.05
_CLOSE_SECONDS = 3  # for the last spans, if the collector is slow
_LABELS = ("route", "team", "model_entry", "conversation", "request_id")


class Reporter:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics, self._tracing = metrics, _start_tracing()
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
            if self._tracing:
                self._tracing.add(record, to_wall_clock)
            if record.facts.billed:
                self.add_usage(record.facts.billed)
                continue
            write = log.error if record.code == "INTERNAL" else log.info
            write(
                "request",
                method=record.method,
                code=record.code,
                duration_ms=round(1000 * (record.ended - record.started), 3),
                **record.fields(),
                timestamp=record.ended + to_wall_clock,
            )

    def add_usage(self, calls: Iterable[Billed]) -> None:
        for billed in calls:
            self._metrics.add_usage(billed)
            fields = asdict(billed.line)
            if billed.is_reported:
                log.info("usage", **fields)
            else:
                log.info("no usage", **{name: fields[name] for name in _LABELS})

    async def close(self) -> None:
        self.flush()
        if self._tracing:
            closing = threading.Thread(target=self._tracing.close, daemon=True)
            closing.start()
            await asyncio.to_thread(closing.join, _CLOSE_SECONDS)


def _start_tracing() -> "Tracing | None":
    def variable(name: str) -> str:
        return os.environ.get(f"OTEL_{name}", "").strip().lower()

    endpoint = variable("EXPORTER_OTLP_TRACES_ENDPOINT") or variable("EXPORTER_OTLP_ENDPOINT")
    exporters = variable("TRACES_EXPORTER") or ("otlp" if endpoint else "")
    if "otlp" not in exporters or variable("SDK_DISABLED") == "true":
        return None
    # The variables may be meant for the proxy beside us, so they never stop start-up.
    try:
        from .tracing import Tracing

        return Tracing()
    except ImportError:
        log.warning("OTEL_* variables ask for traces, which need ibex-context[otel]")
    except Exception as error:
        log.warning("OTEL_* variables are not valid, so tracing is off", error=type(error).__name__)
    return None
