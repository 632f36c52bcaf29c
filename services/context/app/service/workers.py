"""The worker processes, as the event loop sees them. `worker.py` is the other end.

Each is started fresh, since a fork of a process that runs gRPC is not safe. It does one job at a
time. Jobs and outcomes cross a socket pair as pickles, each outcome after its length. In the middle
of a job it may ask the journal a question, which saves reading the body twice.

Every message to a worker must be answered in time, or the worker is killed. An idle one is sent an
empty message now and then, so that one which is stuck is found before it is given a call, and so
that it frees what it no longer needs.
"""

import asyncio
import os
import pickle
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from ..errors import CommandError, ContextError, Reason
from ..journal.exchanges import Question
from ..settings import Settings
from ..telemetry.logs import log
from ..telemetry.record import Facts, Failure
from .allocator import return_free_memory
from .calls import AskJournal, Codec, Job, JobResult
from .job_settings import JobSettings
from .worker import LENGTH

_RETRY_SECONDS = 1
_START_SECONDS = 120
_PROBE_SECONDS = 1
_BUFFER_BYTES = 2 * 1024 * 1024  # so that most jobs cross in one write; the kernel may allow less
# The cache needs a random hash.
_ENVIRONMENT = {"PYTHONHASHSEED": "random", "OPENBLAS_NUM_THREADS": "1"}


class Worker(asyncio.Protocol):
    """A place for one process. If that dies or hangs, its job fails and another takes its place."""

    def __init__(self, pool: "Workers") -> None:
        self._pool = pool
        self._process: subprocess.Popen[bytes] | None = None
        self._received = bytearray()
        self._on_message: Callable[[object], None] | None = None
        self._job: Job | None = None
        self._timed_out = False
        self.alive = False
        self.silent = False
        """Whether it is late with a sign of life, so that calls should not wait for it."""

    @property
    def idle(self) -> bool:
        return self.alive and self._on_message is None

    def start(
        self, job: Job, done: "asyncio.Future[JobResult]", timed: Callable[[float], None]
    ) -> None:
        began = time.monotonic()

        def finish(outcome: object) -> None:
            timed(time.monotonic() - began)
            _resolve(done, outcome or _lost(timed_out=self._timed_out))

        self._job = job
        self._send(job, finish, self._pool.job_seconds)

    async def keep_running(self, first_start: "asyncio.Future[None]") -> None:
        """Until it is cancelled. `first_start` is settled by the pool's first process to answer."""
        try:
            while True:
                problem = await self._launch()
                if problem and not first_start.done():
                    first_start.set_exception(CommandError(problem))
                    return
                if problem:
                    status = await self._stop()
                    log.error("a worker could not be replaced", status=status, problem=problem)
                    await asyncio.sleep(_RETRY_SECONDS)
                    continue
                self.alive = True
                if first_start.done():
                    log.info("another worker is ready")
                _resolve(first_start, None)
                await self._pool.on_change()
                self._pool.on_idle()
                await self._probe_until_it_ends()
                log.error("a worker died, and is being replaced", status=await self._stop())
                self._pool.on_death()
                await self._pool.on_change()
        finally:
            await self._abandon()

    def data_received(self, data: bytes) -> None:
        self._received += data
        header, body = self._received[: LENGTH.size], len(self._received) - LENGTH.size
        if body >= 0 and LENGTH.unpack(header) == (body,):
            received, self._received = self._received, bytearray()
            message = pickle.loads(memoryview(received)[LENGTH.size :])
            if isinstance(message, Question) and self._job:
                # The job keeps the answer, so that a second run can't miss a `Forget` since.
                self._job.from_journal = answer = self._pool.ask_journal(message)
                pickle.dump(answer, self._transport, pickle.HIGHEST_PROTOCOL)
            else:
                self._deliver(message)

    def connection_lost(self, _: Exception | None) -> None:
        self.alive = False
        self._deliver(None)
        self._ended.set()

    async def _launch(self) -> str:
        """Returns what went wrong, if anything."""
        loop = asyncio.get_running_loop()
        self._received, self._ended = bytearray(), asyncio.Event()
        self._timed_out = False
        try:
            ours, theirs = socket.socketpair()
            for end in (ours, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            with theirs:
                # Its output is discarded, because a crash in a library may quote a request. -P
                # keeps the current directory off its path.
                self._process = subprocess.Popen(  # noqa: ASYNC220
                    [sys.executable, "-P", "-m", f"{__package__}.worker", str(theirs.fileno())],
                    pass_fds=[theirs.fileno()],
                    process_group=0,  # so that Ctrl-C reaches only the server
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | _ENVIRONMENT,
                )
        except OSError as error:
            return f"cannot start a worker: {error.strerror}"
        self._transport, _ = await loop.create_unix_connection(lambda: self, sock=ours)
        ready = loop.create_future()
        self._send(self._pool.greeting, partial(_resolve, ready), _START_SECONDS)
        problem: str | None = await ready
        return "a worker ended as it was starting" if problem is None else problem

    async def _probe_until_it_ends(self) -> None:
        while not self._ended.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), _PROBE_SECONDS)
            if self.idle:
                self._send(None, _ignore, self._pool.job_seconds)
                if self is self._pool.all[-1]:  # so the server, too, has little to do
                    return_free_memory()
            elif self._on_message is _ignore:
                self.silent = True
                self._pool.on_idle()

    def _send(self, message: object, on_message: Callable[[object], None], seconds: float) -> None:
        self._on_message = on_message
        self._timer = asyncio.get_running_loop().call_later(seconds, self._give_up, seconds)
        pickle.dump(message, self._transport, pickle.HIGHEST_PROTOCOL)  # with no copy of a payload

    def _deliver(self, message: object) -> None:
        on_message, self._on_message, self.silent, self._job = self._on_message, None, False, None
        if on_message:
            self._timer.cancel()
            on_message(message)
        self._pool.on_idle()

    def _give_up(self, seconds: float) -> None:
        log.error("a worker did not answer in time, and is being killed", seconds=seconds)
        self._pool.on_timeout()
        self.alive, self._timed_out = False, True
        self._transport.abort()

    async def _abandon(self) -> None:
        """At shutdown. Its call, if it has one, gets no answer, and so ends as UNAVAILABLE."""
        self._on_message = None
        await self._stop()

    async def _stop(self) -> int | None:
        self.alive = False
        process, self._process = self._process, None
        if not process:
            return None
        process.kill()
        await asyncio.to_thread(process.communicate)  # freeing its memory takes a while
        return process.returncode


