"""What the service refuses before it does any work: mixed-up tenants, and requests too large."""

from collections.abc import Iterator, Sequence

from ..assembly import AssembleRequest
from ..chat.measuring import LimitCheck
from ..chat.values import PrepareRequest
from ..errors import ContextError, Reason, field_error
from ..messages import Message
from ..settings import PREFIX, Settings
from .calls import Envelope

_LONGEST_USER_ID = 256


def check_envelope(envelope: Envelope, settings: Settings) -> None:
    _check_principal(envelope)
    if len(envelope.user_id.encode()) > _LONGEST_USER_ID:
        raise field_error("user_id", f"may have up to {_LONGEST_USER_ID} bytes")
    for count, path, setting in (
        (envelope.counts.messages, envelope.messages_path, "max_messages"),
        (envelope.counts.memories, "memories", "max_memories"),
        (envelope.counts.tool_schemas, "tool_schemas", "max_tool_schemas"),
    ):
        if count and count > getattr(settings, setting):
            raise over_limit(path, setting, settings)


def check_parts(messages: Sequence[Message], path: str, settings: Settings) -> None:
    if sum(len(m.parts) + len(m.tool_calls) for m in messages) > settings.max_parts:
        raise over_limit(f"{path}[].parts and tool_calls", "max_parts", settings)


def check_text(request: AssembleRequest, size: int, settings: Settings) -> None:
    """`size` is that of the encoded request, which its text cannot exceed."""
    limit = settings.max_text_bytes
    if size > limit and sum(len(text.encode()) for text in _texts(request)) > limit:
        raise over_limit("request text", "max_text_bytes", settings)


def body_limits(request: PrepareRequest, settings: Settings, for_bodies: Settings) -> LimitCheck:
    """The limits on a provider's body, which can be checked only as it is read."""
    texts = [m.memory_id + m.content + m.category for m in request.options.get("memories", ())]
    texts.append(request.options.get("directive") or "")
    other_text = sum(len(text.encode()) for text in texts)
    if other_text > settings.max_text_bytes:
        raise over_limit("request text", "max_text_bytes", settings)

    def check(path: str, setting: str, amount: int) -> None:
        if amount + other_text * (setting == "max_text_bytes") > getattr(for_bodies, setting):
            raise over_limit(path, setting, for_bodies)

    return check


def over_limit(path: str, setting: str, settings: Settings) -> ContextError:
    rule = f"is over the limit of {getattr(settings, setting):,} ({PREFIX}{setting.upper()})"
    return field_error(path, rule, Reason.LIMIT_EXCEEDED)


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
