import socket

import pytest


@pytest.fixture(autouse=True)
def only_loopback():
    """Agents and mem0 call home, so they run only where they can't."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("run these with `make test-agents`, which takes the network away")
