"""Decides which calls get a worker, and refuses the rest while that is still cheap.

There are two queues. Requests up to 64 KiB are ordinary, and any worker takes them. Larger ones may
be slow, so one worker is kept free of those. The first time that a large request has to wait, a
spare worker is started to be that one, and from then on all of the others take any size.

Each long conversation prefers one worker, whose cache has its earlier messages. A worker takes
another's request only if none of its own is near the head of the queue.

Under overload, most of the cost of a call would be in reading it. So when the ordinary queue is
already longer than a new call could wait, that call is refused unread. The length of the queue is
judged by the median of recent jobs, which a few slow ones don't move.
"""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from statistics import median_low
from typing import NamedTuple

from .calls import Call, Job, JobResult, Parcel
from .waiting import HURRIED_SECONDS, WAIT_SHARE, overloaded, patience, unless_late
from .workers import Worker, Workers

_TOO_LATE_SECONDS = 0.002  # no reply could be back in less
_MOST_CALLS = 1024
_ORDINARY_BYTES, _LENGTH_BYTES = 64 * 1024, 64
_MOST_PASSED_OVER = 16


class Admission:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self.calls = 0
        self._hurried_unread: set[Call] = set()
        self._ordinary, self._large = _Queue(), _Queue()
        workers.on_idle = self._start_jobs

    def expected_seconds(self, call: Call) -> float:
        """Until this call's job would be done, if it were queued now."""
        queue = self._queue_for(call.size)
        return (len(queue.waiting) + 1) * queue.typical_seconds

    @contextmanager
    def admitted(self, call: Call) -> Iterator[None]:
        """Surrounds the reading of a request, and `run`."""
        if self.calls >= _MOST_CALLS:
            raise overloaded("too many calls are waiting")
        left = call.time_left()
        # Hurried calls that are still being read will soon be in the queue. Others may be stalled.
        ahead = len(self._ordinary.waiting) + len(self._hurried_unread)
        busy = ahead or not any(worker.idle for worker in self._workers.all)
        wait = (1 + ahead / len(self._workers.all)) * self._ordinary.typical_seconds
        if left <= _TOO_LATE_SECONDS or (busy and wait >= left * WAIT_SHARE):
            raise overloaded("the call would not start in time")
        if left <= HURRIED_SECONDS:
            self._hurried_unread.add(call)
        self.calls += 1
        try:
            yield
        finally:
            self._hurried_unread.discard(call)
            self.calls -= 1

    async def run(self, call: Call, job: Job) -> JobResult:
        """A job that has started runs to its end, and so still fills the worker's cache."""
        self._hurried_unread.discard(call)
        fetched = sum(lookup.result.characters for lookup in job.lookups)
        queue, left = self._queue_for(call.size + fetched), call.time_left()
        if left <= 0:
            raise overloaded("the deadline has passed")
        done: asyncio.Future[JobResult] = asyncio.get_running_loop().create_future()
        queue.waiting[done] = _Waiting(job, _conversation_of(job) if queue is self._large else 0)
        self._start_jobs()
        if done not in queue.waiting:
            return await done
        if queue is self._large:
            self._workers.add_spare()
        # Refusing a call's second job would waste its first, so it may wait for longer.
        seconds = left if call.record.work else patience(call)
        try:
            result: JobResult = await unless_late(done, seconds, lambda: done not in queue.waiting)
            return result
        finally:
            queue.waiting.pop(done, None)

    def _start_jobs(self) -> None:
        # While the first worker is out of service, the next one stands in for it.
        alive = [worker for worker in self._workers.all if worker.alive and not worker.silent]
        for_large = alive[1:] or alive
        for own_only in (True, False):
            for number, worker in enumerate(for_large):
                if worker.idle and self._large.waiting:
                    self._large.start_next(worker, (number, len(for_large)) if own_only else (0, 1))
        for worker in alive:
            if worker.idle:
                self._ordinary.start_next(worker)

    def _queue_for(self, size: int) -> "_Queue":
        return self._ordinary if size <= _ORDINARY_BYTES else self._large


class _Waiting(NamedTuple):
    job: Job
    conversation: int


class _Queue:
    def __init__(self) -> None:
        self.waiting: dict[asyncio.Future[JobResult], _Waiting] = {}  # oldest first
        self._recent: deque[float] = deque([0.0], maxlen=15)

    @property
    def typical_seconds(self) -> float:
        return median_low(self._recent)

    def start_next(self, worker: Worker, share: tuple[int, int] = (0, 1)) -> None:
        """`share` is the worker's number, and among how many the conversations are divided."""
        number, count = share
        live = (done for done in self.waiting if not done.done())
        for done in islice(live, _MOST_PASSED_OVER):
            if self.waiting[done].conversation % count == number:
                worker.start(self.waiting.pop(done).job, done, self._recent.append)
                return


def _conversation_of(job: Job) -> int:
    """A conversation grows at its end, so its requests start alike, after their lengths."""
    data = job.payload.body if isinstance(job.payload, Parcel) else job.payload
    return hash((job.via.credential, data[_LENGTH_BYTES:_ORDINARY_BYTES]))
