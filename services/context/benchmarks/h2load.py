"""Load from h2load, which is written in C and so leaves the server its cores.

It speaks HTTP/2 and not gRPC, so it sends one request over and over, and cannot tell a refusal from
a reply. Only a reply has a body, so replies are counted by the bytes received.
"""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import caller
from tests.support.servers import PATIENCE, SERVICE, Server

_CONNECTIONS = 4
_MOST_STREAMS = 1000  # on each connection, unless the server allows fewer


@dataclass
class Tally:
    calls: int
    replies: int
    late: int
    """Calls that got any answer after their deadline."""

    @property
    def in_time(self) -> int:
        """At least so many: every late answer is taken to be a reply."""
        return max(0, self.replies - self.late)


class Load:
    def __init__(self, server: Server, payload: bytes) -> None:
        self._url = f"http://{server.addr}/{SERVICE}/AssembleContext"
        self._message = b"\0" + len(payload).to_bytes(4) + payload
        self._reply_bytes = 5 + len(caller(server, "AssembleContext")(payload))

    def capacity(self) -> int:
        """The calls a second that eight concurrent callers with long deadlines get through."""
        return self._run(1, PATIENCE, f"-m{8 // _CONNECTIONS}").replies

    def offer(self, rate: float, seconds: float, deadline: float) -> Tally:
        return self._run(seconds, deadline, f"-m{_MOST_STREAMS}", f"--rps={rate / _CONNECTIONS}")

    def _run(self, seconds: float, deadline: float, *options: str) -> Tally:
        timeout = f"grpc-timeout: {round(1000 * deadline)}m"
        headers = ("content-type: application/grpc", "te: trailers", timeout)
        with TemporaryDirectory() as folder:
            message, log = Path(folder, "message"), Path(folder, "log")
            message.write_bytes(self._message)
            command = ["h2load", f"--log-file={log}", f"--data={message}", f"-c{_CONNECTIONS}"]
            command += [f"--duration={round(1000 * seconds)}ms", *options, self._url]
            command += [f"--header={header}" for header in headers]
            summary = subprocess.check_output(command, text=True, timeout=seconds + PATIENCE)
            calls = [line.split("\t") for line in log.read_text().splitlines()]
        received = int(re.search(r"\((\d+)\) data", summary)[1])
        late = sum(status == "200" and int(took) > 1e6 * deadline for _, status, took in calls)
        return Tally(len(calls), round(received / self._reply_bytes), late)
