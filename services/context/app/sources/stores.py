"""Opens the configured stores, and runs their lookups side by side."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING

from ..base.limits import PREFIX
from ..errors import CommandError, ContextError, FinalError, Reason
from ..settings import Settings
from .journals import Journal, OwnJournal, SharedJournal
from .lookups import Lookup, LookupKeys, LookupResult, Source, StoreError

if TYPE_CHECKING:
    from .directives import DirectiveStore

_CONNECT_SECONDS = 1.0
# Cancelling a lookup closes its connection. If all were cancelled on time, a store that takes
# longer to connect to than to query would never be reached, so a few may finish unobserved.
_MAX_STRAGGLERS = 16
_STRAGGLER_SECONDS = 1.0

Fetch = Callable[[LookupKeys], Awaitable[LookupResult]]


class TimedSource:
    """One kind of lookup, under a time limit."""

    def __init__(self, source: Source, fetch: Fetch, limit: float) -> None:
        """`limit` is in seconds."""
        self._source, self._fetch, self._limit = source, fetch, limit
        self._stragglers: set[asyncio.Task[Lookup]] = set()

    async def look_up(self, keys: LookupKeys, seconds: float) -> Lookup:
        """Never raises for a store's fault: the outcome says what happened."""
        started = time.monotonic()
        if seconds > 0:
            attempt = asyncio.create_task(self._attempt(keys, started))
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

    async def _attempt(self, keys: LookupKeys, started: float) -> Lookup:
        try:
            result = await self._fetch(keys)
        except StoreError as error:
            return Lookup(self._source, error.outcome, time.monotonic() - started, error.detail)
        except Exception as error:
            return Lookup(self._source, "error", time.monotonic() - started, type(error).__name__)
        return Lookup(self._source, "ok", time.monotonic() - started, result=result)

    def _abandon(self, attempt: asyncio.Task[Lookup]) -> None:
        if len(self._stragglers) >= _MAX_STRAGGLERS:
            attempt.cancel()
            return
        self._stragglers.add(attempt)
        attempt.add_done_callback(self._stragglers.discard)
        asyncio.get_running_loop().call_later(_STRAGGLER_SECONDS, attempt.cancel)


class Stores:
    def __init__(
        self, sources: dict[Source, TimedSource], journal: Journal, settings: Settings
    ) -> None:
        self._sources, self.journal = sources, journal
        self.sources = {name: name == "directive" and not settings.redis_url for name in sources}
        """Whether each is optional, as a plain REDIS_URL is: it may be meant for others."""

    async def look_up(self, keys: LookupKeys, seconds: float, lookups: list[Lookup]) -> None:
        """Adds each lookup to `lookups` as it ends, so that they can be reported even on failure.

        Memories fail open. The directive fails closed: a success without it would stop the proxy
        from injecting its own.
        """

        async def one(source: Source) -> None:
            lookup = await self._sources[source].look_up(keys, seconds)
            lookups.append(lookup)
            required = keys.directive_version_id or not self.sources[source]
            if source == "directive" and required and lookup.outcome != "ok":
                transient = lookup.outcome in ("timeout", "error")
                raise (ContextError if transient else FinalError)(
                    Reason.DIRECTIVE_UNAVAILABLE,
                    f"directive: absent from the request, and its lookup failed ({lookup.outcome})",
                    {"field": "directive"},
                )

        tasks = [asyncio.create_task(one(source)) for source in keys.sources]
        try:
            await asyncio.gather(*tasks)
        finally:
            while tasks:  # a failed one that stayed here would make a cycle that holds the request
                tasks.pop().cancel()


@asynccontextmanager
async def open_stores(settings: Settings, warn: Callable[..., None]) -> AsyncIterator[Stores]:
    """With none configured, nothing is imported or opened."""
    sources: dict[Source, TimedSource] = {}
    token = settings.memory_api_token.get_secret_value() if settings.memory_api_token else None

    def add_ibexs(source: Source, fetch: Fetch, milliseconds: float) -> None:
        sources[source] = TimedSource(source, fetch, min(milliseconds, settings.lookups_ms) / 1000)

    async with AsyncExitStack() as stack:
        if store := _directive_store(settings, warn):
            stack.push_async_callback(store.close)
            add_ibexs("directive", store.fetch, settings.directive_timeout_ms)
            try:  # connect now, so that the first call does not spend its deadline on it
                await asyncio.wait_for(store.connect(), _CONNECT_SECONDS)
            except Exception as error:
                warn("the directive store is not answering yet", error=type(error).__name__)

        if url := settings.memory_base_url:
            with _starting("MEMORY_BASE_URL"):
                from .memory_service import MemoryService
            hot, cold = (MemoryService(url.get_secret_value(), token) for _ in range(2))
            stack.push_async_callback(hot.close)
            stack.push_async_callback(cold.close)
            add_ibexs("hot_memories", hot.hot, settings.hot_timeout_ms)
            add_ibexs("cold_memories", cold.cold, settings.cold_timeout_ms)

        if url := settings.memory_search_url:
            with _starting("MEMORY_SEARCH_URL"):
                from .memory_search import MemorySearch
            own = MemorySearch(url.get_secret_value(), token)
            stack.push_async_callback(own.close)
            seconds = settings.memory_search_timeout_ms / 1000
            sources["memory_search"] = TimedSource("memory_search", own.search, seconds)

        journal = await _journal(settings, warn)
        for one in (journal, *sources.values()):
            stack.push_async_callback(one.close)
        yield Stores(sources, journal, settings)


async def _journal(settings: Settings, warn: Callable[..., None]) -> Journal:
    if not (url := settings.journal_url):
        return OwnJournal(settings.journal_hours)
    with _starting("JOURNAL_URL"):
        from ..journal.in_redis import RedisJournal
        from .redis_client import redis_at

        store = RedisJournal(redis_at(url.get_secret_value().strip()), settings.journal_hours)
    try:
        await asyncio.wait_for(store.ping(), _CONNECT_SECONDS)
    except Exception as error:
        warn("the journal's store is not answering yet", error=type(error).__name__)
    return SharedJournal(store, is_on=bool(settings.journal_hours))


def _directive_store(settings: Settings, warn: Callable[..., None]) -> "DirectiveStore | None":
    if not (url := settings.directive_store_url):
        return None
    try:
        with _starting("REDIS_URL"):
            from .directives import DirectiveStore

            return DirectiveStore(url)
    except CommandError:
        if settings.redis_url:
            raise
        warn("REDIS_URL is not a URL that we can use, so no directive is looked up")
        return None


@contextmanager
def _starting(setting: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise CommandError(
            f"{PREFIX}{setting}: needs the sources extra; install ibex-context[sources]"
        ) from None
    except (TypeError, ValueError):  # its text may quote the URL
        raise CommandError(f"{PREFIX}{setting}: is not a valid URL for this store") from None
