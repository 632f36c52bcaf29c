"""Admission and the memory bound, with workers that finish only when the test says so."""

import asyncio
import math
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from ibex_context import ContextError
from ibex_context.chat.values import Via
from ibex_context.service import buffers as module
from ibex_context.service.admission import Admission
from ibex_context.service.buffers import Buffers
from ibex_context.service.calls import Call, Job
from ibex_context.telemetry.record import CallRecord

SMALL, LARGE, LARGEST = 100, 200_000, 1_000_000  # bytes


class Worker:
    alive, silent, job = True, False, None

    @property
    def idle(self):
        return self.alive and not self.job

    def start(self, job, done, timed):
        self.job, self.done, self.timed = job, done, timed


class Rig:
    def __init__(self, workers):
        self.pool = SimpleNamespace(all=[Worker() for _ in range(workers)], add_spare=Mock())
        self.admission, self.buffers = Admission(self.pool), Buffers(LARGEST)
        self.tasks, self.reading = [], []

    async def submit(self, name, size=SMALL, seconds=math.inf, stalls=False, peer=None, unread=0):
        """Each call has its own connection, unless `peer` names one. `unread` is a reply's size."""
        call = Call(CallRecord("m"), time.monotonic() + seconds, peer or str(name))

        async def receive():
            self.reading.append(name)
            await asyncio.sleep(math.inf if stalls else 0)
            return bytes(size)

        async def answer():
            with self.admission.admitted(call):
                await self.buffers.read(call, receive)
                if not unread:
                    return await self.admission.run(
                        call, Job(name, b"", 0, via=Via(credential=peer or ""))
                    )
            self.buffers.hold_reply(call, unread)
            return await asyncio.sleep(math.inf)

        self.tasks.append(asyncio.create_task(answer()))
        self.tasks[-1].add_done_callback(lambda _: self.buffers.release(call))
        await self.settle()
        return self.tasks[-1]

    async def finish(self, index, seconds=0.001):
        worker = self.pool.all[index]
        job, worker.job = worker.job, None
        worker.timed(seconds)
        if not worker.done.done():
            worker.done.set_result(job.codec)
        self.pool.on_idle()
        await self.settle()

    async def settle(self):
        for _ in range(8):
            await asyncio.sleep(0)

    @property
    def running(self):
        return [worker.job and worker.job.codec for worker in self.pool.all]


@asynccontextmanager
async def rig(workers=2):
    made = Rig(workers)
    try:
        yield made
    finally:
        for task in made.tasks:
            task.cancel()
        await asyncio.gather(*made.tasks, return_exceptions=True)
    assert (made.admission.calls, made.buffers.total) == (0, 0)


def in_a_loop(test):
    return lambda: asyncio.run(test())


@in_a_loop
async def test_large_work_takes_the_last_worker_only_when_no_other_is_alive():
    async with rig() as r:
        for name in ("large 1", "large 2"):
            await r.submit(name, LARGE)
        assert (r.running, r.pool.add_spare.called) == ([None, "large 1"], True)
        await r.submit("small")
        assert r.running == ["small", "large 1"]
        r.pool.all[0].alive = False
        await r.finish(1)
        assert r.running[1] == "large 2"


@in_a_loop
async def test_a_long_conversation_keeps_its_worker_but_waits_for_no_idle_one():
    async with rig(workers=3) as r:
        places = {}
        for client in [*map(str, range(20))] * 2:
            await r.submit(client, LARGE, peer=client)
            at = r.running.index(client)
            assert places.setdefault(client, at) == at
            await r.finish(at)
        assert set(places.values()) == {1, 2}
        for _ in range(2):
            await r.submit("twice", LARGE, peer="0")
        assert r.running == [None, "twice", "twice"]


@in_a_loop
async def test_a_single_worker_takes_everything():
    async with rig(workers=1) as r:
        await r.submit("large", LARGE)
        assert r.running == ["large"]


@in_a_loop
async def test_the_queues_length_decides_who_is_refused_unread_and_an_idle_server_refuses_no_one():
    async with rig(workers=1) as r:
        for _ in range(9):
            await r.submit("slow")
            await r.finish(0, seconds=100)
        assert not (await r.submit("first", seconds=200)).done()
        assert not (await r.submit("second", seconds=900)).done()
        assert (await r.submit("hurried", seconds=200)).exception().reason == "OVERLOADED"
        assert not (await r.submit("patient", seconds=900)).done()
        assert r.reading[-3:] == ["first", "second", "patient"]


@in_a_loop
async def test_a_few_slow_jobs_do_not_move_the_estimate():
    async with rig(workers=1) as r:
        for seconds in [1] * 10 + [500] * 5:
            await r.submit("job")
            await r.finish(0, seconds)
        assert r.admission.expected_seconds(Call(CallRecord("m"))) == 1


