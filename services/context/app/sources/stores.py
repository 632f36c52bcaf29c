"""Opens the configured stores, and runs their lookups side by side."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from ..errors import CommandError, ContextError, Reason
from ..logs import log
from ..settings import PREFIX, Settings
from .outcomes import Lookup, Source, Wanted
from .timed import TimedSource

_CONNECT_SECONDS = 1.0


class Stores:
    def __init__(self, sources: dict[Source, TimedSource], limit: float) -> None:
        """`limit` bounds all lookups together, in seconds."""
        self.sources, self._limit = sources, limit

    async def look_up(self, wanted: Wanted, seconds: float, lookups: list[Lookup]) -> None:
        """Adds each lookup to `lookups` as it ends, so that they can be reported even on failure.

        Memories fail open. The directive fails closed: a success without it would stop the proxy
        from injecting its own.
        """

        async def one(source: Source) -> None:
            lookup = await self.sources[source].look_up(wanted, min(seconds, self._limit))
            lookups.append(lookup)
            if source == "directive" and lookup.outcome != "ok":
                raise ContextError(
                    Reason.DIRECTIVE_UNAVAILABLE,
                    f"directive: absent from the request, and its lookup failed ({lookup.outcome})",
                    {"field": "directive"},
                )

        tasks = [asyncio.create_task(one(source)) for source in wanted.sources]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()


@asynccontextmanager
async def open_stores(settings: Settings) -> AsyncIterator[Stores]:
    """With none configured, nothing is imported or opened."""
    sources: dict[Source, TimedSource] = {}
    async with AsyncExitStack() as stack:
        if settings.redis_url:
            with _starting("REDIS_URL"):
                from .directives import DirectiveStore

                store = DirectiveStore(settings.redis_url.get_secret_value())
            stack.push_async_callback(store.close)
            sources["directive"] = TimedSource(
                "directive", store.fetch, settings.directive_timeout_ms / 1000
            )
            try:  # or the first call would spend its few milliseconds connecting
                await asyncio.wait_for(store.connect(), _CONNECT_SECONDS)
            except Exception as error:
                log.warning("the directive store is not answering yet", error=type(error).__name__)

        if settings.memory_base_url:
            with _starting("MEMORY_BASE_URL"):
                from .memory_service import MemoryService
            url, token = settings.memory_base_url, settings.memory_api_token
            hot, cold = (
                MemoryService(url.get_secret_value(), token.get_secret_value() if token else None)
                for _ in range(2)
            )
            stack.push_async_callback(hot.close)
            stack.push_async_callback(cold.close)
            sources["hot_memories"] = TimedSource(
                "hot_memories", hot.hot, settings.hot_timeout_ms / 1000
            )
            sources["cold_memories"] = TimedSource(
                "cold_memories", cold.cold, settings.cold_timeout_ms / 1000
            )

        for source in sources.values():
            stack.push_async_callback(source.close)
        yield Stores(sources, settings.lookups_ms / 1000)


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
