import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from ibex.context.v1 import context_pb2 as pb
from ibex_context.base.limits import NO_LIMITS
from ibex_context.rpc.mapping import AssembleCodec
from ibex_context.service.calls import Call
from ibex_context.service.job_settings import JobSettings
from ibex_context.service.operations import Operations
from ibex_context.service.service import Service
from ibex_context.settings import Settings
from ibex_context.sources.lookups import Lookup
from ibex_context.telemetry.record import CallRecord
from tests.support.stores import AGENT, ORG


class Surroundings:
    """Stands for admission and the stores: it runs jobs at once, and notes the time for lookups."""

    def __init__(self, expected_work):
        self.expected_seconds = lambda _: expected_work
        self.admitted, self.sources = nullcontext, {"hot_memories": False}
        self.journal = SimpleNamespace(is_on=False)

    async def run(self, _, job):
        return Operations(JobSettings.of(Settings())).run(job)

    async def look_up(self, keys, seconds, lookups):
        self.for_lookups = seconds
        lookups.extend(Lookup(source, "ok", 0) for source in keys.sources)


def time_for_lookups(expected_work):
    around = Surroundings(expected_work)

    async def receive():
        return pb.AssembleContextRequest(org_id=ORG, agent_id=AGENT).SerializeToString()

    call = Call(CallRecord("m"))
    asyncio.run(Service(around, around, NO_LIMITS).answer(call, AssembleCodec, receive))
    return around.for_lookups


@pytest.mark.parametrize("work", [0, 1, 100, 400])
def test_lookups_leave_time_for_the_work_and_waste_little(monkeypatch, work):
    monkeypatch.setattr(Call, "time_left", lambda _: 1000)
    spare = 1000 - time_for_lookups(work) - work
    for_the_reply = 150
    assert for_the_reply <= spare <= for_the_reply + work


def test_lookups_get_some_time_however_slow_recent_work_was(monkeypatch):
    monkeypatch.setattr(Call, "time_left", lambda _: 1000)
    assert 100 < time_for_lookups(5000) < 500
