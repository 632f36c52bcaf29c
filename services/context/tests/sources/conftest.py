import pytest

from tests.support import stores
from tests.support.servers import Server

# Far beyond any scheduling delay: a test that wants a time-out gives its call a short deadline.
PATIENT = dict.fromkeys(
    ["timeout", "deadline_ms", "directive_timeout_ms", "hot_timeout_ms", "cold_timeout_ms"], "20s"
)


@pytest.fixture(scope="session")
def sidecar():
    with stores.Redis() as redis, stores.MemoryService() as memories:
        settings = stores.store_settings(redis, memories, log_level="debug", **PATIENT)
        with Server(**settings, metrics_addr="127.0.0.1:0") as server:
            yield server, redis, memories, settings
            assert "s3cr3t" not in server.output()
            assert server.lines(level="warning") == server.lines(level="error") == []


@pytest.fixture
def redis(sidecar):
    sidecar[1].client.flushall()
    sidecar[1].client.set(stores.KEY, stores.envelope())
    return sidecar[1]


@pytest.fixture
def memories(sidecar):
    yield sidecar[2]
    sidecar[2].reset()


@pytest.fixture
def settings(sidecar, redis, memories):
    return sidecar[3]


@pytest.fixture
def server(sidecar, redis, memories):
    return sidecar[0]


@pytest.fixture
def ask(server):
    """A call as the proxy makes it: ids and a query, but no directive and no memories."""
    ids = {"org_id": stores.ORG, "agent_id": stores.AGENT, "query": "s3cr3t question"}
    return lambda to=server, **fields: to.assemble(**ids | fields, metadata=stores.METADATA)
