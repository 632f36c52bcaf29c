"""Logging to standard error. It never blocks the server, and callers' text has no way in."""

import logging
import os
import queue
import sys
import threading
import time
from datetime import UTC, datetime

import structlog
from msgspec.structs import asdict
from structlog.typing import EventDict, FilteringBoundLogger

from .record import describe_failure

log: FilteringBoundLogger = structlog.get_logger()

_MOST_LINES = 10_000  # waiting to be written
_CLOSE_SECONDS = 1


class LineWriter:
    """Writes on a thread of its own. A line that cannot be written is dropped and counted."""

    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._overflowed = self._failed = 0  # one for each thread
        self._thread = threading.Thread(target=self._write_all, name="log", daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        return self._overflowed + self._failed

    def msg(self, line: str) -> None:
        if self._lines.qsize() < _MOST_LINES:
            self._lines.put(line)
        else:
            self._overflowed += 1

    debug = info = warning = error = msg

    def close(self) -> None:
        self._lines.put(None)
        self._thread.join(_CLOSE_SECONDS)

    def _write_all(self) -> None:
        closing = False
        while not closing:
            batch = [self._lines.get(), *(self._lines.get() for _ in range(self._lines.qsize()))]
            closing = None in batch
            data = "".join(f"{line}\n" for line in batch if line).encode()
            try:
                # Not through sys.stderr: a thread that is stuck in it would hold up the exit.
                while data:
                    data = data[os.write(sys.stderr.fileno(), data) :]
            except (OSError, AttributeError):  # with standard error closed, sys.stderr is None
                self._failed += data.count(b"\n")


def configure_logging(level: str) -> LineWriter:
    """JSON lines, or readable ones on a terminal."""
    writer = LineWriter()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            _add_timestamp,
            structlog.dev.ConsoleRenderer(sort_keys=False, pad_event_to=0)
            if os.isatty(2)
            else structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda: writer,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryHandler()], force=True)
    return writer


def _add_timestamp(_logger: object, _level: str, line: EventDict) -> EventDict:
    """A line that is written late brings its own time, in seconds since the epoch."""
    moment = datetime.fromtimestamp(line.get("timestamp") or time.time(), UTC)
    line["timestamp"] = moment.isoformat(timespec="microseconds")
    return line


class _LibraryHandler(logging.Handler):
    """Says where a library complained, but not what it said: grpc and asyncio quote values."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        log.warning(
            "library warning",
            logger=record.name,
            at=f"{record.filename}:{record.lineno}",
            **(asdict(describe_failure(error)) if error else {}),
        )
