"""One worker thread behind a queue that takes only what it can finish in time.

More threads would add no throughput under the GIL. The one keeps CPU work off the event loop, so
health checks, refusals and store lookups are answered however busy it is.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, TypeVar

from ..errors import ContextError, Reason
from .calls import Call

T = TypeVar("T")

# Of a call's remaining time, how much it may be expected to spend queued. The rest is for its own
# work, the way back, and the error in the estimate.
_WAIT_SHARE = 0.6
# Bounds on memory, for callers with distant deadlines or none.
_MAX_CALLS = 1024
_MAX_BYTES = 128 * 1024 * 1024
_FIRST_GUESS_SECONDS_PER_BYTE = 10e-9  # low, so that a new size is tried rather than refused
_SMOOTHING = 0.1


@dataclass(frozen=True, slots=True)
class _Job:
    work: Callable[[], object]
    call: Call
    expected: float
    outcome: asyncio.Future[Any]


class Worker:
    """Only the event loop's thread touches its state."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        # A moving average for each kind of work, at each power of two of the request's size.
        self._seconds: dict[tuple[str, int], float] = {}
        self._wait = 0.0
        self._bytes = 0
        self.calls = 0
        threading.Thread(target=self._work, name="worker", daemon=True).start()

    def check_room(self, call: Call) -> None:
        """Refuse a call that would queue for too long. It needs no more than the deadline."""
        if self.calls >= _MAX_CALLS or self._bytes >= _MAX_BYTES:
            raise overloaded("the queue is full")
        if self._wait >= call.time_left() * _WAIT_SHARE:
            raise overloaded("the call would not start in time")

    def expected_seconds(self, call: Call) -> float:
        """From now until this call's work would be done."""
        return self._wait + self._own_seconds(call)

    async def run(self, work: Callable[[], T], call: Call) -> T:
        self.check_room(call)
        expected = self._own_seconds(call)
        if self._wait + expected > call.time_left():
            if not self.calls:
                # Work that never runs can't correct an estimate that is too high.
                self._seconds[_kind(call)] = expected * (1 - _SMOOTHING)
            raise overloaded("the call would not finish in time")
        outcome: asyncio.Future[T] = self._loop.create_future()
        self.calls += 1
        self._bytes += call.size
        self._wait += expected
        self._jobs.put(_Job(work, call, expected, outcome))
        return await outcome

    def _own_seconds(self, call: Call) -> float:
        return self._seconds.get(_kind(call), call.size * _FIRST_GUESS_SECONDS_PER_BYTE)

    def _work(self) -> None:
        while True:
            self._do(self._jobs.get())  # in a call of its own, so that no request lingers here

    def _do(self, job: _Job) -> None:
        result = error = seconds = None
        try:
            if job.outcome.cancelled() or job.call.time_left() <= 0:
                raise overloaded("the deadline passed in the queue")
            started = time.monotonic()
            result = job.work()
            seconds = time.monotonic() - started
        except BaseException as raised:  # a panic in a Rust extension is no Exception
            error = raised
        with suppress(RuntimeError):  # the loop has closed: shutdown did not wait for this
            self._loop.call_soon_threadsafe(self._finish, job, result, error, seconds)

    def _finish(
        self, job: _Job, result: object, error: BaseException | None, seconds: float | None
    ) -> None:
        self.calls -= 1
        self._bytes -= job.call.size
        self._wait = self._wait - job.expected if self.calls else 0.0
        if seconds is not None:
            average = self._seconds.get(_kind(job.call), seconds)
            self._seconds[_kind(job.call)] = average + _SMOOTHING * (seconds - average)
        if job.outcome.cancelled():
            return
        if error:
            job.outcome.set_exception(error)
        else:
            job.outcome.set_result(result)


def overloaded(why: str) -> ContextError:
    return ContextError(Reason.OVERLOADED, f"overloaded: {why}")


def _kind(call: Call) -> tuple[str, int]:
    return call.method, call.size.bit_length()
