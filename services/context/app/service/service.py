"""The steps of a call that wait: read it, run it on a worker, and ask the stores."""

import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from copy import copy
from dataclasses import replace
from typing import TypeVar, cast

from ..base.limits import Limits
from ..errors import ContextError
from ..journal.exchanges import Question, Update
from ..sources.journals import SharedJournal
from ..sources.lookups import LookupKeys, Source
from ..sources.stores import Stores
from .admission import Admission
from .buffers import Buffers
from .calls import Call, Codec, ForgetRequest, Job, JobResult, Parcel

P = TypeVar("P", bytes, Parcel)

# Lookups stop in time for the work that follows, with a margin on its estimate, and for the network
# and the event loop's delays, which we cannot see.
_FINISH_FACTOR = 1.5
_REPLY_SECONDS, _REPLY_SHARE = 0.008, 0.15  # of the deadline, if that is more
# Lookups always get this share of the deadline, however long recent work has taken.
_LEAST_LOOKUP_SHARE = 0.25
_JOURNAL_SHARE = 0.25  # of the time left, at most


class Service:
    def __init__(self, admission: Admission, stores: Stores, limits: Limits) -> None:
        self._admission, self._stores, self._limits = admission, stores, limits
        self._buffers = Buffers(limits.max_message_bytes)

    async def answer(
        self, call: Call, codec: type[Codec], receive: Callable[[], Awaitable[bytes]]
    ) -> bytes:
        """Returns the encoded reply, or raises `ContextError`. Fills in the call's record.

        Either way, `release` must follow.
        """
        with self._admission.admitted(call):
            payload = await self._buffers.read(call, receive)
            return await self._work(call, codec, payload)

    async def work(self, call: Call, codec: type[Codec], payload: Parcel) -> Parcel:
        """`answer`, for a request that its gateway has read while `expecting` it."""
        with self._admission.admitted(call):
            return await self._work(call, codec, payload)

    def expecting(self, call: Call, size: int) -> AbstractAsyncContextManager[None]:
        """Surrounds the reading of a body that comes at its end client's pace."""
        return self._buffers.expecting(call, size)

    def note_arrived(self, call: Call, size: int) -> None:
        """So many bytes of that body, in all.

        One that is too large is refused only now: a client that is still sending may miss a reply.
        """
        self._limits.check_http_body(size)
        self._buffers.note_arrived(call, size)

    @property
    def sources(self) -> Mapping[Source, bool]:
        return self._stores.sources

    def release(self, call: Call) -> None:
        """The reply has been sent, or never will be."""
        self._buffers.release(call)

    async def _work(self, call: Call, codec: type[Codec], payload: P) -> P:
        job = Job(codec, payload, call.record.started, self._stores.sources, via=call.via)
        job.request_id = call.record.header_ids.get("request_id", "")
        job.has_journal = self._stores.journal.is_on
        result = await self._run(call, job)
        if isinstance(result.answer, Question):
            await self._read_journal(call, job, result.answer)
            result = await self._run(call, job)
        if isinstance(result.answer, LookupKeys):
            await self._look_up(call, result.answer)
            job.lookups = call.record.lookups
            result = await self._run(call, job)
        reply = cast(P, result.answer)
        self._limits.check("max_message_bytes", len(reply), "reply")
        self._buffers.hold_reply(call, len(reply))
        if result.for_journal:
            await self._write_journal(call, job, result.for_journal)
        return reply

    async def _run(self, call: Call, job: Job) -> JobResult:
        began = time.monotonic()
        try:
            result = await self._admission.run(call, job)
        finally:
            call.record.work.append((began, time.monotonic()))
        call.record.facts = result.facts
        if isinstance(result.answer, ContextError):
            raise copy(result.answer)  # the original would make a cycle that holds the request
        return result

    async def _read_journal(self, call: Call, job: Job, question: Question) -> None:
        journal, seconds = self._stores.journal, _JOURNAL_SHARE * call.time_left()
        assert isinstance(journal, SharedJournal), "our own answers in the middle of the job"
        job.from_journal, call.record.journal = await journal.read(question, seconds)

    async def _write_journal(self, call: Call, job: Job, change: Update | ForgetRequest) -> None:
        journal = self._stores.journal
        if isinstance(change, ForgetRequest):
            await journal.forget(change.owners)
        elif not isinstance(journal, SharedJournal):
            journal.store.write(change)
        elif job.from_journal and job.from_journal.is_standby:
            journal.write_standby(change)
        else:
            call.record.journal = await journal.write(change, _JOURNAL_SHARE * call.time_left())

    async def _look_up(self, call: Call, keys: LookupKeys) -> None:
        left = call.time_left()
        to_finish = _FINISH_FACTOR * self._admission.expected_seconds(call)
        usable = min(left - _REPLY_SECONDS, left * (1 - _REPLY_SHARE))
        seconds = max(usable - to_finish, left * _LEAST_LOOKUP_SHARE)
        record = call.record
        record.lookups_began = time.monotonic()
        await self._stores.look_up(
            replace(keys, headers=record.passed_on()), seconds, record.lookups
        )
