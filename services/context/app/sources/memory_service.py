"""IBEX's memory service: its hot and cold lookups, over HTTP."""

from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, Field

from ..memories import StoredMemory
from .http_store import MAX_QUERY_CHARACTERS, HttpStore, Text, memories_in
from .lookups import LookupKeys, LookupResult

_HOT_LIMIT, _COLD_LIMIT = 20, 10
_SIMILARITY_WEIGHT, _CONFIDENCE_WEIGHT = 0.85, 0.15  # the score called interim_v1


class _Memory(BaseModel, strict=True):
    id: Annotated[Text, Field(min_length=1)]
    org_id: str
    agent_id: str
    content: Text
    category: Text
    confidence: Annotated[float, Field(ge=0, le=1)]
    conflict_groups: list[str] | None = None


class _Result(BaseModel, strict=True):
    similarity: Annotated[float, Field(ge=-1.001, le=1.001)]  # a cosine, with its rounding
    memory: _Memory


class MemoryService(HttpStore):
    async def hot(self, keys: LookupKeys) -> LookupResult:
        query = {"agent_id": keys.agent_id, "limit": _HOT_LIMIT, "min_confidence": 0}
        return await self._ask("GET", "hot", keys, params=query)

    async def cold(self, keys: LookupKeys) -> LookupResult:
        body = {
            "agent_id": keys.agent_id,
            "query": keys.query[:MAX_QUERY_CHARACTERS],
            "limit": _COLD_LIMIT,
            "min_confidence": 0,
        }
        return await self._ask("POST", "search", keys, json=body)

    async def _ask(self, method: str, path: str, keys: LookupKeys, **options: Any) -> LookupResult:
        url = f"{self.url.rstrip('/')}/v1/memories/{path}"
        headers = {"X-Ibex-Org-Id": keys.org_id, **keys.headers}
        reply = await self.ask(method, url, headers=headers, **options)
        return memories_in(reply, ["data", "results"], partial(_memory, keys))


def _memory(keys: LookupKeys, raw: object) -> StoredMemory | None:
    result = _Result.model_validate(raw)
    memory = result.memory
    if (memory.org_id.lower(), memory.agent_id.lower()) != (keys.org_id, keys.agent_id):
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
