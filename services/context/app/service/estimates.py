"""How long a piece of work will take, learnt from the latest like it."""

from collections import deque
from statistics import median_low

from .calls import Call

_FIRST_GUESS_SECONDS_PER_BYTE = 10e-9  # low, so that a new size is tried rather than refused
_SAMPLES = 9


class Estimates:
    """Work is alike if it has the same task, and its request's size the same power of two."""

    def __init__(self) -> None:
        self._samples: dict[tuple[str, int], deque[float]] = {}

    def seconds(self, call: Call, task: str) -> float:
        # A median, so that one cold or stalled call doesn't get the next ones refused.
        return median_low(self._samples_of(call, task))

    def learn(self, call: Call, task: str, seconds: float) -> None:
        self._samples_of(call, task).append(seconds)

    def _samples_of(self, call: Call, task: str) -> deque[float]:
        kind = task, call.size.bit_length()
        if kind not in self._samples:
            self._samples[kind] = deque([call.size * _FIRST_GUESS_SECONDS_PER_BYTE], _SAMPLES)
        return self._samples[kind]
