"""Runs CPU work one call at a time, and takes only what it can finish in time.

Most work runs on the event loop itself. A thread would add no throughput under the GIL, and under
load the two would spend their time handing it back and forth. Only long work gets a thread.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from statistics import median_low
from typing import TypeVar

from ..errors import ContextError, Reason
from .arrivals import Arrivals
from .calls import Call

T = TypeVar("T")

# A request of this size holds up the loop, and so health checks and lookups, for about 5 ms.
_SHORT_BYTES = 128 * 1024
# Of the time that a call arrives with, how much it may be expected to spend queued. The rest is for
# its own work, the way back, and the error in the estimate.
_WAIT_SHARE = 0.4
# Bounds on each queue's memory, for callers with distant deadlines or none.
_MAX_CALLS = 1024
_MAX_BYTES = 128 * 1024 * 1024
_FIRST_GUESS_SECONDS_PER_BYTE = 10e-9  # low, so that a new size is tried rather than refused
_SAMPLES = 9


class Admission:
    """Two queues, so that a huge request does not make every ordinary one miss its deadline."""

    def __init__(self, arrivals: Arrivals) -> None:
        self._short, self._long = _Queue(), _Queue()
        self._thread = ThreadPoolExecutor(1, "long-work")
        self._arrivals = arrivals

    @property
    def queued_calls(self) -> int:
        return self._short.calls + self._long.calls

    def check_room(self, call: Call) -> None:
        """Refuse a call that would queue too long. Its size need not be known yet."""
        self._queue_of(call).check_room(call)

    def expected_seconds(self, call: Call, task: str) -> float:
        """From now until this work would be done."""
        queue = self._queue_of(call)
        return queue.wait + queue.own_seconds(call, task)

    async def run(self, work: Callable[[], T], call: Call, task: str) -> T:
        """`task` names the sort of work, whose cost is learnt apart from the others'."""
        queue = self._queue_of(call)
        async with queue.turn(call, task):
            if queue is self._short:
                await self._arrivals.let_in()
                check_not_expired(call)
                return work()
            check_not_expired(call)
            running = asyncio.get_running_loop().run_in_executor(self._thread, work)
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                # A thread can't be stopped, so the turn lasts until it is done.
                await asyncio.gather(running, return_exceptions=True)
                raise

    def _queue_of(self, call: Call) -> "_Queue":
        return self._short if call.size <= _SHORT_BYTES else self._long


class _Queue:
    def __init__(self) -> None:
        self._running = asyncio.Lock()  # first come, first served
        # The latest times of each task, at each power of two of the request's size.
        self._samples: dict[tuple[str, int], deque[float]] = {}
        self._bytes = 0
        self.calls = 0
        self.wait = 0.0

    def own_seconds(self, call: Call, task: str) -> float:
        # A median, so that one cold or stalled call doesn't get the next ones refused.
        return median_low(self._samples_of(call, task))

    def check_room(self, call: Call) -> None:
        if self.calls >= _MAX_CALLS or self._bytes >= _MAX_BYTES:
            raise _overloaded("the queue is full")
        if self.wait >= (call.deadline - call.started) * _WAIT_SHARE:
            raise _overloaded("the call would not start in time")

    @asynccontextmanager
    async def turn(self, call: Call, task: str) -> AsyncIterator[None]:
        self.check_room(call)
        samples, expected = self._samples_of(call, task), self.own_seconds(call, task)
        if self.wait + expected > call.time_left():
            if not self.calls:  # work that never runs can't correct an estimate that is too high
                samples.append(expected * 0.75)
            raise _overloaded("the call would not finish in time")
        self.calls += 1
        self._bytes += call.size
        self.wait += expected
        try:
            async with self._running:
                started = time.monotonic()
                yield
                samples.append(time.monotonic() - started)
        finally:
            self.calls -= 1
            self._bytes -= call.size
            self.wait = self.wait - expected if self.calls else 0.0

    def _samples_of(self, call: Call, task: str) -> deque[float]:
        kind = task, call.size.bit_length()
        if kind not in self._samples:
            self._samples[kind] = deque([call.size * _FIRST_GUESS_SECONDS_PER_BYTE], _SAMPLES)
        return self._samples[kind]


def check_not_expired(call: Call) -> None:
    if call.time_left() <= 0:
        raise _overloaded("the deadline has passed")


def _overloaded(why: str) -> ContextError:
    return ContextError(Reason.OVERLOADED, f"overloaded: {why}")
