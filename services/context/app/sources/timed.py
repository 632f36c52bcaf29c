"""One kind of lookup, under a time limit."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from .outcomes import Answer, Lookup, Source, StoreError, Wanted

# Cancelling a lookup closes its connection. If all were cancelled on time, a store that takes
# longer to connect to than to query would never be reached, so a few may finish unobserved.
_MAX_STRAGGLERS = 16
_STRAGGLER_SECONDS = 1.0


class TimedSource:
    def __init__(
        self, source: Source, fetch: Callable[[Wanted], Awaitable[Answer]], limit: float
    ) -> None:
        """`limit` is this lookup's own setting, in seconds."""
        self._source, self._fetch, self._limit = source, fetch, limit
        self._stragglers: set[asyncio.Task[Lookup]] = set()

    async def look_up(self, wanted: Wanted, seconds: float) -> Lookup:
        """Never raises for a store's fault: the outcome says what happened."""
        started = time.monotonic()
        if seconds > 0:
            attempt = asyncio.create_task(self._attempt(wanted, started))
            try:
                await asyncio.wait([attempt], timeout=min(seconds, self._limit))
            finally:
                if not attempt.done():
                    self._abandon(attempt)
            if attempt.done():
                return attempt.result()
        return Lookup(self._source, "timeout", time.monotonic() - started)

    async def close(self) -> None:
        for straggler in self._stragglers:
            straggler.cancel()
        await asyncio.gather(*self._stragglers, return_exceptions=True)

    async def _attempt(self, wanted: Wanted, started: float) -> Lookup:
        try:
            answer = await self._fetch(wanted)
        except StoreError as error:
            return Lookup(self._source, error.outcome, time.monotonic() - started, error.detail)
        except Exception as error:
            return Lookup(self._source, "error", time.monotonic() - started, type(error).__name__)
        return Lookup(self._source, "ok", time.monotonic() - started, answer=answer)

    def _abandon(self, attempt: asyncio.Task[Lookup]) -> None:
        if len(self._stragglers) >= _MAX_STRAGGLERS:
            attempt.cancel()
            return
        self._stragglers.add(attempt)
        attempt.add_done_callback(self._stragglers.discard)
        asyncio.get_running_loop().call_later(_STRAGGLER_SECONDS, attempt.cancel)
