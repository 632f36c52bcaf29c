"""Decides which calls get a worker, and refuses the rest while that is still cheap.

There are two queues. Requests up to 64 KiB are ordinary, and any worker takes them. Larger ones may
be slow, so one worker is kept free of those. This also sends a long conversation to a worker that
has counted it before.

Under overload, most of the cost of a call would be in reading it. So when the ordinary queue is
already longer than a new call could wait, that call is refused unread. The length of the queue is
judged by the median of recent jobs, which a few slow ones don't move.
"""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median_low

from .calls import Call, Job, JobResult
from .waiting import HURRIED_SECONDS, WAIT_SHARE, overloaded, refusing_after
from .workers import Worker, Workers

_TOO_LATE_SECONDS = 0.002  # no reply could be back in less
_MOST_CALLS = 1024
_ORDINARY_BYTES = 64 * 1024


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
        queue.waiting[done] = job
        self._start_jobs()
        if done not in queue.waiting:
            return await done
        # Refusing a call after its lookups would waste them, so it may wait for longer.
        patience = left if job.lookups else left * WAIT_SHARE
        try:
            with refusing_after(patience, lambda: done not in queue.waiting, done):
                return await done
        finally:
            queue.waiting.pop(done, None)

    def _start_jobs(self) -> None:
        # While the first worker is out of service, the next one stands in for it.
        alive = [worker for worker in self._workers.all if worker.alive and not worker.silent]
        for worker in alive:
            takes_large = worker is not alive[0] or len(alive) == 1
            for queue in (self._large, self._ordinary) if takes_large else (self._ordinary,):
                if worker.idle:
                    queue.start_next(worker)

    def _queue_for(self, size: int) -> "_Queue":
        return self._ordinary if size <= _ORDINARY_BYTES else self._large


class _Queue:
    def __init__(self) -> None:
        self.waiting: dict[asyncio.Future[JobResult], Job] = {}  # first come, first served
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
