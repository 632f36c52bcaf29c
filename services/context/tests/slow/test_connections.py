"""gRPC's own timers, which only real time can show."""

import socket
import time

import pytest

from tests.support.servers import PATIENCE, Server
from tests.support.wire import GOAWAY, PING, PREFACE, SETTINGS, frame

pytestmark = pytest.mark.slow


def frames(server, pings):
    """Speak bare HTTP/2, idle but for pings a little over a second apart. Yields frame types."""
    host, port = server.addr.split(":")
    with socket.create_connection((host, int(port)), PATIENCE) as peer, peer.makefile("rb") as read:
        peer.sendall(PREFACE + frame(SETTINGS))
        for _ in range(pings):
            peer.sendall(frame(PING, payload=bytes(8)))
            while header := read.read(9):
                read.read(int.from_bytes(header[:3]))
                yield header[3]
                if (header[3], header[4]) == (PING, 1):
                    break
            time.sleep(1.2)


def test_an_idle_client_may_ping(server):
    seen = list(frames(server, pings=5))  # gRPC's default sends it away at the fourth
    assert GOAWAY not in seen
    assert seen.count(PING) >= 5


def test_an_old_connection_is_asked_to_move_on():
    with Server(max_connection_age_seconds=1) as server:
        assert GOAWAY in frames(server, pings=10)
        assert server.inject(directive="d").applied
