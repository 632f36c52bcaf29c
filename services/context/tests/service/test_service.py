import asyncio

import pytest

from ibex.context.v1 import context_pb2 as pb
from ibex_context.rpc.mapping import AssembleCodec
from ibex_context.service.calls import Call
from ibex_context.service.service import Service
from ibex_context.settings import Settings
from ibex_context.sources.stores import Stores
from ibex_context.telemetry.record import CallRecord
from tests.support.stores import AGENT, ORG


class RecordingStores(Stores):
    def __init__(self):
        super().__init__({"hot_memories": None}, limit=60)

    async def look_up(self, keys, seconds, lookups):
        self.seconds = seconds


@pytest.mark.parametrize(
    ("expected_work", "for_lookups"),
    [(0, 1000 - 0.008), (100, 1000 - 150 - 0.008), (900, 250)],
    ids=["all but the way back", "less the work that follows", "never under a quarter"],
)
def test_lookups_get_what_the_deadline_can_spare(monkeypatch, expected_work, for_lookups):
    monkeypatch.setattr(Call, "time_left", lambda _: 1000)
    stores, settings = RecordingStores(), Settings()
    service = Service(settings, stores)
    service.admission.expected_seconds = lambda *_: expected_work
    payload = pb.AssembleContextRequest(org_id=ORG, agent_id=AGENT).SerializeToString()
    asyncio.run(service.assemble(AssembleCodec(payload, settings), Call(CallRecord("m"))))
    assert stores.seconds == pytest.approx(for_lookups)
