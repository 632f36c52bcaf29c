"""Senders that speak bare HTTP/2, so that they can stop partway through a request."""

import selectors
import socket
import time
from contextlib import ExitStack, contextmanager

from tests.support.servers import SERVICE

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 4, 6, 7, 8
_FRAME_BYTES, _FIRST_WINDOW = 16_384, 65_535


def frame(kind, flags=0, stream=0, payload=b""):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


class _Sender:
    """Sends all of one request but its last byte, as fast as flow control allows."""

    def __init__(self, peer, size):
        self.peer, self.unsent, self._received = peer, size - 1, b""
        self._windows = [_FIRST_WINDOW - 5] * 2  # of the connection, and of the stream
        headers = {":method": "POST", ":scheme": "http", ":path": f"/{SERVICE}/AssembleContext"}
        headers |= {":authority": "localhost", "content-type": "application/grpc", "te": "trailers"}
        block = b"".join(
            bytes([0, len(name), *name.encode(), len(value), *value.encode()])
            for name, value in headers.items()
        )
        start = frame(HEADERS, 4, 1, block) + frame(DATA, 0, 1, b"\0" + size.to_bytes(4))
        peer.sendall(PREFACE + frame(SETTINGS) + start)

    def advance(self):
        self._received += self.peer.recv(65_536)
        while len(data := self._received) >= 9 + (length := int.from_bytes(data[:3])):
            kind, flags, stream, payload = data[3], data[4], data[8], data[9 : 9 + length]
            self._received = data[9 + length :]
            if kind == WINDOW_UPDATE:
                self._windows[stream] += int.from_bytes(payload)
            elif kind in (SETTINGS, PING) and not flags:
                self.peer.sendall(frame(kind, 1, 0, payload * (kind == PING)))
                settings = (payload[at : at + 6] for at in range(0, length * (kind == SETTINGS), 6))
                for setting in settings:
                    if setting[:2] == b"\0\4":
                        self._windows[1] += int.from_bytes(setting[2:]) - _FIRST_WINDOW
            elif kind == HEADERS and flags & 1:  # the server has ended the call
                self.unsent = 0
        while (size := min(self.unsent, _FRAME_BYTES, *self._windows)) > 0:
            self.peer.sendall(frame(DATA, 0, 1, bytes(size)))
            self.unsent -= size
            self._windows = [window - size for window in self._windows]


@contextmanager
def stalled_senders(addr, count, size, seconds):
    """Each has its own connection. After `seconds`, gives the bytes that each has left unsent."""
    host, port = addr.split(":")
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        peers = [
            stack.enter_context(socket.create_connection((host, int(port)))) for _ in range(count)
        ]
        senders = [_Sender(peer, size) for peer in peers]
        for sender in senders:
            selector.register(sender.peer, selectors.EVENT_READ, sender)
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for key, _ in selector.select(0.05):
                key.data.advance()
        yield [sender.unsent for sender in senders]
