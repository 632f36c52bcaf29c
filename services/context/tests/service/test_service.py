import asyncio
from contextlib import nullcontext

import pytest

from ibex.context.v1 import context_pb2 as pb
from ibex_context.rpc.mapping import AssembleCodec
from ibex_context.service.calls import Call
from ibex_context.service.operations import Operations
from ibex_context.service.service import Service
from ibex_context.settings import Settings
from ibex_context.telemetry.record import CallRecord
from tests.support.stores import AGENT, ORG


class Surroundings:
    """Stands for admission and the stores: it runs jobs at once, and notes the time for lookups."""

    def __init__(self, expected_work):
        self.expected_seconds = lambda _: expected_work
        self.admitted, self.sources = nullcontext, {"hot_memories": False}

    async def run(self, _, job):
        return Operations(Settings(), ()).run(job)

    async def look_up(self, _keys, seconds, _lookups):
        self.for_lookups = seconds


@pytest.mark.parametrize(
    ("expected_work", "for_lookups"),
    [(0, 1000 - 0.008), (100, 1000 - 150 - 0.008), (900, 250)],
    ids=["all but the way back", "less the work that follows", "never under a quarter"],
)
def test_lookups_get_what_the_deadline_can_spare(monkeypatch, expected_work, for_lookups):
    monkeypatch.setattr(Call, "time_left", lambda _: 1000)
    around = Surroundings(expected_work)

    async def receive():
        return pb.AssembleContextRequest(org_id=ORG, agent_id=AGENT).SerializeToString()

    asyncio.run(
        Service(around, around, Settings()).answer(Call(CallRecord("m")), AssembleCodec, receive)
    )
    assert around.for_lookups == pytest.approx(for_lookups)
