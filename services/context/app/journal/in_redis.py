"""The journal in a Redis or Valkey that replicas share. A read or a write is one round trip.

Each owner has an index of its entries, by when they expire, and a mark once it has been forgotten.
An entry counts only while its owners' indexes list it. So if Redis evicts an index, no entry that
`forget` could not find is ever read.
"""

import secrets
from collections.abc import Sequence
from typing import Any

from redis.asyncio import Redis

from .exchanges import Answer, Question, Update

_PREFIX = "ibex-context:journal:"
_SHORTEST_MARK_MS = 3_600_000  # longer than any call that is under way

# KEYS has ARGV[1] indexes, as many marks, and then entries.
_START = """
local owners, marks = tonumber(ARGV[1]), ''
for i = 1, owners do marks = marks .. (redis.call('GET', KEYS[owners + i]) or '') end
"""
_READ = f"""{_START}
local found = {{marks}}
for i = 2 * owners + 1, #KEYS do
    local value = redis.call('GET', KEYS[i])
    for owner = 1, owners do
        if value and not redis.call('ZSCORE', KEYS[owner], KEYS[i]) then value = false end
    end
    found[#found + 1] = value or ''
end
return found
"""
_WRITE = f"""{_START}
if marks ~= ARGV[2] then return end
local life, now = ARGV[3], redis.call('TIME')[1] * 1000
for i = 2 * owners + 1, #KEYS do
    for owner = 1, owners do
        redis.call('ZADD', KEYS[owner], now + life + 1000, KEYS[i])
        redis.call('ZREMRANGEBYSCORE', KEYS[owner], 0, now)
        redis.call('PEXPIRE', KEYS[owner], math.max(life, redis.call('PTTL', KEYS[owner])))
    end
    redis.call('SET', KEYS[i], ARGV[3 + i - 2 * owners], 'PX', life)
end
"""
# A batch at a time, so that other clients don't wait. A full Redis refuses a script that starts
# with a SET, so that comes last.
_FORGET = """
local keys = redis.call('ZRANGE', KEYS[1], 0, 499)
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, 499)
redis.call('DEL', KEYS[2], unpack(keys))
redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])
return redis.call('ZCARD', KEYS[1])
"""


class RedisJournal:
    """Its methods raise whatever the client does."""

    def __init__(self, redis: Redis, hours: float) -> None:
        self._redis: Any = redis
        self._milliseconds = max(1, round(3_600_000 * hours))

    async def read(self, question: Question) -> Answer:
        forgotten, *values = await self._run(_READ, question.owners, question.keys)
        found = zip(question.keys, values, strict=True)
        return Answer({key: value for key, value in found if value}, forgotten)

    async def write(self, update: Update) -> None:
        arguments = update.forgotten, self._milliseconds, *update.values.values()
        await self._run(_WRITE, update.owners, list(update.values), *arguments)

    async def forget(self, owners: Sequence[str]) -> None:
        life = max(self._milliseconds, _SHORTEST_MARK_MS)
        for owner in owners:
            while await self._redis.eval(_FORGET, 2, *_keys([owner]), secrets.token_hex(8), life):
                pass

    async def ping(self) -> None:
        await self._redis.ping()

    async def close(self) -> None:
        await self._redis.aclose()

    async def _run(
        self, script: str, owners: Sequence[str], keys: Sequence[str], *more: object
    ) -> Any:
        names = [*_keys(owners), *(_PREFIX + key for key in keys)]
        return await self._redis.eval(script, len(names), *names, len(owners), *more)


def _keys(owners: Sequence[str]) -> list[str]:
    return [f"{_PREFIX}{kind}:{owner}" for kind in ("owner", "forgotten") for owner in owners]
