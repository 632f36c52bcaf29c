"""Tells when gRPC has no more new calls to hand over.

It hands them to the event loop one at a time. A loop that did one job for each call it took would
never see a backlog: the calls would expire inside gRPC, unseen and unrefused.

gRPC reports events in order, and is asked for the next call before the last one's handler starts.
So once the latest call's first operation is reported, with no newer call ahead of it, none is
waiting.
"""

import asyncio
import time
from collections.abc import Callable

_PASSES_TO_ARRIVE = 6  # of the loop, from gRPC's event to the handler's first line, and two spare
# Neither a flood of calls nor one that is slow to send its request may stop all work.
_LONGEST_PAUSE_SECONDS = 0.01
_LONGEST_OPERATION_SECONDS = 0.002


class Arrivals:
    def __init__(self) -> None:
        self._latest = asyncio.Event()
        self._latest.set()

    def note(self) -> Callable[[], None]:
        """Note a new call. Call the result once its request is read, or its refusal sent."""
        self._latest.set()
        self._latest = asyncio.Event()
        return self._latest.set

    async def let_in(self) -> None:
        """Yield to the loop until every waiting call has been queued or refused."""
        give_up = time.monotonic() + _LONGEST_PAUSE_SECONDS
        while time.monotonic() < give_up:
            latest = self._latest
            if not latest.is_set():
                timer = asyncio.get_running_loop().call_later(
                    _LONGEST_OPERATION_SECONDS, latest.set
                )
                await latest.wait()
                timer.cancel()
            for _ in range(_PASSES_TO_ARRIVE):
                await asyncio.sleep(0)
            if latest is self._latest:
                return
