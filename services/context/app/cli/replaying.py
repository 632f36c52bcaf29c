"""The `replay` command: reads the logs in turn, and compares their recordings on every core."""

import gc
import multiprocessing
import os
import signal
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import closing, contextmanager
from functools import partial

from ..errors import CommandError, ContextError
from ..replay.comparing import Replayer
from ..replay.figures import Comparison
from ..replay.formats import READABLE, LogReader, UnknownFormatError
from ..replay.recordings import Recording
from ..replay.trials import Trial
from .files import files_in, name_of, opened
from .progress import PAUSE_SECONDS, Progress

_FORK = multiprocessing.get_context("fork")  # so a worker has the tokenizer and the model table
_AHEAD = 4  # recordings that are read but not yet compared, for each core

Result = tuple[str, list[Comparison]]
"""A conversation's name, and a comparison for each trial."""
_Outcome = tuple[list[Comparison], list[str]]
_Work = Callable[[Recording], list[Comparison]]

_work: _Work


def replay_all(
    paths: Sequence[str], reader: LogReader, replayer: Replayer, trials: Sequence[Trial]
) -> tuple[list[Result], list[str]]:
    """Also returns warnings."""
    # Claude Code keeps a sub-agent's details in a `.meta.json`.
    files = [one for one in files_in(paths) if one[1] or not one[0].endswith(".meta.json")]
    results, by_name, warnings = list[Result](), dict[str, list[Comparison]](), list[str]()
    with closing(Progress([file for file, _ in files])) as progress, _naming_what_ran_out():
        recordings = _recordings(files, reader, progress, warnings)
        work = partial(replayer.compare, trials=trials, on_request=progress.count_request)
        for recording, future in _on_every_core(recordings, work):
            progress.show()
            while wait([future], PAUSE_SECONDS).not_done:
                progress.show()
            try:
                comparisons, doubts = future.result()
            except ContextError as error:
                warnings.append(f"left out {recording.name}: {error}")
                continue
            warnings += (f"{recording.name}: {doubt}" for doubt in doubts)
            if recording.opening and recording.name in by_name:
                for earlier, more in zip(by_name[recording.name], comparisons, strict=True):
                    earlier += more
            else:
                results.append((recording.name, comparisons))
                by_name[recording.name] = comparisons
    if not results:
        raise CommandError(f"found no request{''.join(f'; {w}' for w in warnings[:1])}. {READABLE}")
    return results, warnings


@contextmanager
def _naming_what_ran_out() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor:
        raise CommandError("a worker process was killed, perhaps for lack of memory") from None
    except sqlite3.Error as error:
        raise CommandError(
            f"cannot keep the bodies in a temporary file: {error}. Set TMPDIR"
        ) from None


def _on_every_core(
    recordings: Iterator[Recording], work: _Work
) -> Iterator[tuple[Recording, Future[_Outcome]]]:
    """In their order."""
    cores = os.cpu_count() or 1
    pool = ProcessPoolExecutor(cores, _FORK, _start_worker, (work,))
    waiting = deque[tuple[Recording, Future[_Outcome]]]()
    try:
        for recording in recordings:
            waiting.append((recording, pool.submit(_compare, recording)))
            if len(waiting) > _AHEAD * cores:
                yield waiting.popleft()
        yield from waiting
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(work: _Work) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that Ctrl-C ends it with no traceback
    threading.Thread(target=_end_with_the_command, daemon=True).start()
    gc.freeze()


def _end_with_the_command() -> None:
    if command := multiprocessing.parent_process():
        command.join()
        os._exit(1)


def _compare(recording: Recording) -> _Outcome:
    return _work(recording), recording.doubts


def _recordings(
    files: list[tuple[str, bool]],
    reader: LogReader,
    progress: Progress,
    warnings: list[str],
) -> Iterator[Recording]:
    """Adds to `warnings`. A file that was named must be readable; one in a folder need not be."""
    unknown = []
    for file, was_named in files:
        name, found_before, doubts = name_of(file), progress.found, list[str]()
        try:
            # A log that is being written may end in the middle of a character.
            with opened(file, errors="replace") as (lines, stored):
                counted = progress.through(file, lines, stored)
                for recording in reader.read(name, counted, doubts.append):
                    progress.found += len(recording.requests)
                    yield recording
        except (CommandError, ContextError) as error:
            fault = f"{name}: {error}" if isinstance(error, ContextError) else str(error)
            if was_named:
                raise CommandError(fault) from None
            if isinstance(error, UnknownFormatError):
                unknown.append(name)
            elif progress.found > found_before:
                doubts.append(f"left out the rest of {fault}")
            else:
                doubts = [f"left out {fault}"]
        warnings += doubts
    if unknown:
        more = f" and {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
        warnings.append(f"left out {unknown[0]}{more}: in no known format")
    progress.end_reading()
    yield from _joined(reader, progress, warnings)


def _joined(reader: LogReader, progress: Progress, warnings: list[str]) -> Iterator[Recording]:
    """The bodies that are left are expected to stand for as many requests each as those so far."""
    before, kept, requests, worked_out, lone = progress.found, reader.bodies_kept, 0, 0, 0
    progress.found += kept
    for recording in reader.finish():
        requests += len(recording.requests)
        worked_out += recording.worked_out
        lone += bool(recording.worked_out)
        progress.found = before + kept * requests // (requests - worked_out)
        yield recording
    if lone > 1:
        warnings.append(
            f"{lone:,} bodies stand alone, so each was taken as a conversation's last request. "
            f"That adds {worked_out:,} earlier requests"
        )
