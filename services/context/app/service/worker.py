"""A worker process: it runs the jobs that arrive on a socket, until its server ends."""

import gc
import os
import pickle
import signal
import socket
import struct
import sys
import threading
from typing import Any

from ..errors import CommandError
from .operations import Operations

LENGTH = struct.Struct("!Q")


def main(descriptor: int) -> None:
    # A signal to every process of the service must not end the jobs that the server is draining.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    connection = socket.socket(fileno=descriptor)
    incoming = connection.makefile("rb")

    def receive() -> Any:
        [length] = LENGTH.unpack(incoming.read(LENGTH.size))
        return pickle.loads(incoming.read(length))

    def send(message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        connection.sendall(LENGTH.pack(len(data)) + data)

    settings, _codecs = receive()  # unpickling the codecs is what imports their modules
    try:
        operations = Operations(settings)
    except CommandError as error:
        send(str(error))
        return
    operations.models.load_tokenizers()
    gc.freeze()  # otherwise each full collection scans every import, for tens of milliseconds
    send("")  # no problem to report
    while True:
        send(operations.run(receive()))


def _end_with_the_server() -> None:
    """The server holds the other end of standard input, which closes however the server ends."""
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
