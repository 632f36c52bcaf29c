"""Shows how much of a replay is left: one line on standard error, if that is a terminal.

Reading runs only a little ahead of the work. So the number of requests is estimated from the share
of the files' bytes that has been read, and the time from the pace since the first one was done.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import BinaryIO

PAUSE_SECONDS = 0.2


class Progress:
    def __init__(self, files: Sequence[str], clock: Callable[[], float] = time.monotonic) -> None:
        self.found = 0
        """The requests in what has been read."""
        sizes = [size for size in map(_size_of, files) if size is not None]
        self._starts = dict(zip(files, accumulate(sizes, initial=0), strict=False))
        self._size = sum(sizes) if len(sizes) == len(files) else 0
        self._share = 0.0
        self._done = multiprocessing.get_context("fork").Value("q")
        self._clock, self._shown = clock, clock()
        self._first_done, self._first_time = 0, 0.0

    def through(self, file: str, lines: Iterable[str], stored: BinaryIO) -> Iterator[str]:
        for line in lines:
            if self._size:
                self._share = min(1, (self._starts[file] + stored.tell()) / self._size)
            self.show()
            yield line

    def end_reading(self) -> None:
        self._share = 1

    def count_request(self) -> None:
        """Workers call it."""
        with self._done.get_lock():
            self._done.value += 1

    def show(self) -> None:
        if (now := self._clock()) < self._shown + PAUSE_SECONDS:
            return
        self._shown, done = now, self._done.get_obj().value  # a worker may have died with the lock
        if not self._first_done:
            self._first_done, self._first_time = done, now
        parts = [f"{self._share:.0%} read" if self._share else "reading"]
        if self.found:
            parts.append(f"{done:,} of {self.found:,} requests done")
        if self._share and done > self._first_done:
            each = (now - self._first_time) / (done - self._first_done)
            parts.append(f"about {each * (self.found / self._share - done):,.0f} s left")
        self._write(", ".join(parts))

    def close(self) -> None:
        self._write("")

    def _write(self, line: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


def _size_of(file: str) -> int | None:
    """Nothing says how long a pipe is."""
    try:
        status = os.fstat(0) if file == "-" else Path(file).stat()
    except OSError:
        return 0
    return status.st_size if S_ISREG(status.st_mode) or S_ISDIR(status.st_mode) else None
