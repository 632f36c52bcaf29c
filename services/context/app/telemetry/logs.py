"""Logging to standard error, set up so that callers' text has no way in."""

import logging
import sys
import time
import traceback
from datetime import UTC, datetime
from pathlib import PurePath

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from .record import Failure, named_values

log: FilteringBoundLogger = structlog.get_logger()


def configure_logging(level: str) -> None:
    """JSON lines, or readable ones on a terminal."""
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            _add_timestamp,
            structlog.dev.ConsoleRenderer(sort_keys=False, pad_event_to=0)
            if sys.stderr.isatty()
            else structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryHandler()], force=True)


def describe_failure(error: BaseException) -> Failure:
    stack = [
        f"{PurePath(frame.f_code.co_filename).name}:{line} {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    return Failure(type(error).__name__, stack)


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
            **(named_values(describe_failure(error)) if error else {}),
        )
