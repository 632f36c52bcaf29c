"""What the service refuses before it does any work: mixed-up tenants, and requests too large."""

from collections.abc import Iterator, Sequence

from ..assembly import AssembleRequest
from ..base.limits import Limits
from ..base.messages import Message
from ..errors import Reason, field_error
from .calls import Envelope

_LONGEST_USER_ID = 256


def check_envelope(envelope: Envelope, limits: Limits) -> None:
    _check_principal(envelope)
    if len(envelope.lookups.user_id.encode()) > _LONGEST_USER_ID and not envelope.directive_only:
        raise field_error("user_id", f"may have up to {_LONGEST_USER_ID} bytes")
    limits.check("max_messages", envelope.counts.messages or 0, envelope.messages_path)
    limits.check("max_memories", envelope.counts.memories or 0, "memories")
    limits.check("max_tool_schemas", envelope.counts.tool_schemas or 0, "tool_schemas")


def check_parts(messages: Sequence[Message], path: str, limits: Limits) -> None:
    count = sum(len(message.parts) + len(message.tool_calls) for message in messages)
    limits.check("max_parts", count, f"{path}[].parts and tool_calls")


def check_text(request: AssembleRequest, limits: Limits) -> None:
    limits.check("max_text_bytes", len("".join(_texts(request)).encode()), "request text")


def _check_principal(envelope: Envelope) -> None:
    """The principal is unsigned, so this catches a caller's mistakes, not its lies."""
    if envelope.principal is None:
        return
    for name in ("org_id", "agent_id"):
        own, principals = getattr(envelope.ids, name), getattr(envelope.principal, name)
        if own and own.lower() != principals.lower():
            raise field_error(
                name, f"must equal principal_context.{name}", Reason.PRINCIPAL_MISMATCH
            )


def _texts(request: AssembleRequest) -> Iterator[str]:
    """All that could be rendered, which `extra_json` never is."""
    yield request.directive
    yield from request.tool_schemas
    for memory in request.memories:
        yield from (memory.memory_id, memory.content, memory.category)
    for message in request.recent_messages:
        yield from (message.role, message.content or "", message.tool_call_id, message.name)
        for part in message.parts:
            yield from (part.type, part.text)
        for call in message.tool_calls:
            yield from (call.id, call.name, call.arguments)
