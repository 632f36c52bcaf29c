"""Bounded load from one asyncio process."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice

import grpc

from tests.support.servers import SERVICE


@dataclass
class Outcomes:
    codes: Counter[str] = field(default_factory=Counter)
    seconds: list[float] = field(default_factory=list)  # of the calls that succeeded

    def within(self, deadline: float) -> int:
        return sum(seconds <= deadline for seconds in self.seconds)

    @property
    def failed(self) -> int:
        return self.codes.total() - self.codes["OK"]


Send = Callable[[bytes], Awaitable[None]]


def sender(
    channel: grpc.aio.Channel,
    outcomes: Outcomes,
    deadline: float,
    method: str = f"/{SERVICE}/AssembleContext",
    metadata: tuple[tuple[str, str], ...] = (),
) -> Send:
    call = channel.unary_unary(method)

    async def send(payload: bytes) -> None:
        began = time.perf_counter()
        code = await call(payload, timeout=deadline, metadata=metadata).code()
        outcomes.codes[code.name] += 1
        if code is grpc.StatusCode.OK:
            outcomes.seconds.append(time.perf_counter() - began)

    return send


async def closed_loop(send: Send, payloads: Sequence[bytes], calls: int, callers: int) -> float:
    """Each caller waits for its reply before it sends again. Returns the seconds taken."""
    queue = islice(cycle(payloads), calls)

    async def one_caller() -> None:
        for payload in queue:
            await send(payload)

    began = time.perf_counter()
    await asyncio.gather(*(one_caller() for _ in range(callers)))
    return time.perf_counter() - began


async def capacity(channel: grpc.aio.Channel, payloads: Sequence[bytes]) -> float:
    """The calls a second that eight concurrent callers with long deadlines get through."""
    send = sender(channel, Outcomes(), deadline=10)
    return 500 / await closed_loop(send, payloads, calls=500, callers=8)


async def open_loop(send: Send, payloads: Sequence[bytes], rate: float, seconds: float) -> float:
    """Sends at an even `rate` a second, whatever comes back. Returns the seconds taken to send."""
    began = time.perf_counter()
    async with asyncio.TaskGroup() as calls:
        for number, payload in enumerate(islice(cycle(payloads), round(rate * seconds))):
            if (early := began + number / rate - time.perf_counter()) > 0 or number % 4 == 0:
                await asyncio.sleep(max(early, 0))
            calls.create_task(send(payload))
        return time.perf_counter() - began
