"""The directive store: one JSON envelope in Redis for each agent, written by the proxy."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from .lookups import LookupKeys, LookupResult, StoreError

# The same URL may go to Go programs. These options tune their client, and mean nothing to ours.
_GO_REDIS_OPTION = re.compile(
    r"((dial|read|write|pool|idle)_timeout|pool_(size|fifo)|(min|max)_(idle|active)_conns"
    r"|conn_max_\w+|max_conn_age|idle_check_frequency|max_retries|(min|max)_retry_backoff"
    r"|(read|write)_buffer_size|max_concurrent_dials|dialer_\w+|skip_verify|protocol)="
)
_MAX_CONNECTIONS = 128
_MAX_ENVELOPE_BYTES = 1024 * 1024


class _Envelope(BaseModel, strict=True):
    v: Annotated[int, Field(ge=1, le=1)]
    content: str
    version_id: str | None = None
    injection_mode: object = None


class DirectiveStore:
    def __init__(self, url: str) -> None:
        """Raises TypeError or ValueError for a URL that could never work."""
        base, _, query = url.partition("?")
        options = [one for one in query.split("&") if not _GO_REDIS_OPTION.match(one)]
        url = f"{base}?{'&'.join(options)}"
        # RESP2 suits every Redis. One retry replaces a connection that a restart has closed.
        pool = BlockingConnectionPool.from_url(
            url, max_connections=_MAX_CONNECTIONS, protocol=2, retry=Retry(NoBackoff(), 1)
        )
        if not url.startswith("unix:") and not re.fullmatch(r"/?[0-9]*", urlsplit(url).path):
            raise ValueError("the path is not a database number")  # redis-py would use 0
        try:
            pool.make_connection()  # type: ignore[no-untyped-call]  # checks the URL's options
        except RedisError as error:
            raise ValueError from error
        self._redis = Redis.from_pool(pool)

    async def connect(self) -> None:
        await self._redis.ping()

    async def fetch(self, keys: LookupKeys) -> LookupResult:
        raw = await self._redis.get(f"{keys.org_id}:directive:{keys.agent_id}")
        if raw is None:
            # The key is a short-lived cache: a miss doesn't mean that the agent has no directive.
            raise StoreError("miss")
        if len(raw) > _MAX_ENVELOPE_BYTES:
            raise StoreError("bad_reply", "too large")
        try:
            envelope = _Envelope.model_validate_json(raw)
        except ValidationError:
            raise StoreError("bad_reply", "not a version 1 envelope") from None
        expected = keys.directive_version_id.lower()
        if expected and (envelope.version_id or "").lower() != expected:
            raise StoreError("wrong_version")
        mode = envelope.injection_mode
        return LookupResult(directive=envelope.content, mode=mode if isinstance(mode, str) else "")

    async def close(self) -> None:
        await self._redis.aclose()
