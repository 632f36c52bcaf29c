"""Bounds the bytes of the requests and replies that the server holds.

The unit is a place: room for the largest message allowed. A request's size is unknown until it has
been read, so a call first takes a whole place, and then gives back what it didn't need. gRPC holds
only 64 KiB of a request that we have not asked for. The reply then counts instead of the request,
until the client has read it.

Three rules keep one client from shutting out the rest:

- The longer a call's deadline, the fewer places it may fill, so hurried calls always find room.
- A connection may hold only as much as it leaves free. gRPC gives us no way to end a call whose
  reply is not being read, so the most we can do is to make such a client wait for itself.
- A sender gets ten seconds, or one if others are waiting for its place.

A gateway's end clients may be slow for good reasons, and it tells us a body's size. So such a call
waits for just that much room, and after a second it holds only what has arrived.
"""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from .calls import Call
from .waiting import HURRIED_SECONDS, overloaded, patience, unless_late

_ALL_PLACES = 10
_PLACES_BY_SECONDS_LEFT = ((HURRIED_SECONDS, _ALL_PLACES), (1.5, 8), (2.5, 7), (math.inf, 5))
_GATEWAY_PLACES, _GATEWAY_PLACES_IF_SMALL, _SMALL_BYTES = 5, 7, 1024 * 1024
_USUAL_GROWTH_BYTES = 64 * 1024  # a directive and some memories
_SEND_SECONDS, _CONTESTED_SEND_SECONDS = 10, 1
_HANDOVER_SECONDS = 0.2  # for a gateway to pass on a body that it already has


class _Waiter(NamedTuple):
    size: int
    turn: "asyncio.Future[bool]"


class Buffers:
    def __init__(self, largest_message: int) -> None:
        self._place = largest_message
        self.total = 0
        self._of_call: dict[Call, int] = {}
        self._of_connection: Counter[str] = Counter()
        self._reading: set[Call] = set()
        self._waiting: dict[int, dict[Call, _Waiter]] = {
            places: {} for _, places in _PLACES_BY_SECONDS_LEFT
        }

    async def read(self, call: Call, receive: Callable[[], Awaitable[bytes]]) -> bytes:
        """Waits for a place, and then for the request."""
        await self._wait_for(call, self._place, _places_for(call))
        self._reading.add(call)
        payload = await self._receive_in_time(call, receive)
        call.size = len(payload)
        self._hold_only_what_arrived(call)
        return payload

    @asynccontextmanager
    async def expecting(self, call: Call, size: int) -> AsyncIterator[None]:
        """In place of `read`, for a gateway. `size` is 0 if unknown. Call `note_arrived` in it."""
        size, loop = min(size or _SMALL_BYTES, self._place), asyncio.get_running_loop()
        due = loop.time() + _CONTESTED_SEND_SECONDS
        await self._wait_for(call, size, _gateway_places(size))
        due = max(due, loop.time() + _HANDOVER_SECONDS)
        timer = loop.call_at(due, self._hold_only_what_arrived, call)
        try:
            yield
        finally:
            timer.cancel()
            self._hold_only_what_arrived(call)

    def note_arrived(self, call: Call, size: int) -> None:
        """A slow sender has lost its room to others, and so may fill one more place."""
        if (more := size - self._of_call.get(call, 0)) > 0:
            if more > self._free(_gateway_places(size) + 1):
                raise overloaded("there is no memory for the request")
            self._hold(call, size)
        call.size = size

    def hold_reply(self, call: Call, size: int) -> None:
        growth = size - call.size
        if growth > _USUAL_GROWTH_BYTES and not self._can_grow(call, growth):
            raise overloaded("there is no memory for the reply")
        self._hold(call, size)

    def release(self, call: Call) -> None:
        if call in self._of_call:
            self._hold(call, 0)
            del self._of_call[call]
            self._reading.discard(call)
            self._start_readers()

    async def _wait_for(self, call: Call, size: int, places: int) -> None:
        waiting, turn = self._waiting[places], asyncio.get_running_loop().create_future()
        waiting[call] = _Waiter(size, turn)
        self._start_readers()
        try:
            if not turn.done():
                await unless_late(turn, patience(call), turn.done)
        finally:
            waiting.pop(call, None)

    def _start_readers(self) -> None:
        for places, waiting in self._waiting.items():
            for call, (size, turn) in list(waiting.items()):
                if size > (free := self._free(places)):
                    break
                if self._of_connection[call.peer] + size <= free and not turn.done():
                    del waiting[call]
                    self._hold(call, size)
                    turn.set_result(True)

    def _hold_only_what_arrived(self, call: Call) -> None:
        if call in self._of_call:
            self._reading.discard(call)
            self._hold(call, call.size)
            self._start_readers()

    def _free(self, places: int) -> int:
        return places * self._place - self.total

    def _can_grow(self, call: Call, growth: int) -> bool:
        """Requests that are still being read are mostly small, so only the total counts them."""
        reading = [other.peer for other in self._reading]
        held = self._of_connection[call.peer] - reading.count(call.peer) * self._place
        places = _places_for(call) + len(reading) if call.peer else _ALL_PLACES
        return held + growth <= self._free(min(places, _ALL_PLACES + 1))

    def _hold(self, call: Call, size: int) -> None:
        change = size - self._of_call.get(call, 0)
        self._of_call[call] = size
        self.total += change
        self._of_connection[call.peer] += change if call.peer else 0
        if not self._of_connection[call.peer]:
            del self._of_connection[call.peer]

    def _is_wanted(self, place_of: Call) -> bool:
        return any(
            call.peer == place_of.peer or waiter.size > self._free(places)
            for places, waiting in self._waiting.items()
            for call, waiter in waiting.items()
        )

    async def _receive_in_time(self, call: Call, receive: Callable[[], Awaitable[bytes]]) -> bytes:
        loop, step = asyncio.get_running_loop(), _CONTESTED_SEND_SECONDS
        if call.time_left() < step:  # its deadline comes before any limit of ours
            return await receive()
        timer: asyncio.TimerHandle

        def check(waited: float) -> None:
            nonlocal timer
            if waited >= _SEND_SECONDS or self._is_wanted(call):
                limit.reschedule(loop.time())
            else:
                timer = loop.call_later(step, check, waited + step)

        timer = loop.call_later(step, check, step)
        try:
            async with asyncio.timeout(None) as limit:
                return await receive()
        except TimeoutError:
            raise overloaded("the request was sent too slowly") from None
        finally:
            timer.cancel()


def _places_for(call: Call) -> int:
    left = call.time_left()
    return next(places for seconds, places in _PLACES_BY_SECONDS_LEFT if left <= seconds)


def _gateway_places(size: int) -> int:
    return _GATEWAY_PLACES if size > _SMALL_BYTES else _GATEWAY_PLACES_IF_SMALL