class Workers:
    def __init__(
        self, settings: Settings, for_jobs: JobSettings, codecs: Sequence[type[Codec]]
    ) -> None:
        """`codecs` go to each worker as it starts, so that no request waits for their imports."""
        self.greeting = for_jobs, codecs
        self.job_seconds = settings.job_timeout_seconds
        self._wanted = settings.workers
        self.all = [Worker(self) for _ in range(settings.workers)]
        self.ask_journal: AskJournal = lambda _: None
        self.on_idle: Callable[[], None] = lambda: None
        self.on_death: Callable[[], None] = lambda: None
        self.on_timeout: Callable[[], None] = lambda: None
        self.on_change: Callable[[], Awaitable[None]] = partial(asyncio.sleep, 0)
        """After a worker has started or died."""

    @property
    def any_alive(self) -> bool:
        return any(worker.alive for worker in self.all)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Enters once one is ready. Raises `CommandError` if the first to answer cannot start."""
        self._started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._tasks = [asyncio.create_task(one.keep_running(self._started)) for one in self.all]
        try:
            await self._started
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def add_spare(self) -> None:
        """Once, ahead of the others. An operator who asks for a single worker gets no more."""
        if len(self.all) == self._wanted > 1:
            self.all.insert(0, spare := Worker(self))
            self._tasks.append(asyncio.create_task(spare.keep_running(self._started)))


def _ignore(_: object) -> None:
    pass


def _resolve(future: "asyncio.Future[Any]", result: object) -> None:
    if not future.done():  # its call may have been cancelled
        future.set_result(result)


def _lost(*, timed_out: bool) -> JobResult:
    name, what = ("WorkerTimedOut", "took too long") if timed_out else ("WorkerDied", "ended")
    error = ContextError(Reason.INTERNAL, f"internal error: the worker {what}")
    return JobResult(Facts(failure=Failure(name, [])), error)
