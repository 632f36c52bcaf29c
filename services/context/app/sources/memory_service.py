"""The memory service's hot and cold lookups, over HTTP."""

import json
from contextlib import suppress
from typing import Annotated, Any

import aiohttp
from pydantic import BaseModel, Field, ValidationError

from ..memories import StoredMemory, fits_in_a_tag
from .lookups import LookupKeys, LookupResult, StoreError

_HOT_LIMIT, _COLD_LIMIT = 20, 10
_MAX_RESULTS = 50  # the most that the service ever gives
_MAX_QUERY_CHARACTERS = 10_000
_MAX_REPLY_BYTES = 1024 * 1024
_MAX_CONNECTIONS = 256
_IDLE_SECONDS = 4  # the service closes a connection that has been idle for 5
_RETRIES = 3
_SIMILARITY_WEIGHT, _CONFIDENCE_WEIGHT = 0.85, 0.15  # the score called interim_v1

# A constraint makes pydantic read the string as UTF-8, which refuses a lone surrogate.
_Text = Annotated[str, Field(max_length=_MAX_REPLY_BYTES)]


class _Memory(BaseModel, strict=True):
    id: Annotated[_Text, Field(min_length=1)]
    org_id: str
    agent_id: str
    content: _Text
    category: _Text
    confidence: Annotated[float, Field(ge=0, le=1)]
    conflict_groups: list[str] | None = None


class _Result(BaseModel, strict=True):
    similarity: Annotated[float, Field(ge=-1.001, le=1.001)]  # a cosine, with its rounding
    memory: _Memory


class MemoryService:
    """Make one for each kind of lookup, so that a hung kind can't take the other's connections."""

    def __init__(self, base_url: str, token: str | None) -> None:
        self._url = f"{base_url.rstrip('/')}/v1/memories"
        # Uncompressed, so that the cap on a reply is a cap on memory.
        headers = {"Accept": "application/json", "Accept-Encoding": "identity"}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=_MAX_CONNECTIONS, keepalive_timeout=_IDLE_SECONDS),
            headers=headers | ({"Authorization": f"Bearer {token}"} if token else {}),
            cookie_jar=aiohttp.DummyCookieJar(),  # cookies would leak between tenants
            auto_decompress=False,
        )

    async def hot(self, keys: LookupKeys) -> LookupResult:
        query = {"agent_id": keys.agent_id, "limit": _HOT_LIMIT, "min_confidence": 0}
        return await self._ask("GET", "hot", keys, params=query)

    async def cold(self, keys: LookupKeys) -> LookupResult:
        body = {
            "agent_id": keys.agent_id,
            "query": keys.query[:_MAX_QUERY_CHARACTERS],
            "limit": _COLD_LIMIT,
            "min_confidence": 0,
        }
        return await self._ask("POST", "search", keys, json=body)

    async def close(self) -> None:
        await self._session.close()

    async def _ask(self, method: str, path: str, keys: LookupKeys, **options: Any) -> LookupResult:
        # A kept-alive connection may have been closed at the other end. A search changes nothing,
        # so it is safe to send again, although aiohttp won't do that for a POST.
        for _ in range(_RETRIES):
            with suppress(aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                return await self._ask_once(method, path, keys, **options)
        return await self._ask_once(method, path, keys, **options)

    async def _ask_once(
        self, method: str, path: str, keys: LookupKeys, **options: Any
    ) -> LookupResult:
        async with self._session.request(
            method,
            f"{self._url}/{path}",
            headers={"X-Ibex-Org-Id": keys.org_id, **keys.headers},
            allow_redirects=False,
            **options,
        ) as response:
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > _MAX_REPLY_BYTES:
                    raise StoreError("bad_reply", "too large")
        if response.status != 200:
            raise StoreError("error", f"HTTP {response.status}")
        results = _results(body)
        memories = [m for result in results[:_MAX_RESULTS] if (m := _memory(result, keys))]
        return LookupResult(memories=memories, rejected=len(results) - len(memories))


def _results(body: bytearray) -> list[object]:
    try:
        results = json.loads(body)["data"]["results"]
    except (ValueError, LookupError, TypeError, RecursionError):
        results = None
    if not isinstance(results, list):
        raise StoreError("bad_reply", "no list of results")
    return results


def _memory(raw: object, keys: LookupKeys) -> StoredMemory | None:
    """None for a result that is malformed, or is another tenant's."""
    try:
        result = _Result.model_validate(raw)
    except ValidationError:
        return None
    memory = result.memory
    if (memory.org_id.lower(), memory.agent_id.lower()) != (keys.org_id, keys.agent_id):
        return None
    if not fits_in_a_tag(memory.id + memory.category):
        return None
    score = _SIMILARITY_WEIGHT * result.similarity + _CONFIDENCE_WEIGHT * memory.confidence
    return StoredMemory(
        memory.id,
        memory.content,
        memory.category,
        max(score, 0.0),
        similarity=result.similarity,
        confidence=memory.confidence,
        conflict_groups=frozenset(memory.conflict_groups or ()),
    )
