"""Splices a directive into a message array. Pure: no I/O, and the input is never changed."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from itertools import groupby

from .errors import field_error
from .messages import ROLES, ContentPart, Message, check_bodies
from .text import canonical, is_blank

_BLANK_LINE = "\n\n"


class Mode(StrEnum):
    SYSTEM_FIRST = "system_first"
    SYSTEM_APPEND = "system_append"
    USER_PREPEND = "user_prepend"


_MODES = {mode.value: mode for mode in Mode}


def resolve_mode(name: str) -> Mode:
    return _MODES.get(canonical(name), Mode.SYSTEM_FIRST)


def inject(
    messages: Sequence[Message],
    directive: str,
    mode: str = "system_first",
    *,
    merge_system: bool = False,
    skip_if_present: bool = False,
) -> list[Message]:
    """Return a new list that carries the directive. Messages that need no edit are shared.

    `system_first` puts it first, `system_append` after the leading system messages, and
    `user_prepend` inside the first user message. Any other mode means `system_first`.
    `merge_system` makes one message of the directive and the leading system messages.
    `skip_if_present` changes nothing when the directive already is where the mode puts it.
    """
    check_bodies(messages, "messages")
    result = list(messages)
    mode = resolve_mode(mode)
    if is_blank(directive) or (skip_if_present and carries(messages, directive, mode)):
        return result

    if mode is Mode.USER_PREPEND:
        if (index := _first_user(messages)) is not None:
            result[index] = _prepend(messages[index], _prefix(directive))
        return result

    block = _leading_block_size(messages)
    result.insert(0 if mode is Mode.SYSTEM_FIRST else block, Message("system", directive))
    if merge_system and block:
        result[: block + 1] = [_merge(result[: block + 1])]
    return result


def carries(messages: Sequence[Message], directive: str, mode: Mode) -> bool:
    """Whether the directive is where `mode` would have put it, merged or not."""
    if is_blank(directive):
        return False
    if mode is Mode.USER_PREPEND:
        index = _first_user(messages)
        return index is not None and _edge_text(messages[index], 0).startswith(_prefix(directive))
    block = _leading_block_size(messages)
    if not block:
        return False
    if mode is Mode.SYSTEM_FIRST:
        text = _edge_text(messages[0], 0)
        return text == directive or text.startswith(directive + _BLANK_LINE)
    text = _edge_text(messages[block - 1], -1)
    return text == directive or text.endswith(_BLANK_LINE + directive)


def ends_reach(role: str, mode: Mode) -> bool:
    """Whether injection has no need to look beyond a message of this role."""
    return _is_user(role) if mode is Mode.USER_PREPEND else not _is_system(role)


def _is_user(role: str) -> bool:
    return canonical(role) == "user"


def _is_system(role: str) -> bool:
    return ROLES.get(canonical(role)) == "system"


def _first_user(messages: Sequence[Message]) -> int | None:
    for index, message in enumerate(messages):
        if _is_user(message.role):
            return index
    return None


def _leading_block_size(messages: Sequence[Message]) -> int:
    for index, message in enumerate(messages):
        if not _is_system(message.role):
            return index
    return len(messages)


def _prefix(directive: str) -> str:
    return f"[DIRECTIVE]: {directive}{_BLANK_LINE}"


def _leading_results(parts: Sequence[ContentPart]) -> int:
    """Anthropic rejects a message in which anything comes ahead of its tool results."""
    return next((i for i, part in enumerate(parts) if not part.is_tool_result), len(parts))


def _edge_text(message: Message, edge: int) -> str:
    """The text at the start (0) or the end (-1) of a message, leading tool results aside."""
    parts = message.parts[_leading_results(message.parts) :]
    if parts:
        return parts[edge].text if parts[edge].is_text else ""
    return message.content or ""


def _prepend(message: Message, prefix: str) -> Message:
    content, parts = message.content, message.parts
    if parts:
        at = _leading_results(parts)
        parts = (*parts[:at], ContentPart("text", prefix), *parts[at:])
    else:
        content = prefix + (content or "")
    # `replace` would take as long as all the rest of an injection.
    return Message(
        message.role,
        content,
        parts,
        message.tool_calls,
        message.tool_call_id,
        message.name,
        message.extra_json,
    )


def _merge(block: Sequence[Message]) -> Message:
    merged = Message(
        "system",
        tool_calls=tuple(call for message in block for call in message.tool_calls),
        tool_call_id=_only_value(block, "tool_call_id"),
        name=_only_value(block, "name"),
        extra_json=_only_value(block, "extra_json"),
    )
    parts: list[ContentPart] = []
    for has_parts, run in groupby(block, key=lambda message: bool(message.parts)):
        if has_parts:
            parts += (part for message in run for part in message.parts)
        elif text := _BLANK_LINE.join(message.content for message in run if message.content):
            parts.append(ContentPart("text", text))
    if any(message.parts for message in block):
        return replace(merged, parts=tuple(parts))
    return replace(merged, content=parts[0].text)


def _only_value(block: Sequence[Message], field: str) -> str:
    values: set[str] = {getattr(message, field) for message in block} - {""}
    if len(values) > 1:
        raise field_error(
            f"messages[].{field}", "merge_system cannot join system messages in which it differs"
        )
    return values.pop() if values else ""
