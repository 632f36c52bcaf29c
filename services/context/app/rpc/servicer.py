"""The two RPCs, from request bytes to reply bytes."""


from ibex.context.v1 import context_pb2 as pb

from ..settings import Settings
from . import limits
from .admission import Worker
from .calls import Call
from .operations import AssembleOperation, inject_directive
from .wire import decode


class Servicer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._worker = Worker()
        self._assemble = AssembleOperation(settings)

    async def assemble_context(self, payload: bytes, call: Call) -> bytes:
        request = decode(pb.AssembleContextRequest, payload)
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
        limits.check_assemble(request, len(payload), self._settings)
        response = await self._worker.run(lambda: self._assemble(request, call.started), call)
        call.facts.update(
            memories_included=response.memories_included,
            messages_dropped=response.messages_dropped,
            tokens=response.tokens_used,
        )
        return limits.check_reply(response.SerializeToString(), self._settings)

    async def inject_directive(self, payload: bytes, call: Call) -> bytes:
        request = decode(pb.InjectDirectiveRequest, payload)
        call.note_ids(request_id=request.request_id)
        call.facts.update(messages=len(request.messages))
        limits.check_inject(request, len(payload), self._settings)
        response = inject_directive(request)
        call.facts.update(mode=response.mode, applied=response.applied)
        return limits.check_reply(response.SerializeToString(), self._settings)
