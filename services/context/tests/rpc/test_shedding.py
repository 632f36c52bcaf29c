"""What gRPC does with calls that the event loop is too busy to take."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from ibex.context.v1 import context_pb2 as pb
from ibex.context.v1.context_pb2_grpc import ContextAssemblyServiceStub
from ibex_context.client import Client, ServiceError
from tests.support.servers import PATIENCE, Server, wait_for

pytestmark = pytest.mark.slow

# A call with a `gate` header stops the event loop until that file exists.
GATED_LOOP = """
import pathlib, time
from ibex_context.rpc import intake

def read_metadata(context, record, original=intake._read_metadata):
    if gate := dict(context.invocation_metadata()).get("gate"):
        pathlib.Path(gate).with_suffix(".reached").touch()
        while not pathlib.Path(gate).exists():
            time.sleep(0.01)
    return original(context, record)

intake._read_metadata = read_metadata
"""


def start(channel, **options):
    call = ContextAssemblyServiceStub(channel).InjectDirective
    return call.future(pb.InjectDirectiveRequest(directive="d"), timeout=PATIENCE, **options)


@contextmanager
def busy(gate, connections, **settings):
    """Gives a server whose event loop is stopped until `gate` exists, and channels to it."""
    with Server(prelude=GATED_LOOP, **settings) as server, ExitStack() as stack:
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        channels = [
            stack.enter_context(grpc.insecure_channel(server.addr, own_connection))
            for _ in range(connections)
        ]
        for channel in channels:
            start(channel).result()
        blocker = start(server.channel, metadata=[("gate", str(gate))])
        wait_for(gate.with_suffix(".reached").exists)
        yield server, channels
        assert blocker.result().applied


def test_calls_past_the_limit_are_shed_but_health_checks_are_not(tmp_path):
    with busy(tmp_path / "go", connections=4, max_pending_calls=8) as (server, channels):
        calls = [start(channel) for channel in channels[1:] for _ in range(8)]
        wait_for(lambda: sum(call.done() for call in calls) >= 14)
        check = HealthStub(channels[0]).Check.future(HealthCheckRequest(), timeout=PATIENCE)
        with Client(server.addr, timeout=PATIENCE) as client, pytest.raises(ServiceError) as shed:
            client.inject([], "d")
        (tmp_path / "go").touch()
        assert (shed.value.code.name, shed.value.reason) == ("CANCELLED", "OVERLOADED")
        assert check.result().status == 1
        codes = Counter(call.code().name for call in calls)
        assert codes.keys() == {"OK", "CANCELLED"}
        assert codes["OK"] >= 8


@pytest.mark.parametrize(
    ("connections", "each", "settings"),
    [(1, 300, {}), (4, 300, {"max_pending_calls": 0})],
    ids=["one connection", "shedding off"],
)
def test_a_patient_burst_is_served(tmp_path, connections, each, settings):
    with busy(tmp_path / "go", connections, **settings) as (_, channels):
        calls = [start(channel) for channel in channels for _ in range(each)]
        (tmp_path / "go").touch()
        assert "CANCELLED" not in {call.code().name for call in calls}
        assert sum(call.code().name == "OK" for call in calls) >= min(len(calls), 1000)


def test_a_call_on_a_client_that_is_closed_is_not_called_shed(tmp_path):
    with busy(tmp_path / "go", connections=0) as (server, _), ThreadPoolExecutor() as pool:
        client = Client(server.addr, timeout=PATIENCE)
        call = pool.submit(client.inject, [], "d")
        with pytest.raises(TimeoutError):
            call.result(0.5)
        client.close()
        (tmp_path / "go").touch()
        assert (call.exception().code.name, call.exception().reason) == ("CANCELLED", "")
