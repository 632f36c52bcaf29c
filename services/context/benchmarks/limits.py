"""Input just past each limit, and awkward text up to just under it."""

import time
from collections.abc import Callable
from statistics import median

import grpc

from benchmarks.measuring import caller, megabytes, table
from ibex.context.v1.context_pb2 import AssembleContextRequest as Request
from tests.support.servers import DEFAULTS, Server

_MIB = 2**20
_TEXT = 4 * _MIB - 100
_LINE = "Twenty-five characters.  " * 16


def _user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


_TOO_MUCH = {
    "16 MiB request": lambda: Request(directive="a" * 16 * _MIB),
    "4 MiB of text, in one field": lambda: Request(directive="a" * (4 * _MIB + 1)),
    "4 MiB of text, in 10,000 messages": lambda: Request(
        recent_messages=[_user("a" * 416)] * 10_000
    ),
    "10,000 messages": lambda: Request(recent_messages=[_user(_LINE)] * 10_001),
    "10,000 memories": lambda: Request(memories=[{"content": _LINE}] * 10_001),
    "1,000 tool schemas": lambda: Request(tool_schemas=[_LINE] * 1001),
    "50,000 parts": lambda: Request(recent_messages=[{"parts": [{"text": "a" * 9}] * 50_001}]),
}
_AWKWARD: dict[str, Callable[[int], Request]] = {
    "`&` in a memory": lambda n: Request(memories=[{"content": "&" * n}]),
    "newlines, then a label": lambda n: Request(recent_messages=[_user("\n" * n + "user:")]),
    "`<\\|`": lambda n: Request(recent_messages=[_user("<|" * (n // 2))]),
    "nested control tokens": lambda n: Request(
        recent_messages=[_user(("<|" * 14 + "a|>") * (n // 31))]
    ),
    "colons": lambda n: Request(recent_messages=[_user("\n:" * (n // 2))]),
    "spaces": lambda n: Request(recent_messages=[_user(" " * n)]),
    "`a`": lambda n: Request(recent_messages=[_user("a" * n)]),
    "`<\\|endoftext\\|>`": lambda n: Request(recent_messages=[_user("<|endoftext|>" * (n // 13))]),
}


def main() -> None:
    payloads = {name: build().SerializeToString() for name, build in _TOO_MUCH.items()}
    payloads["16 MiB of empty messages"] = b"\x42\x00" * (8 * _MIB)
    with Server(**DEFAULTS) as server:
        rows = [[name, *_timed(server, payload)] for name, payload in payloads.items()]
    table("Just past a limit", ["limit", "status", "ms"], rows)

    rows = [
        [name, *(_cost(build(_TEXT // part).SerializeToString()) for part in (4, 2, 1))]
        for name, build in _AWKWARD.items()
    ]
    table("Awkward text: ms, and MB added to the peak", ["all", "1 MiB", "2 MiB", "4 MiB"], rows)


def _cost(payload: bytes) -> str:
    # The limit on replies is raised so that all of the work is done and sent.
    with Server(**DEFAULTS, max_message_bytes=64 * _MIB) as server:
        before = megabytes(server)
        status, milliseconds = _timed(server, payload, repeats=3)
        if status != "OK":
            raise SystemExit(f"refused: {status}")
        return f"{milliseconds} ms, {megabytes(server) - before:.0f} MB"


def _timed(server: Server, payload: bytes, repeats: int = 5) -> tuple[str, int]:
    call, status, seconds = caller(server, "AssembleContext"), "OK", []
    for _ in range(repeats):
        began = time.perf_counter()
        try:
            call(payload)
        except grpc.RpcError as error:
            status = error.code().name
        seconds.append(time.perf_counter() - began)
    return status, round(median(seconds) * 1000)
