"""Clients that speak bare HTTP/2, so that they can stop partway through a request or a reply."""

import selectors
import socket
import struct
import time
from contextlib import ExitStack, contextmanager

from tests.support.servers import PATIENCE, SERVICE

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_FRAME_BYTES, _FIRST_WINDOW = 16_384, 65_535
_MAX_STREAMS, _WINDOW_SIZE = 3, 4
_HEADERS = {":method": "POST", ":scheme": "http", ":path": f"/{SERVICE}/AssembleContext"}
_HEADERS |= {":authority": "localhost", "content-type": "application/grpc", "te": "trailers"}


def frame(kind, flags=0, stream=0, payload=b""):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def _header_block(headers):
    return b"".join(
        bytes([0, len(name), *name.encode(), len(value), *value.encode()])
        for name, value in headers.items()
    )


class _Client:
    """Sends `data` as each of its requests, as fast as flow control allows, and reads no reply."""

    def __init__(self, peer, data, calls, *, ends, headers=_HEADERS):
        self.peer, self._data, self._ends, self._received = peer, memoryview(data), ends, b""
        self._unopened, self._next, self._most_open = calls, 1, 1
        self._headers = _header_block(headers)
        self.unsent, self.answered, self.ended = {}, set(), set()  # by stream
        self._first_window, self._windows = _FIRST_WINDOW, {0: _FIRST_WINDOW}
        peer.sendall(PREFACE + frame(SETTINGS))

    def advance(self):
        self._received += self.peer.recv(65_536)
        while len(data := self._received) >= 9 + (length := int.from_bytes(data[:3])):
            self._received = data[9 + length :]
            self._handle(data[3], data[4], int.from_bytes(data[5:9]), data[9 : 9 + length])
        while self._unopened and len(self.unsent) < self._most_open:
            self.peer.sendall(frame(HEADERS, 4, self._next, self._headers))
            self.unsent[self._next], self._windows[self._next] = len(self._data), self._first_window
            self._unopened, self._next = self._unopened - 1, self._next + 2
        for stream in self.unsent:
            self._send(stream)

    def _handle(self, kind, flags, stream, payload):
        if kind == WINDOW_UPDATE:
            self._windows[stream] += int.from_bytes(payload)
        elif kind == PING and not flags:
            self.peer.sendall(frame(PING, 1, 0, payload))
        elif kind == SETTINGS and not flags:
            self.peer.sendall(frame(SETTINGS, 1))
            settings = dict(struct.iter_unpack("!HI", payload))
            self._most_open = settings.get(_MAX_STREAMS, self._most_open + self._unopened)
            change = settings.get(_WINDOW_SIZE, self._first_window) - self._first_window
            self._first_window += change
            self._windows |= {stream: self._windows[stream] + change for stream in self.unsent}
        elif kind == RST_STREAM or (kind == HEADERS and flags & 1):
            self.ended.add(stream)
            self.unsent[stream] = 0
        elif kind == HEADERS:
            self.answered.add(stream)

    def _send(self, stream):
        windows = self._windows
        while (size := min(self.unsent[stream], _FRAME_BYTES, windows[0], windows[stream])) > 0:
            chunk = bytes(self._data[-self.unsent[stream] :][:size])
            self.unsent[stream] -= size
            self.peer.sendall(frame(DATA, self._ends and not self.unsent[stream], stream, chunk))
            windows[0] -= size
            windows[stream] -= size


@contextmanager
def _clients(addr, count, seconds, until=bool, **options):
    """Each has its own connection. They send until `seconds` are up and `until` is true of them."""
    host, port = addr.split(":")
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        peers = [
            stack.enter_context(socket.create_connection((host, int(port)))) for _ in range(count)
        ]
        clients = [_Client(peer, **options) for peer in peers]
        for client in clients:
            selector.register(client.peer, selectors.EVENT_READ, client)
        end = time.monotonic() + seconds
        while time.monotonic() < end or not until(clients):
            assert time.monotonic() < end + PATIENCE, "gave up waiting"
            for key, _ in selector.select(0.05):
                key.data.advance()
        yield clients


@contextmanager
def stalled_senders(addr, count, size, seconds):
    """Each would send all of a request but its last byte. Gives the bytes that each has unsent."""
    data = b"\0" + size.to_bytes(4) + bytes(size - 1)
    with _clients(addr, count, seconds, data=data, calls=1, ends=False) as clients:
        yield [client.unsent.get(1, size) for client in clients]


@contextmanager
def expired_senders(addr, count, milliseconds):
    """Each stalls and never cancels. Waits until the server has ended every one of their calls."""

    def all_ended(clients):
        return all(client.ended for client in clients)

    headers = _HEADERS | {"grpc-timeout": f"{milliseconds}m"}
    with _clients(addr, count, 0, all_ended, data=b"\0", calls=1, ends=False, headers=headers):
        yield


@contextmanager
def unread_replies(addr, payload, calls, seconds, connections=1):
    """Makes so many calls on each connection. Gives how many replies the server began to send."""

    def begun(clients):
        return sum(len(client.answered) for client in clients)

    data = b"\0" + len(payload).to_bytes(4) + payload
    with _clients(addr, connections, seconds, begun, data=data, calls=calls, ends=True) as clients:
        yield begun(clients)
