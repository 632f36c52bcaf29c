"""Where a directive goes in a message array. Pure: no I/O, and the input is never changed.

`plan_injection` decides once, and describes the change as a `Splice`. Any shape of message can
apply that to its own array, so whatever the splice doesn't touch is never converted or lost.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import count, groupby
from typing import TypeVar

from .errors import field_error
from .messages import ROLES, ContentPart, Message, check_bodies
from .text import canonical, is_blank

M = TypeVar("M")

_BLANK_LINE = "\n\n"
# A merged message can have only one value of each.
_SINGLE_FIELDS = ("tool_call_id", "name", "extra_json")


class Mode(StrEnum):
    SYSTEM_FIRST = "system_first"
    SYSTEM_APPEND = "system_append"
    USER_PREPEND = "user_prepend"


_MODES = {mode.value: mode for mode in Mode}


@dataclass(frozen=True, slots=True, kw_only=True)
class InjectRequest:
    """The fields mean what those of `InjectDirectiveRequest` do."""

    messages: Sequence[Message]
    directive: str
    mode: str = Mode.SYSTEM_FIRST
    merge_system: bool = False
    skip_if_present: bool = False


@dataclass(frozen=True, slots=True)
class Splice:
    """One new message takes the place of `messages[start:stop]`, which may be none.

    It has this role and content, and every other field of the messages that it replaces. Content
    is text or a list of parts. In the list, a string is a new text part, and a number is an index
    into the replaced messages' parts, taken together.
    """

    start: int
    stop: int
    role: str
    content: str | Sequence[str | int]

    def apply(self, messages: Sequence[M], build: Callable[["Splice", Sequence[M]], M]) -> list[M]:
        """`build` makes the new message, given those that it replaces."""
        new = build(self, messages[self.start : self.stop])
        return [*messages[: self.start], new, *messages[self.stop :]]


@dataclass(frozen=True, slots=True)
class Injection:
    """The decision. With no splice, the array stays as it is."""

    mode: Mode
    splice: Splice | None
    directive_present: bool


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
    request = InjectRequest(
        messages=messages,
        directive=directive,
        mode=mode,
        merge_system=merge_system,
        skip_if_present=skip_if_present,
    )
    splice = plan_injection(request).splice
    return splice.apply(list(messages), _build_message) if splice else list(messages)


def plan_injection(request: InjectRequest) -> Injection:
    messages, directive = request.messages, request.directive
    check_bodies(messages, "messages")
    mode = _MODES.get(canonical(request.mode), Mode.SYSTEM_FIRST)
    if is_blank(directive):
        return Injection(mode, None, directive_present=False)
    if request.skip_if_present and _carries(messages, directive, mode):
        return Injection(mode, None, directive_present=True)
    if mode is Mode.USER_PREPEND:
        splice = _prepend(messages, directive)
        return Injection(mode, splice, directive_present=splice is not None)

    block = _leading_block_size(messages)
    at = 0 if mode is Mode.SYSTEM_FIRST else block
    if request.merge_system:
        content = _merge([*messages[:at], Message("system", directive), *messages[at:block]])
        return Injection(mode, Splice(0, block, "system", content), directive_present=True)
    return Injection(mode, Splice(at, at, "system", directive), directive_present=True)


def _carries(messages: Sequence[Message], directive: str, mode: Mode) -> bool:
    """Whether the directive is where `mode` would have put it, merged or not."""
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


def _prepend(messages: Sequence[Message], directive: str) -> Splice | None:
    index = _first_user(messages)
    if index is None:
        return None
    message = messages[index]
    if not message.parts:
        return Splice(index, index + 1, message.role, _prefix(directive) + (message.content or ""))
    parts: list[str | int] = list(range(len(message.parts)))
    parts.insert(_leading_results(message.parts), _prefix(directive))
    return Splice(index, index + 1, message.role, parts)


def _merge(block: Sequence[Message]) -> str | list[str | int]:
    """Neighbouring texts are joined by a blank line. Parts are kept as they are."""
    for field in _SINGLE_FIELDS:
        if len({getattr(message, field) for message in block} - {""}) > 1:
            rule = "merge_system cannot join system messages in which it differs"
            raise field_error(f"messages[].{field}", rule)
    if not any(message.parts for message in block):
        return _BLANK_LINE.join(message.content for message in block if message.content)
    parts: list[str | int] = []
    part_indexes = count()
    for has_parts, run in groupby(block, key=lambda message: bool(message.parts)):
        if has_parts:
            parts += (next(part_indexes) for message in run for _ in message.parts)
        elif text := _BLANK_LINE.join(message.content for message in run if message.content):
            parts.append(text)
    return parts


def _build_message(splice: Splice, replaced: Sequence[Message]) -> Message:
    if splice.role == "system":
        message = Message("system", tool_calls=tuple(c for m in replaced for c in m.tool_calls))
        for field in _SINGLE_FIELDS:
            setattr(message, field, max((getattr(old, field) for old in replaced), default=""))
    else:
        [message] = replaced
    if isinstance(splice.content, str):
        return replace(message, content=splice.content)
    old_parts = [part for old in replaced for part in old.parts]
    parts = (old_parts[p] if isinstance(p, int) else ContentPart("text", p) for p in splice.content)
    return replace(message, parts=tuple(parts))


def _first_user(messages: Sequence[Message]) -> int | None:
    users = (index for index, message in enumerate(messages) if canonical(message.role) == "user")
    return next(users, None)


def _leading_block_size(messages: Sequence[Message]) -> int:
    for index, message in enumerate(messages):
        if ROLES.get(canonical(message.role)) != "system":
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
