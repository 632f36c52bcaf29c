"""How large a request or a reply may be."""

from collections.abc import Iterator, Sequence

from ibex.context.v1 import context_pb2 as pb

from ..errors import ContextError, Reason, field_error
from ..settings import PREFIX, Settings


def over_limit(path: str, setting: str, settings: Settings) -> ContextError:
    rule = f"is over the limit of {getattr(settings, setting):,} ({PREFIX}{setting.upper()})"
    return field_error(path, rule, Reason.LIMIT_EXCEEDED)


def check_assemble(request: pb.AssembleContextRequest, size: int, settings: Settings) -> None:
    """`size` is that of the encoded request, which spares a small one the slower checks."""
    _check_messages(request.recent_messages, "recent_messages", size, settings)
    if len(request.memories) > settings.max_memories:
        raise over_limit("memories", "max_memories", settings)
    if len(request.tool_schemas) > settings.max_tool_schemas:
        raise over_limit("tool_schemas", "max_tool_schemas", settings)
    limit = settings.max_text_bytes
    if size > limit and sum(len(text.encode()) for text in _texts(request)) > limit:
        raise over_limit("request text", "max_text_bytes", settings)


def check_inject(request: pb.InjectDirectiveRequest, size: int, settings: Settings) -> None:
    _check_messages(request.messages, "messages", size, settings)


def check_reply(reply: bytes, settings: Settings) -> bytes:
    if len(reply) > settings.max_message_bytes:
        raise over_limit("reply", "max_message_bytes", settings)
    return reply


def _check_messages(
    messages: Sequence[pb.Message], path: str, size: int, settings: Settings
) -> None:
    if len(messages) > settings.max_messages:
        raise over_limit(path, "max_messages", settings)
    limit = settings.max_parts
    if size > limit and sum(len(m.parts) + len(m.tool_calls) for m in messages) > limit:
        raise over_limit(f"{path}[].parts and tool_calls", "max_parts", settings)


def _texts(request: pb.AssembleContextRequest) -> Iterator[str]:
    """All that could be rendered, which `extra_json` never is."""
    yield request.directive
    yield from request.tool_schemas
    for memory in request.memories:
        yield from (memory.memory_id, memory.content, memory.category)
    for message in request.recent_messages:
        yield from (message.role, message.content, message.tool_call_id, message.name)
        for part in message.parts:
            yield from (part.type, part.text)
        for call in message.tool_calls:
            yield from (call.id, call.name, call.arguments)
