"""The two RPCs, from request bytes to reply bytes: which step runs where, and in what order."""

from collections.abc import Awaitable, Callable
from functools import partial

from ibex.context.v1 import context_pb2 as pb

from ..settings import Settings
from ..sources.merging import characters_found
from ..sources.outcomes import Wanted
from ..sources.stores import Stores
from . import limits
from .admission import Admission, check_not_expired
from .calls import Call
from .operations import AssembleOperation, inject_directive
from .tenancy import check_principal, wanted_by
from .wire import CAREFUL_BYTES, decode

Receive = Callable[[], Awaitable[bytes]]

# An injection this small costs less than queueing it, or than refusing it.
_INLINE_BYTES = 32 * 1024
# Lookups stop in time for the work that follows, with a margin on its estimate, and for the
# request's way here, the reply's way back and the loop's delays, none of which we can see.
_FINISH_FACTOR = 1.5
_REPLY_SECONDS = 0.008
# However high that estimate, lookups get a chance: only a call that gets past them can lower it.
_LEAST_LOOKUP_SHARE = 0.25
_AFTER_LOOKUPS = "assemble after lookups"


class Servicer:
    def __init__(self, settings: Settings, admission: Admission, stores: Stores) -> None:
        self._settings = settings
        self._admission = admission
        self._stores = stores
        self._operation = AssembleOperation(settings)

    async def assemble_context(self, receive: Receive, call: Call) -> bytes:
        self._admission.check_room(call)
        request = await self._read(await receive(), call)
        wanted = wanted_by(request, self._stores.sources) if self._stores.sources else None
        if wanted:
            await self._look_up(wanted, call)
        task = _AFTER_LOOKUPS if wanted else "assemble"
        return await self._admission.run(partial(self._assemble, request, call), call, task)

    async def inject_directive(self, receive: Receive, call: Call) -> bytes:
        inject = partial(self._inject, await receive(), call)
        if call.size > _INLINE_BYTES:
            return await self._admission.run(inject, call, "inject")
        check_not_expired(call)
        return inject()

    async def _read(self, payload: bytes, call: Call) -> pb.AssembleContextRequest:
        decode_it = partial(self._decode_assemble, payload, call)
        if call.size > CAREFUL_BYTES:
            return await self._admission.run(decode_it, call, "decode")
        return decode_it()

    async def _look_up(self, wanted: Wanted, call: Call) -> None:
        left = call.time_left()
        to_finish = _FINISH_FACTOR * self._admission.expected_seconds(call, _AFTER_LOOKUPS)
        seconds = max(left - to_finish - _REPLY_SECONDS, left * _LEAST_LOOKUP_SHARE)
        with self._admission.waiting_for_stores(call):
            await self._stores.look_up(wanted, seconds, call.lookups)
        call.fetched = characters_found(call.lookups)

    def _decode_assemble(self, payload: bytes, call: Call) -> pb.AssembleContextRequest:
        request = decode(pb.AssembleContextRequest, payload, self._settings)
        call.note_ids(
            request_id=request.request_id,
            trace_id=request.trace_id,
            span_id=request.span_id,
            org_id=request.org_id,
            agent_id=request.agent_id,
            session_id=request.session_id,
        )
        call.facts.update(
            messages=len(request.recent_messages),
            memories=len(request.memories),
            tool_schemas=len(request.tool_schemas),
        )
        check_principal(request)
        limits.check_assemble(request, call.size, self._settings)
        return request

    def _assemble(self, request: pb.AssembleContextRequest, call: Call) -> bytes:
        response = self._operation(request, call.started, call.lookups)
        reply = limits.check_reply(response.SerializeToString(), self._settings)
        call.facts.update(
            tokens=response.tokens_used,
            messages_dropped=response.messages_dropped,
            memories_included=response.memories_included,
            memories_dropped=len(response.memories_used) - response.memories_included,
        )
        return reply

    def _inject(self, payload: bytes, call: Call) -> bytes:
        request = decode(pb.InjectDirectiveRequest, payload, self._settings)
        call.note_ids(request_id=request.request_id)
        call.facts.update(messages=len(request.messages))
        limits.check_inject(request, call.size, self._settings)
        response = inject_directive(request)
        call.facts.update(mode=response.mode, applied=response.applied)
        return limits.check_reply(response.SerializeToString(), self._settings)
