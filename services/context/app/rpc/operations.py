"""What the two RPCs compute, from protobuf to protobuf, with no I/O."""

from ibex.context.v1 import context_pb2 as pb

from ..errors import Reason, field_error
from ..formatter import ContextFormatter, FormatRequest
from ..injection import carries, ends_reach, inject, resolve_mode
from ..memories import PackedMemories, check_memories
from ..messages import check_bodies
from ..settings import Settings
from ..text import is_blank
from .mapping import read_memories, read_message, write_edits


class AssembleOperation:
    def __init__(self, settings: Settings) -> None:
        self._include_history = settings.include_history
        self._formatter = ContextFormatter(settings.formatter_nonce_bytes)

    def __call__(self, request: pb.AssembleContextRequest) -> pb.AssembleContextResponse:
        if request.directive_version_id and is_blank(request.directive):
            raise field_error(
                "directive",
                "must not be blank when directive_version_id is set",
                Reason.DIRECTIVE_MISSING,
            )
        shown = (
            request.include_history
            if request.HasField("include_history")
            else self._include_history
        )
        memories = read_memories(request.memories)
        check_memories(memories)
        result = self._formatter.format(
            FormatRequest(
                directive=request.directive,
                recent_messages=list(map(read_message, request.recent_messages)) if shown else (),
                memories=PackedMemories([m for m in memories if not is_blank(m.content)]),
                tool_schemas=request.tool_schemas,
                nonce=request.nonce,
            )
        )
        return pb.AssembleContextResponse(
            assembled_context=result.assembled_context,
            memories_included=result.memories_included,
            nonce=result.nonce,
            request_id=request.request_id,
            trace_id=request.trace_id,
            span_id=request.span_id,
        )


def inject_directive(request: pb.InjectDirectiveRequest) -> pb.InjectDirectiveResponse:
    originals = list(request.messages)
    check_bodies(originals, "messages")
    mode, directive = resolve_mode(request.mode), request.directive
    # Only the head of the array can change, so the rest is never read into plain values.
    reach = next((i + 1 for i, m in enumerate(originals) if ends_reach(m.role, mode)), None)
    head = originals[:reach]
    before = list(map(read_message, head))
    after = inject(
        before,
        directive,
        mode,
        merge_system=request.merge_system,
        skip_if_present=request.skip_if_present,
    )
    applied = after != before
    return pb.InjectDirectiveResponse(
        messages=write_edits(head, before, after) + originals[len(head) :],
        applied=applied,
        mode=mode,
        directive_present=applied or carries(before, directive, mode),
    )