@in_a_loop
async def test_expired_and_cancelled_work_is_never_started():
    async with rig(workers=1) as r:
        running = await r.submit("running")
        (await r.submit("cancelled")).cancel()
        with pytest.raises(ContextError, match="overloaded"):
            await (await r.submit("expires", seconds=0.02))
        await r.submit("next")
        running.cancel()
        await r.settle()
        assert r.running == ["running"]
        await r.finish(0)
        assert r.running == ["next"]


@in_a_loop
async def test_requests_are_not_read_until_there_is_memory_for_the_largest():
    async with rig() as r:
        for number in range(8):
            await r.submit(number, LARGEST)
        assert r.reading == [0, 1, 2, 3, 4]
        await r.finish(1)
        assert r.reading == [0, 1, 2, 3, 4, 5]


@in_a_loop
async def test_a_connection_that_reads_no_reply_waits_for_itself_and_holds_up_no_other():
    async with rig() as r:
        for number in range(8):
            await r.submit(number, LARGEST, seconds=2.4, peer="deaf", unread=LARGEST)
        await r.submit("other", LARGEST)
        assert r.reading == [0, 1, 2, 3, "other"]
        for task in (r.tasks[0], r.tasks[-1]):
            task.cancel()
        await r.settle()
        assert r.reading[-1] == 4


@pytest.mark.parametrize("size", [SMALL, LARGEST // 4])
@pytest.mark.parametrize("reply", [LARGEST // 4, LARGEST])
def test_two_connections_that_read_no_reply_leave_room_for_a_patient_call(size, reply):
    async def scenario():
        async with rig() as r:
            for number in range(60):
                await r.submit(number, size, peer=f"deaf {number // 30}", unread=reply)
            await r.submit("patient")
            return r.running

    assert asyncio.run(scenario()) == ["patient", None]


@in_a_loop
async def test_unread_replies_count_towards_the_bound_on_all_connections():
    async with rig() as r:
        for number in range(8):
            await r.submit(number, LARGEST, unread=LARGEST)
        assert (r.reading, r.buffers.total) == ([0, 1, 2, 3, 4], 5 * LARGEST)


def test_replies_that_outgrow_their_requests_are_refused_once_they_fill_the_memory():
    async def scenario():
        buffers, calls = Buffers(LARGEST), [Call(CallRecord("m"), peer="a") for _ in range(5)]
        for call in calls:
            await buffers.read(call, lambda: asyncio.sleep(0, b"small"))
        for call in calls[:2]:
            buffers.hold_reply(call, LARGEST)
        buffers.hold_reply(calls[3], LARGEST // 2)
        with pytest.raises(ContextError, match="no memory for the reply"):
            buffers.hold_reply(calls[4], LARGE)
        buffers.hold_reply(calls[4], 2 * SMALL)

    asyncio.run(scenario())


@in_a_loop
async def test_requests_that_are_still_being_read_take_no_room_from_a_reply():
    async with rig() as r:
        call = Call(CallRecord("m"), peer="busy")
        await r.buffers.read(call, lambda: asyncio.sleep(0, b"small"))
        for number in range(9):
            await r.submit(number, seconds=1, stalls=True, peer="busy" if number < 3 else None)
        r.buffers.hold_reply(call, LARGE)
        assert r.buffers.total == len(r.reading) * LARGEST + LARGE > 5 * LARGEST
        r.buffers.release(call)


def test_stalled_senders_keep_no_hurried_call_out(monkeypatch):
    monkeypatch.setattr(
        Call, "time_left", lambda call: 0.2 if call.deadline < math.inf else math.inf
    )

    async def scenario():
        async with rig() as r:
            for number in range(20):
                await r.submit(number, stalls=True)
            await r.submit("hurried", seconds=1)
            return r.running

    assert asyncio.run(scenario()) == ["hurried", None]


@pytest.mark.parametrize("seconds", [math.inf, 60])
@pytest.mark.parametrize(
    ("senders", "limit"), [(1, 0.02), (6, math.inf)], ids=["alone", "contested"]
)
def test_a_sender_that_stalls_is_refused(monkeypatch, senders, limit, seconds):
    monkeypatch.setattr(module, "_CONTESTED_SEND_SECONDS", 0.01)
    monkeypatch.setattr(module, "_SEND_SECONDS", limit)

    async def scenario():
        async with rig() as r:
            for number in range(senders):
                await r.submit(number, seconds=seconds, stalls=True)
            with pytest.raises(ContextError, match="sent too slowly"):
                await asyncio.wait_for(r.tasks[0], 10)

    asyncio.run(scenario())


@in_a_loop
async def test_the_number_of_calls_is_bounded():
    async with rig() as r:
        tasks = [await r.submit(number) for number in range(1030)]
        assert sum(task.done() for task in tasks) == 6
