"""The `replay` command: finds the logs, and takes them one at a time."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

from ..errors import CommandError, ContextError
from ..replay.comparing import Comparison, Replayer, Trial
from ..replay.formats import READABLE, LogReader, UnknownFormatError
from ..replay.recordings import Recording
from .files import files_in, name_of, read_text

_PROGRESS_SECONDS = 0.2

Result = tuple[str, list[Comparison]]
"""A conversation's name, and a comparison for each trial."""


class Progress:
    """One line on standard error, if that is a terminal, once the work has taken a while."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _PROGRESS_SECONDS

    def show(self, name: str, done: int, requests: int) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _PROGRESS_SECONDS
            self._write(f"{name}: request {done + 1:,} of {requests:,}")

    def close(self) -> None:
        self._write("")

    def _write(self, line: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


def replay_all(
    paths: Sequence[str], reader: LogReader, replayer: Replayer, trials: Sequence[Trial]
) -> tuple[list[Result], list[str]]:
    """Also returns warnings."""
    results, warnings = list[Result](), list[str]()
    with closing(Progress()) as progress:
        # Claude Code keeps a sub-agent's details in a `.meta.json`.
        files = (one for one in files_in(paths) if one[1] or not one[0].endswith(".meta.json"))
        for recording in _recordings(files, reader, warnings.append):
            name, show = (
                recording.name,
                partial(progress.show, f"conversation {len(results) + 1:,}"),
            )
            try:
                results.append((name, replayer.compare(recording, trials, show)))
            except ContextError as error:
                warnings.append(f"left out {name}: {error}")
            warnings += (f"{name}: {doubt}" for doubt in recording.doubts)
    if not results:
        raise CommandError(f"found no request{''.join(f'; {w}' for w in warnings[:1])}. {READABLE}")
    return results, warnings


def _recordings(
    files: Iterator[tuple[str, bool]], reader: LogReader, warn: Callable[[str], None]
) -> Iterator[Recording]:
    """A file that was named must be readable. One that was found in a folder need not be."""
    unknown = []
    for file, was_named in files:
        name = name_of(file)
        try:
            # A log that is being written may end in the middle of a character.
            yield from reader.read(name, read_text(file, errors="replace"), warn)
        except (CommandError, ContextError) as error:
            fault = f"{name}: {error}" if isinstance(error, ContextError) else str(error)
            if was_named:
                raise CommandError(fault) from None
            if isinstance(error, UnknownFormatError):
                unknown.append(name)
            else:
                warn(f"left out {fault}")
    if unknown:
        more = f" and {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
        warn(f"left out {unknown[0]}{more}: in no known format")
    yield from reader.finish()
