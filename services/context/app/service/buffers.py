"""Bounds the bytes of the requests and replies that the server holds.

The unit is a place: room for the largest message allowed. A request's size is unknown until it has
been read, so a call first takes a whole place, and then gives back what it didn't need. gRPC holds
only 64 KiB of a request that we have not asked for. The reply then counts instead of the request,
until the client has read it.

Three rules keep one client from shutting out the rest:

- The longer a call's deadline, the fewer places it may fill, so hurried calls always find room.
- One connection may fill only three places. gRPC gives us no way to end a call whose reply is not
  being read, so the most we can do is to make such a client wait for itself.
- A sender gets ten seconds, or one if others are waiting for its place.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable

from .calls import Call
from .waiting import HURRIED_SECONDS, WAIT_SHARE, overloaded, refusing_after

_ALL_PLACES, _PLACES_OF_A_CONNECTION = 10, 3
_PLACES_BY_SECONDS_LEFT = ((HURRIED_SECONDS, _ALL_PLACES), (1.5, 8), (2.5, 7), (math.inf, 5))
_RESERVED_PLACES, _RESERVED_PLACES_IF_SMALL, _SMALL_BYTES = 5, 7, 1024 * 1024
_USUAL_GROWTH_BYTES = 64 * 1024  # a directive and some memories
_SEND_SECONDS, _CONTESTED_SEND_SECONDS = 10, 1


class Buffers:
    def __init__(self, largest_message: int) -> None:
        self._place = largest_message
        self.total = 0
        self._of_call: dict[Call, int] = {}
        self._of_connection: Counter[str] = Counter()
        self._reading: set[Call] = set()
        self._waiting: dict[int, dict[Call, asyncio.Future[None]]] = {
            places: {} for _, places in _PLACES_BY_SECONDS_LEFT
        }

    async def read(self, call: Call, receive: Callable[[], Awaitable[bytes]]) -> bytes:
        """Waits for a place, and then for the request."""
        waiting = self._waiting[_places_for(call)]
        turn = waiting[call] = asyncio.get_running_loop().create_future()
        self._start_readers()
        try:
            if not turn.done():
                with refusing_after(call.time_left() * WAIT_SHARE, turn.done, turn):
                    await turn
        finally:
            waiting.pop(call, None)
        payload = await self._receive_in_time(call, receive)
        call.size = len(payload)
        self._reading.remove(call)
        self._hold(call, call.size)
        self._start_readers()
        return payload

    def reserve(self, call: Call, size: int) -> None:
        """In place of `read`, where slow senders are ordinary, and must not hold whole places."""
        places = _RESERVED_PLACES if size > _SMALL_BYTES else _RESERVED_PLACES_IF_SMALL
        if self._is_full(size - self._of_call.get(call, 0), places):
            raise overloaded("there is no memory for the request")
        call.size = size
        self._hold(call, size)

    def hold_reply(self, call: Call, size: int) -> None:
        """Replies that are much larger than their requests may fill one more place."""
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

    def _start_readers(self) -> None:
        for places, waiting in self._waiting.items():
            for call in list(waiting):
                if self._is_full(self._place, places):
                    break
                if self._has_share(call) and not (turn := waiting.pop(call)).done():
                    self._reading.add(call)
                    self._hold(call, self._place)
                    turn.set_result(None)

    def _is_full(self, more: int, places: int) -> bool:
        return self.total + more > places * self._place

    def _has_share(self, call: Call) -> bool:
        return self._of_connection[call.peer] <= (_PLACES_OF_A_CONNECTION - 1) * self._place

    def _can_grow(self, call: Call, growth: int) -> bool:
        """Requests that are still being read are mostly small, so only the total counts them."""
        reading = [other.peer for other in self._reading]
        own_places = _PLACES_OF_A_CONNECTION + 1 + reading.count(call.peer)
        places = min(_places_for(call) + len(reading), _ALL_PLACES) + 1
        fits_own = self._of_connection[call.peer] + growth <= own_places * self._place
        return fits_own and not self._is_full(growth, places)

    def _hold(self, call: Call, size: int) -> None:
        change = size - self._of_call.get(call, 0)
        self._of_call[call] = size
        self.total += change
        self._of_connection[call.peer] += change
        if not self._of_connection[call.peer]:
            del self._of_connection[call.peer]

    def _is_wanted(self, place_of: Call) -> bool:
        return any(
            call.peer == place_of.peer or self._is_full(self._place, places)
            for places, waiting in self._waiting.items()
            for call in waiting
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
