"""Whose data a request may have, and which lookups it needs."""

import re
from collections.abc import Container

from ibex.context.v1 import context_pb2 as pb

from ..errors import Reason, field_error
from ..sources.outcomes import Source, Wanted
from ..text import is_blank

_IDS = ("org_id", "agent_id")
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


def check_principal(request: pb.AssembleContextRequest) -> None:
    """The principal is unsigned, so this catches a caller's mix-ups, not its lies."""
    if not request.HasField("principal_context"):
        return
    for name in _IDS:
        own, principals = getattr(request, name), getattr(request.principal_context, name)
        if own and own.lower() != principals.lower():
            raise field_error(
                name, f"must equal principal_context.{name}", Reason.PRINCIPAL_MISMATCH
            )


def wanted_by(request: pb.AssembleContextRequest, configured: Container[Source]) -> Wanted | None:
    """Only what the request lacks, and only when it says whose."""
    if not (request.org_id and request.agent_id):
        return None
    options, query = request.options, request.query
    lacks: dict[Source, bool] = {
        "directive": not request.HasField("directive"),
        "hot_memories": not (request.memories or options.skip_hot_memories),
        "cold_memories": not (request.memories or options.skip_cold_memories or is_blank(query)),
    }
    sources = [source for source, lacking in lacks.items() if lacking and source in configured]
    if not sources:
        return None
    for name in _IDS:
        if not _UUID.fullmatch(getattr(request, name)):
            raise field_error(name, "must be a UUID to be looked up")
    return Wanted(
        sources,
        request.org_id.lower(),
        request.agent_id.lower(),
        query,
        request.directive_version_id,
    )
