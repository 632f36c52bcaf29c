"""The server's journal, in its own memory or shared. No fault in either can fail a call."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from ..errors import ContextError, Reason
from ..journal.exchanges import Answer, Question, Update
from ..journal.in_memory import MemoryJournal
from .lookups import Lookup, Outcome

if TYPE_CHECKING:
    from ..journal.in_redis import RedisJournal

T = TypeVar("T")

_SWEEP_SECONDS = 60
_LONGEST_WAIT, _PROBE_SECONDS, _FORGET_SECONDS = 0.2, 0.25, 10


class OwnJournal:
    def __init__(self, hours: float) -> None:
        self.is_on, self.store = bool(hours), MemoryJournal(hours)
        self._sweeping = asyncio.create_task(self._sweep())

    async def forget(self, owners: Sequence[str]) -> None:
        self.store.forget(owners)

    async def close(self) -> None:
        self._sweeping.cancel()

    async def _sweep(self) -> None:
        """So that an idle server holds no memory for too long either."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self.store.expire()


class SharedJournal:
    """After a time-out no call waits for the store, until it has answered a ping in time.

    Meanwhile a standby in memory has the results of searches, so that a turn still makes only one.
    It is emptied when the store is back, since another replica's `Forget` would not reach it.
    """

    def __init__(self, store: "RedisJournal", *, is_on: bool) -> None:
        self.is_on, self._store, self._failed_at = is_on, store, 0.0
        self._standby: MemoryJournal | None = None
        self._probing: asyncio.Task[None] | None = None

    async def read(self, question: Question, seconds: float) -> tuple[Answer, Lookup]:
        answer, lookup = await self._attempt(lambda: self._store.read(question), seconds)
        if answer:
            self._standby = None
            return replace(answer, failed_at=self._failed_at), lookup
        self._standby = self._standby or MemoryJournal(hours=1)
        return replace(self._standby.read(question), is_standby=True), lookup

    async def write(self, update: Update, seconds: float) -> Lookup:
        return (await self._attempt(lambda: self._store.write(update), seconds))[1]

    def write_standby(self, update: Update) -> None:
        if self._standby:
            self._standby.write(update)

    async def forget(self, owners: Sequence[str]) -> None:
        if self._standby:
            self._standby.forget(owners)
        try:
            await asyncio.wait_for(self._store.forget(owners), _FORGET_SECONDS)
        except Exception as error:
            message = f"the journal did not confirm it ({type(error).__name__}); try again"
            raise ContextError(Reason.JOURNAL_UNAVAILABLE, message) from None

    async def close(self) -> None:
        if self._probing:
            self._probing.cancel()
        await self._store.close()

    async def _attempt(
        self, ask: Callable[[], Awaitable[T]], seconds: float
    ) -> tuple[T | None, Lookup]:
        started, result, detail = time.monotonic(), None, ""
        outcome: Outcome = "timeout"
        try:
            if not self._probing:
                result, outcome = await asyncio.wait_for(ask(), min(seconds, _LONGEST_WAIT)), "ok"
        except TimeoutError:
            self._probing = self._probing or asyncio.create_task(self._probe())
        except Exception as error:
            outcome, detail = "error", type(error).__name__
        if outcome != "ok":
            self._failed_at = time.time()
        return result, Lookup("journal", outcome, time.monotonic() - started, detail)

    async def _probe(self) -> None:
        while self._probing:
            with suppress(Exception):
                await asyncio.wait_for(self._store.ping(), _LONGEST_WAIT)
                self._probing = None
                return
            await asyncio.sleep(_PROBE_SECONDS)


Journal = OwnJournal | SharedJournal
