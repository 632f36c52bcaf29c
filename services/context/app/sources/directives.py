"""The directive store: one JSON envelope in Redis for each agent, written by the proxy."""

from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from .lookups import LookupKeys, LookupResult, StoreError
from .redis_client import redis_at

_MAX_ENVELOPE_BYTES = 1024 * 1024


class _Envelope(BaseModel, strict=True):
    v: Annotated[int, Field(ge=1, le=1)]
    content: str
    version_id: str | None = None
    injection_mode: object = None


class DirectiveStore:
    def __init__(self, url: str) -> None:
        self._redis = redis_at(url)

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
        mode = envelope.injection_mode if isinstance(envelope.injection_mode, str) else ""
        return LookupResult(envelope.content, mode=mode, version_id=envelope.version_id or "")

    async def close(self) -> None:
        await self._redis.aclose()
