"""Runs CPU work one call at a time, and takes only what it can finish in time.

Most work runs on the event loop itself. A thread would add no throughput under the GIL, and under
load the two would spend their time handing it back and forth. Only long work gets a thread.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from ..errors import ContextError, Reason
from .arrivals import Arrivals
from .calls import Call
from .estimates import Estimates

T = TypeVar("T")

# A request of this size holds up the loop, and so health checks and lookups, for about 5 ms.
_SHORT_BYTES = 128 * 1024
# Of the time that a call arrives with, how much it may be expected to spend queued. The rest is for
# its own work, the way back, and the error in the estimate.
_WAIT_SHARE = 0.4
# Bounds on each queue's memory, for callers with distant deadlines or none.
_MAX_CALLS = 1024
_MAX_BYTES = 128 * 1024 * 1024
# Work that never runs can't correct an estimate that is too high, so refusing it lowers that.
_ESTIMATE_DECAY = 0.75


class Admission:
    """Three queues, so that neither a huge request nor a slow store delays an ordinary call."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        """`clock` times the work, for the estimates."""
        self._short, self._long, self._at_stores = _Queue(), _Queue(), _Queue()
        self._thread = ThreadPoolExecutor(1, "long-work")
        self._clock = clock
        self.arrivals = Arrivals()
        self._estimates = Estimates()

    @property
    def queued_calls(self) -> int:
        return self._short.calls + self._long.calls + self._at_stores.calls

    def check_room(self, call: Call) -> None:
        """Refuse a call that would queue too long. Its size need not be known yet."""
        self._queue_of(call).check_room(call)

    def expected_seconds(self, call: Call, task: str) -> float:
        """From now until this work would be done."""
        return self._queue_of(call).wait + self._estimates.seconds(call, task)

    def waiting_for_stores(self, call: Call) -> AbstractContextManager[None]:
        return self._at_stores.holding(call, seconds=0)

    async def run(self, work: Callable[[], T], call: Call, task: str) -> T:
        """`task` names the sort of work, whose cost is learnt apart from the others'."""
        queue, seconds = self._queue_of(call), self._estimates.seconds(call, task)
        if queue.wait + seconds > call.time_left():
            if not queue.calls:
                self._estimates.learn(call, task, seconds * _ESTIMATE_DECAY)
            raise _overloaded("the call would not finish in time")
        with queue.holding(call, seconds):
            async with queue.turn:
                started = self._clock()
                run = self._run_on_loop if queue is self._short else self._run_on_thread
                result = await run(work, call)
                self._estimates.learn(call, task, self._clock() - started)
                return result

    async def _run_on_loop(self, work: Callable[[], T], call: Call) -> T:
        await self.arrivals.let_in()
        check_not_expired(call)
        return work()

    async def _run_on_thread(self, work: Callable[[], T], call: Call) -> T:
        check_not_expired(call)
        running = asyncio.get_running_loop().run_in_executor(self._thread, work)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            # A thread can't be stopped, so the turn lasts until it is done.
            await asyncio.gather(running, return_exceptions=True)
            raise

    def _queue_of(self, call: Call) -> "_Queue":
        return self._short if call.size + call.fetched <= _SHORT_BYTES else self._long


class _Queue:
    def __init__(self) -> None:
        self.turn = asyncio.Lock()  # first come, first served
        self.calls = 0
        self.wait = 0.0
        self._bytes = 0

    def check_room(self, call: Call) -> None:
        if self.calls >= _MAX_CALLS or self._bytes >= _MAX_BYTES:
            raise _overloaded("the queue is full")
        if self.wait >= (call.deadline - call.started) * _WAIT_SHARE:
            raise _overloaded("the call would not start in time")

    @contextmanager
    def holding(self, call: Call, seconds: float) -> Iterator[None]:
        self.check_room(call)
        size = call.size + call.fetched
        self.calls += 1
        self._bytes += size
        self.wait += seconds
        try:
            yield
        finally:
            self.calls -= 1
            self._bytes -= size
            self.wait = self.wait - seconds if self.calls else 0.0


def check_not_expired(call: Call) -> None:
    if call.time_left() <= 0:
        raise _overloaded("the deadline has passed")


def _overloaded(why: str) -> ContextError:
    return ContextError(Reason.OVERLOADED, f"overloaded: {why}")
