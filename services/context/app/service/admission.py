"""Decides which calls get memory and a worker, and refuses the rest while that is still cheap.

A call passes two gates. It may wait at each for 40% of the time that it has left, and is refused
as OVERLOADED after that. A gate with nobody waiting and room to spare refuses no one.

**Reading.** A request's size is unknown until it has been read, so a call first reserves the
largest size allowed, and then gives back what it didn't need. gRPC holds only 64 KiB of a request
that we have not asked for. Calls with long deadlines may not use all of the memory, so slow senders
cannot keep a hurried call out. A sender gets ten seconds, or one if others are waiting.

**Working.** There are two queues. Requests up to 64 KiB are ordinary, and any worker takes them.
Larger ones may be slow, so the first worker never takes those. This also sends a long conversation
to a worker that has counted it before.

Under overload, most of the cost of a call would be in reading it. So when the ordinary queue is
already longer than a new call could wait, that call is refused before either gate. The length of
the queue is judged by the median of recent jobs, which a few slow ones don't move.
"""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from statistics import median_low
from typing import Any

from ..errors import ContextError, Reason
from .calls import Call, Job, Outcome
from .workers import Worker, Workers

_WAIT_SHARE = 0.4
_LONGEST_WAIT = 3600  # seconds, for a call with no deadline
_TOO_LATE_SECONDS = 0.002  # no reply could be back in less
_MOST_CALLS = 1024
# How many requests of the largest size the memory may hold, by the time that a call has left.
_READS_BY_SECONDS_LEFT = ((0.25, 10), (1.5, 8), (2.5, 7), (math.inf, 5))
_SEND_SECONDS, _CONTESTED_SEND_SECONDS = 10, 1
_ORDINARY_BYTES = 64 * 1024


