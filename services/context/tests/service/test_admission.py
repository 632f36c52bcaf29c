import asyncio
import itertools
import math
import threading
import time
from contextlib import suppress
from functools import partial

import pytest

from ibex_context import ContextError
from ibex_context.service.admission import Admission
from ibex_context.service.calls import Call
from ibex_context.telemetry.record import CallRecord
from tests.support.servers import PATIENCE

SHORT, LONG = 100, 200_000  # bytes


def call(size=LONG, seconds=math.inf):
    return Call(CallRecord("m"), time.monotonic() + seconds, size=size)


class Busy:
    """Admission whose long queue is held up until the block ends."""

    async def __aenter__(self):
        self.admission, self.release, self.ran = Admission(), threading.Event(), []
        self.tasks, self.started = [], threading.Event()
        await self.submit(call(), lambda: (self.started.set(), self.release.wait(PATIENCE)))
        return self

    async def submit(self, call, work=None):
        work = work or (lambda: self.ran.append(call))
        self.tasks.append(asyncio.create_task(self.admission.run(work, call, "t")))
        await asyncio.sleep(0)
        return self.tasks[-1]

    async def __aexit__(self, *_):
        self.release.set()
        await asyncio.gather(*self.tasks, return_exceptions=True)
        assert self.admission.queued_calls == 0
        assert self.admission.expected_seconds(call(), "other") == pytest.approx(LONG * 10e-9)


def in_a_loop(test):
    return lambda: asyncio.run(test())


@in_a_loop
async def test_the_expected_wait_decides_who_is_refused_at_once():
    async with Busy() as busy:
        huge = [call(10**7) for _ in range(10)]  # guessed at a second in all
        for queued in huge:
            await busy.submit(queued)
        hurried = await busy.submit(call(seconds=2))
        assert hurried.exception().reason == "OVERLOADED"
        await busy.submit(patient := call(seconds=600))
    assert busy.ran == [*huge, patient]


@in_a_loop
async def test_expired_and_cancelled_work_is_never_started():
    async with Busy() as busy:
        expired = await busy.submit(expiring := call(seconds=600))
        (await busy.submit(call())).cancel()
        expiring.deadline = time.monotonic()
    assert busy.ran == []
    assert expired.exception().reason == "OVERLOADED"


@in_a_loop
async def test_cancelled_work_keeps_its_turn_until_its_thread_is_done():
    async with Busy() as busy:
        await asyncio.to_thread(busy.started.wait, PATIENCE)
        busy.tasks[0].cancel()
        for _ in range(10):  # more passes of the loop than a cancellation takes
            await asyncio.sleep(0)
        assert busy.admission.queued_calls == 1


@in_a_loop
async def test_short_work_does_not_wait_for_long_work():
    async with Busy() as busy:
        assert await busy.admission.run(lambda: "done", call(SHORT), "t") == "done"


@pytest.mark.parametrize(("size", "most"), [(128 * 1024 + 1, 1023), (16 * 2**20, 8)])
def test_the_queue_is_bounded_without_deadlines(size, most):
    async def flood():
        async with Busy() as busy:
            for _ in range(most + 5):
                await busy.submit(call(size))
        return len(busy.ran)

    assert asyncio.run(flood()) == most


@in_a_loop
async def test_an_estimate_that_is_too_high_does_not_refuse_for_ever():
    admission, ran = Admission(), []
    for number in range(100):  # guessed at 100 s, against 10
        with suppress(ContextError):
            await admission.run(partial(ran.append, number), call(10**10, seconds=10), "t")
    assert 0 < ran[0] < 50
    assert ran == list(range(ran[0], 100))


@in_a_loop
async def test_one_slow_call_does_not_move_the_estimate():
    admission = Admission(clock=itertools.count(step=5).__next__)  # all work takes 5 s
    before = admission.expected_seconds(call(), "t")
    await admission.run(lambda: None, call(), "t")
    assert admission.expected_seconds(call(), "t") == before
    await admission.run(lambda: None, call(), "t")
    assert admission.expected_seconds(call(), "t") == 5


@in_a_loop
async def test_a_call_that_never_sends_its_request_holds_nothing_up():
    admission = Admission()
    admission.arrivals.note()
    work = admission.run(lambda: "done", call(SHORT), "t")
    assert await asyncio.wait_for(work, PATIENCE) == "done"


@in_a_loop
async def test_calls_waiting_for_stores_are_bounded_apart_from_the_rest():
    admission = Admission()
    with admission.waiting_for_stores(call(128 * 2**20)):
        with pytest.raises(ContextError, match="full"), admission.waiting_for_stores(call()):
            pass
        assert await admission.run(lambda: "done", call(), "t") == "done"
