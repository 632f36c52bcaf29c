"""Timing, memory readings and tables."""

import random
import re
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tests.support.servers import SERVICE, Server

OURS = "ibex-context"
_TURN = 10  # calls in a row for one contestant


def interleave(
    contestants: dict[str, Callable[[object], object]], inputs: Sequence[object]
) -> dict[str, list[float]]:
    """Seconds for each input, for each contestant. They take short turns, in a shuffled order."""
    rng = random.Random(0)
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for start in range(0, len(inputs), _TURN):
        for name in rng.sample(list(contestants), len(contestants)):
            for item in inputs[start : start + _TURN]:
                began = time.perf_counter()
                contestants[name](item)
                times[name].append(time.perf_counter() - began)
    warm_up = len(inputs) // 10
    return {name: seconds[warm_up:] for name, seconds in times.items()}


def caller(server: Server, method: str) -> Callable[[bytes], bytes]:
    """Sends and receives encoded bytes, so that the client adds as little as it can."""
    call = server.channel.unary_unary(f"/{SERVICE}/{method}")
    return lambda payload: call(payload, timeout=30)


def percentile(values: Sequence[float], percent: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * percent / 100))]


def megabytes(server: Server, kind: str = "VmHWM", *, with_workers: bool = True) -> float:
    """Of all its processes: the sum of their peaks, or with `VmRSS` the present sum. Linux only."""
    pids = [server.process.pid, *server.workers() * with_workers]
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(int(re.search(rf"{kind}:\s*(\d+) kB", text)[1]) for text in statuses) * 1024 / 1e6


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
