"""Each worst case through a real Envoy, at one size and at ten times that, with nothing cached."""

import json
import time
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.agents import gateway
from benchmarks.measuring import megabytes, table
from tests.support.http_server import post
from tests.support.servers import Server
from tests.support.worst_cases import WORST_CASES

_SMALL, _TRIES = 3000, 2
_PATHS = {
    "openai_chat": "/v1/chat/completions",
    "anthropic_messages": "/v1/messages",
    "gemini": "/v1beta/models/gemini-2.5-pro:generateContent",
}
_keys = count()


def main() -> None:
    rows = []
    for case in WORST_CASES:
        small, large = (_measure(*case(_SMALL * times)) for times in (1, 10))
        ratios = (f"{big / little:.1f}" for little, big in zip(small[1:], large[1:], strict=True))
        rows.append([case.__name__, *(f"{figure:.1f}" for figure in large), *ratios])
    header = ["case", "body, MB", "seconds", "added MB", "time / a tenth's", "memory / a tenth's"]
    table("Worst cases", header, rows)


def _measure(api: str, body: dict, options: dict) -> tuple[float, float, float]:
    """The body's megabytes, the least time, and what the first try adds to the peak memory."""
    data, seconds = json.dumps(body, ensure_ascii=False).encode(), []
    with TemporaryDirectory() as folder:
        lines = (f"{key} = {_as_toml(value)}" for key, value in options.items())
        (routes := Path(folder, "routes.toml")).write_text("\n".join(["[default]", *lines]))
        with gateway(routes, workers=1, encodings="qwen3.5") as (url, server):
            before = _reset_peak(server)
            for attempt in range(_TRIES):
                began = time.perf_counter()
                _, headers, _ = post(url, _PATHS[api], data, [("authorization", str(next(_keys)))])
                seconds.append(time.perf_counter() - began)
                assert "x-ibex-context-tokens-used" in headers
                if not attempt:
                    added = megabytes(server) - before
    return len(data) / 1e6, min(seconds), added


def _reset_peak(server: Server) -> float:
    time.sleep(1.2)  # until it has returned its free memory
    for pid in (server.process.pid, *server.workers()):
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    return megabytes(server)


def _as_toml(value: object) -> str:
    return json.dumps(value).replace('": ', '" = ')