class Admission:
    def __init__(self, workers: Workers, max_request_bytes: int) -> None:
        self._workers, self._largest = workers, max_request_bytes
        self._bytes_of: dict[Call, int] = {}
        self._bytes = 0
        self._hurried_unread: set[Call] = set()
        self._readers: dict[int, dict[Call, asyncio.Future[None]]] = {
            reads: {} for _, reads in _READS_BY_SECONDS_LEFT
        }
        self._ordinary, self._large = _Queue(), _Queue()
        workers.on_idle = self._start_jobs

    @property
    def calls(self) -> int:
        return len(self._bytes_of)

    def expected_seconds(self, call: Call) -> float:
        """Until this call's job would be done, if it were queued now."""
        queue = self._queue_for(call.size)
        return (len(queue.waiting) + 1) * queue.typical_seconds

    @contextmanager
    def admitted(self, call: Call) -> Iterator[None]:
        """Surrounds `read` and `run`."""
        if self.calls >= _MOST_CALLS:
            raise _overloaded("too many calls are waiting")
        left = call.time_left()
        # Hurried calls that are still being read will soon be in the queue. Others may be stalled.
        ahead = len(self._ordinary.waiting) + len(self._hurried_unread)
        busy = ahead or not any(worker.idle for worker in self._workers.all)
        wait = (1 + ahead / len(self._workers.all)) * self._ordinary.typical_seconds
        if left <= _TOO_LATE_SECONDS or (busy and wait >= left * _WAIT_SHARE):
            raise _overloaded("the call would not start in time")
        if left <= _READS_BY_SECONDS_LEFT[0][0]:
            self._hurried_unread.add(call)
        self._bytes_of[call] = 0
        try:
            yield
        finally:
            self._hurried_unread.discard(call)
            self._bytes -= self._bytes_of.pop(call)
            self._start_readers()

    async def read(self, call: Call, receive: Callable[[], Awaitable[bytes]]) -> bytes:
        left = call.time_left()
        reads = next(reads for seconds, reads in _READS_BY_SECONDS_LEFT if left <= seconds)
        turn = self._readers[reads][call] = asyncio.get_running_loop().create_future()
        self._start_readers()
        try:
            if not turn.done():
                with _refusing_after(left * _WAIT_SHARE, turn.done, turn):
                    await turn
        finally:
            self._readers[reads].pop(call, None)
        payload = await self._receive_in_time(receive)
        call.size = len(payload)
        self._hurried_unread.discard(call)
        self._reserve(call, call.size)
        self._start_readers()
        return payload

    async def run(self, call: Call, job: Job) -> Outcome:
        """A job that has started runs to its end, and so still fills the worker's count cache."""
        fetched = sum(lookup.result.characters for lookup in job.lookups)
        queue, left = self._queue_for(call.size + fetched), call.time_left()
        if left <= 0:
            raise _overloaded("the deadline has passed")
        done: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        queue.waiting[done] = job
        self._start_jobs()
        if done not in queue.waiting:
            return await done
        # Refusing a call after its lookups would waste them, so it may wait for longer.
        patience = left if job.lookups else left * _WAIT_SHARE
        try:
            with _refusing_after(patience, lambda: done not in queue.waiting, done):
                return await done
        finally:
            queue.waiting.pop(done, None)

    def _start_readers(self) -> None:
        for reads, waiting in self._readers.items():
            while waiting and self._bytes <= (reads - 1) * self._largest:
                call = next(iter(waiting))
                if not (turn := waiting.pop(call)).done():
                    self._reserve(call, self._largest)
                    turn.set_result(None)

    def _reserve(self, call: Call, size: int) -> None:
        self._bytes += size - self._bytes_of[call]
        self._bytes_of[call] = size

    async def _receive_in_time(self, receive: Callable[[], Awaitable[bytes]]) -> bytes:
        loop = asyncio.get_running_loop()

        step = _CONTESTED_SEND_SECONDS
        timer: asyncio.TimerHandle

        def check(waited: float) -> None:
            nonlocal timer
            if waited >= _SEND_SECONDS or any(self._readers.values()):
                limit.reschedule(loop.time())
            else:
                timer = loop.call_later(step, check, waited + step)

        timer = loop.call_later(step, check, step)
        try:
            async with asyncio.timeout(None) as limit:
                return await receive()
        except TimeoutError:
            raise _overloaded("the request was sent too slowly") from None
        finally:
            timer.cancel()

    def _start_jobs(self) -> None:
        # While the first worker is being replaced, the next one stands in for it.
        alive = [worker for worker in self._workers.all if worker.alive]
        for worker in alive:
            takes_large = worker is not alive[0] or len(self._workers.all) == 1
            for queue in (self._large, self._ordinary) if takes_large else (self._ordinary,):
                if worker.idle:
                    queue.start_next(worker)

    def _queue_for(self, size: int) -> "_Queue":
        return self._ordinary if size <= _ORDINARY_BYTES else self._large


class _Queue:
    def __init__(self) -> None:
        self.waiting: dict[asyncio.Future[Outcome], Job] = {}  # first come, first served
        self._recent: deque[float] = deque([0.0], maxlen=15)

    @property
    def typical_seconds(self) -> float:
        return median_low(self._recent)

    def start_next(self, worker: Worker) -> None:
        while self.waiting:
            done = next(iter(self.waiting))
            job = self.waiting.pop(done)
            if not done.done():
                worker.start(job, done, self._recent.append)
                return


@contextmanager
def _refusing_after(
    seconds: float, has_started: Callable[[], bool], result: "asyncio.Future[Any]"
) -> Iterator[None]:
    def refuse() -> None:
        if not (has_started() or result.done()):
            result.set_exception(_overloaded("the call did not start in time"))

    timer = asyncio.get_running_loop().call_later(min(seconds, _LONGEST_WAIT), refuse)
    try:
        yield
    finally:
        timer.cancel()


def _overloaded(why: str) -> ContextError:
    return ContextError(Reason.OVERLOADED, f"overloaded: {why}")
