"""The HTTP client that all memory stores share, with its bounds."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any

import aiohttp
from pydantic import Field, ValidationError

from ..apis.body import inner
from ..memories import StoredMemory, fits_in_a_tag
from .lookups import LookupResult, StoreError

MAX_QUERY_CHARACTERS = 10_000
_MAX_RESULTS = 50
_MAX_REPLY_BYTES = 1024 * 1024
_MAX_CONNECTIONS = 256
_IDLE_SECONDS = 4  # IBEX's service closes a connection that has been idle for 5
_RETRIES = 3

# A constraint makes pydantic read the string as UTF-8, which refuses a lone surrogate.
Text = Annotated[str, Field(max_length=_MAX_REPLY_BYTES)]


class HttpStore:
    """Make one for each kind of lookup, so that a hung kind can't take another's connections."""

    def __init__(self, url: str, token: str | None) -> None:
        self.url = url
        # Uncompressed, so that the cap on a reply is a cap on memory.
        headers = {"Accept": "application/json", "Accept-Encoding": "identity"}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=_MAX_CONNECTIONS, keepalive_timeout=_IDLE_SECONDS),
            headers=headers | ({"Authorization": f"Bearer {token}"} if token else {}),
            cookie_jar=aiohttp.DummyCookieJar(),  # cookies would leak between tenants
            auto_decompress=False,
        )

    async def close(self) -> None:
        await self._session.close()

    async def ask(self, method: str, url: str, **options: Any) -> bytes:
        # A kept-alive connection may have been closed at the other end. A search changes nothing,
        # so it is safe to send again, although aiohttp won't do that for a POST.
        for _ in range(_RETRIES):
            with suppress(aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                return await self._ask_once(method, url, **options)
        return await self._ask_once(method, url, **options)

    async def _ask_once(self, method: str, url: str, **options: Any) -> bytes:
        async with self._session.request(method, url, allow_redirects=False, **options) as response:
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > _MAX_REPLY_BYTES:
                    raise StoreError("bad_reply", "too large")
        if response.status != 200:
            raise StoreError("error", f"HTTP {response.status}")
        return bytes(body)


def memories_in(
    reply: bytes, path: Sequence[str], read: Callable[[object], StoredMemory | None]
) -> LookupResult:
    """`path` leads to the list of results. `read` gives None for another tenant's."""
    try:
        results = json.loads(reply)
    except (ValueError, RecursionError):
        results = None
    for key in path:
        results = inner(results, key)
    if not isinstance(results, list):
        raise StoreError("bad_reply", "no list of results")
    memories = []
    for result in results[:_MAX_RESULTS]:
        with suppress(ValidationError):
            if (memory := read(result)) and fits_in_a_tag(memory.memory_id + memory.category):
                memories.append(memory)
    return LookupResult(memories=memories, rejected=len(results) - len(memories))
