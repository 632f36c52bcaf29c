"""The search in an operator's own memory store."""

from functools import partial
from typing import Annotated

from pydantic import BaseModel, Field

from ..base.text import canonical_id
from ..memories import StoredMemory
from .http_store import MAX_QUERY_CHARACTERS, HttpStore, Text, memories_in
from .lookups import LookupKeys, LookupResult

_LIMIT = 20


class _Result(BaseModel, strict=True):
    content: Text
    id: Text | int | None = None
    category: Text | None = None
    score: Annotated[float, Field(ge=-1e38, le=1e38)] | None = None
    user_id: str | int | None = None
    org_id: str | int | None = None


class MemorySearch(HttpStore):
    async def search(self, keys: LookupKeys) -> LookupResult:
        query = keys.query[:MAX_QUERY_CHARACTERS]
        body = {"user_id": keys.user_id, "query": query, "limit": _LIMIT}
        body |= {"org_id": keys.org_id} if keys.org_id else {}
        reply = await self.ask("POST", self.url, json=body, headers=keys.headers)
        return memories_in(reply, ["results"], partial(_memory, keys))


def _memory(keys: LookupKeys, raw: object) -> StoredMemory | None:
    result = _Result.model_validate(raw)
    if result.user_id is not None and str(result.user_id) != keys.user_id:
        return None
    if result.org_id not in (None, "") and canonical_id(str(result.org_id)) != keys.org_id:
        return None
    memory_id = "" if result.id is None else str(result.id)
    score = 1.0 if result.score is None else result.score
    return StoredMemory(memory_id, result.content, result.category or "", score)
