"""A worker process: it runs the jobs that arrive on a socket, until its server ends."""

import ctypes
import gc
import os
import pickle
import signal
import socket
import struct
import sys
import threading

from ..errors import CommandError
from ..journal.exchanges import Answer, Question
from .allocator import return_free_memory, unmap_large_blocks_when_freed
from .operations import Operations

LENGTH = struct.Struct("!Q")
_PR_SET_PDEATHSIG = 1


def main(descriptor: int) -> None:
    # A signal to every process of the service must not end the jobs that the server is draining.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    _end_with_the_server()
    unmap_large_blocks_when_freed()
    connection = socket.socket(fileno=descriptor)
    incoming = connection.makefile("rb")

    def send(message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        connection.sendall(LENGTH.pack(len(data)) + data)

    def ask_journal(question: Question) -> Answer | None:
        send(question)
        answer: Answer | None = pickle.load(incoming)
        return answer

    settings, _codecs = pickle.load(incoming)  # unpickling the codecs imports them
    try:
        operations = Operations(settings)
    except CommandError as error:
        send(str(error))
        return
    operations.models.load_tokenizers(settings.encodings)
    # A full collection would scan the whole cache, in the middle of a job. What outlives a job has
    # no cycles, so it is enough to collect each job's own objects once it is answered.
    gc.disable()
    send("")  # no problem to report
    while True:
        job = pickle.load(incoming)
        send(job and operations.run(job, ask_journal))  # None only asks for a sign of life
        if job is None:
            return_free_memory()
        del job
        operations.cache.expire()
        gc.collect(0)


def _end_with_the_server() -> None:
    """The server holds the other end of standard input, which closes however the server ends."""

    def watch() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":  # that thread can't run in a process that is stopped or stuck
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]))
