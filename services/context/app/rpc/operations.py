"""What the two RPCs compute, from protobuf to protobuf, with no I/O."""

import time
from collections.abc import Sequence

from ibex.context.v1 import context_pb2 as pb

from ..assembly import ContextAssembler
from ..errors import CommandError, Reason, field_error
from ..injection import carries, ends_reach, inject, resolve_mode
from ..messages import check_bodies
from ..settings import PREFIX, Settings
from ..sources.merging import fill_in
from ..sources.outcomes import Lookup
from ..text import is_blank
from .mapping import read_message, read_request, write_edits, write_lookups, write_response


class AssembleOperation:
    def __init__(self, settings: Settings) -> None:
        self._include_history = settings.history_by_default
        try:
            self._assembler = ContextAssembler(
                nonce_bytes=settings.formatter_nonce_bytes,
                memory_share=settings.memory_share,
                models_file=settings.models_file,
            )
        except (OSError, ValueError) as error:
            raise CommandError(f"{PREFIX}MODELS_FILE: {error}") from None

    def __call__(
        self, request: pb.AssembleContextRequest, started: float, lookups: Sequence[Lookup] = ()
    ) -> pb.AssembleContextResponse:
        """`started` is when the call arrived, by `time.monotonic`."""
        looked_up = any(lookup.source == "directive" for lookup in lookups)
        if request.directive_version_id and not looked_up and is_blank(request.directive):
            raise field_error(
                "directive",
                "must not be blank when directive_version_id is set",
                Reason.DIRECTIVE_MISSING,
            )
        plain = fill_in(read_request(request, self._include_history), lookups)
        response = write_response(self._assembler.assemble(plain), request)
        write_lookups(response, lookups)
        response.metrics.total_ms = round(1000 * (time.monotonic() - started))
        return response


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
