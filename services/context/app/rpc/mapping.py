"""Protobuf messages to plain values, and back."""

from collections.abc import Iterable, Sequence

from ibex.context.v1 import context_pb2 as pb

from ..memories import ScoredMemory
from ..messages import ContentPart, Message, ToolCall


def read_message(message: pb.Message) -> Message:
    parts, calls = message.parts, message.tool_calls
    return Message(
        message.role,
        message.content or ("" if message.HasField("content") else None),
        [ContentPart(p.type, p.text, p.extra_json) for p in parts] if parts else (),
        [ToolCall(c.id, c.name, c.arguments, c.extra_json) for c in calls] if calls else (),
        message.tool_call_id,
        message.name,
        message.extra_json,
    )


def read_memories(memories: Iterable[pb.ScoredMemory]) -> list[ScoredMemory]:
    return [
        ScoredMemory(
            m.memory_id, m.content, m.category, m.score or (0.0 if m.HasField("score") else 1.0)
        )
        for m in memories
    ]


def write_edits(
    originals: Sequence[pb.Message], before: Sequence[Message], after: Sequence[Message]
) -> list[pb.Message]:
    """Turn `after`, an edit of `before`, into protobuf, given what `before` was read from.

    Plain values can't hold fields that this version doesn't know, so whatever survived the edit
    is taken from its original, and the one new message starts as the originals that it replaces.
    """
    pairs = list(zip(before, originals, strict=True))
    original_of = {id(message): original for message, original in pairs}
    kept = set(map(id, after))
    replaced = [(message, original) for message, original in pairs if id(message) not in kept]
    return [
        original_of[id(message)] if id(message) in original_of else _rewrite(message, replaced)
        for message in after
    ]


def _rewrite(message: Message, replaced: Iterable[tuple[Message, pb.Message]]) -> pb.Message:
    result = pb.Message()
    original_parts: dict[int, pb.ContentPart] = {}
    for old, original in replaced:
        result.MergeFrom(original)
        original_parts.update(zip(map(id, old.parts), original.parts, strict=True))
    result.role = message.role
    if message.content is None:
        result.ClearField("content")
    else:
        result.content = message.content
    result.ClearField("parts")
    result.parts.extend(
        original_parts.get(id(part)) or pb.ContentPart(type=part.type, text=part.text)
        for part in message.parts
    )
    return result
