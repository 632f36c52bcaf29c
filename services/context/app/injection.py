"""Where a directive goes in a message array. Pure: no I/O, and the input is never changed.

`plan_injection` decides once, and describes the change as a splice. Any shape of message can
apply that to its own array, so whatever the splice doesn't touch is never converted or lost.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import StrEnum
from itertools import count, groupby
from typing import TypeVar

from msgspec import Struct

from .base.messages import ROLES, ContentPart, Message, check_bodies
from .base.text import canonical, is_blank
from .errors import WarningName, field_error

M = TypeVar("M")

_BLANK_LINE = "\n\n"
# A merged message can have only one value of each.
_SINGLE_FIELDS = ("tool_call_id", "name", "extra_json")


class Mode(StrEnum):
    SYSTEM_FIRST = "system_first"
    SYSTEM_APPEND = "system_append"
    USER_PREPEND = "user_prepend"


_MODES = {mode.value: mode for mode in Mode}


class InjectRequest(Struct, frozen=True, kw_only=True):
    """The fields mean what those of `InjectDirectiveRequest` do."""

    messages: Sequence[Message]
    directive: str
    mode: str = Mode.SYSTEM_FIRST
    merge_system: bool = False
    skip_if_present: bool = False
    hoist_system: bool = False


class Splice(Struct, frozen=True):
    """One new message takes the place of `messages[start:stop]`, which may be none.

    It has this role and content, and every other field of the messages that it replaces. Content
    is text or a list of parts. In the list, a string is a new text part, and a number is an index
    into the replaced messages' parts, taken together.
    """

    start: int
    stop: int
    role: str
    content: str | Sequence[str | int]
    text_type: str = "text"
    """The type of a new text part, which must suit the parts beside it."""


class Injection(Struct, frozen=True, kw_only=True):
    """The decision: first a new order for the messages, if any, and then a splice, if any."""

    mode: Mode
    warnings: Sequence[str]
    order: Sequence[int] | None
    splice: Splice | None
    index: int | None
    """In the result, of the message that carries the directive."""

    @property
    def changes(self) -> bool:
        return bool(self.order or self.splice)

    @property
    def directive_present(self) -> bool:
        return self.index is not None

    def apply(self, messages: Sequence[M], build: Callable[[Splice, Sequence[M]], M]) -> list[M]:
        """`build` makes the new message, given those that it replaces."""
        result = [messages[index] for index in self.order] if self.order else list(messages)
        if splice := self.splice:
            result[splice.start : splice.stop] = [build(splice, result[splice.start : splice.stop])]
        return result


def inject(
    messages: Sequence[Message],
    directive: str,
    mode: str = "system_first",
    *,
    merge_system: bool = False,
    skip_if_present: bool = False,
    hoist_system: bool = False,
) -> list[Message]:
    """Return a new list that carries the directive. Messages that need no edit are shared.

    `system_first` puts it first, `system_append` after the leading system messages, and
    `user_prepend` inside the first user message. Any other mode means `system_first`.
    `merge_system` makes one message of the directive and the leading system messages.
    `skip_if_present` changes nothing when the directive already is where the mode puts it.
    `hoist_system` moves later system messages to the end of the leading ones.
    """
    request = InjectRequest(
        messages=messages,
        directive=directive,
        mode=mode,
        merge_system=merge_system,
        skip_if_present=skip_if_present,
        hoist_system=hoist_system,
    )
    return plan_injection(request).apply(messages, _build_message)


def plan_injection(request: InjectRequest) -> Injection:
    messages, directive = request.messages, request.directive
    check_bodies(messages, "messages")
    name = canonical(request.mode)
    mode = _MODES.get(name, Mode.SYSTEM_FIRST)
    index = _find(messages, directive, mode) if request.skip_if_present else None
    order = _hoisted(messages) if request.hoist_system else None
    if order:
        messages = [messages[old] for old in order]
        index = None if index is None else order.index(index)
    merging = request.merge_system and mode is not Mode.USER_PREPEND
    block, splice = _leading_block_size(messages), None

    if is_blank(directive) or index is not None:
        if merging and order:  # hoisting is for templates that take only one system message
            splice = _merge(messages[:block], block)
            index = None if index is None else 0
    elif mode is Mode.USER_PREPEND:
        splice = _prepend(messages, directive)
        index = splice.start if splice else None
    else:
        at = 0 if mode is Mode.SYSTEM_FIRST else block
        splice = Splice(at, at, "system", directive)
        if merging:
            own = Message("system", directive)
            splice = _merge([*messages[:at], own, *messages[at:block]], block)
        index = splice.start
    warnings = [WarningName.UNKNOWN_MODE] if name and name not in _MODES else []
    return Injection(mode=mode, warnings=warnings, order=order, splice=splice, index=index)


def as_injected(directive: str, mode: Mode) -> str:
    return f"[DIRECTIVE]: {directive}{_BLANK_LINE}" if mode is Mode.USER_PREPEND else directive


def _hoisted(messages: Sequence[Message]) -> list[int] | None:
    indexes = list(range(len(messages)))
    order = sorted(indexes, key=lambda index: not _is_system(messages[index]))
    return None if order == indexes else order


def _find(messages: Sequence[Message], directive: str, mode: Mode) -> int | None:
    """The message that has the directive where `mode` would have put it, merged or not."""
    if is_blank(directive):
        return None
    if mode is Mode.USER_PREPEND:
        index, prefix = _first_user(messages), as_injected(directive, mode)
        found = index is not None and _edge_text(messages[index], 0).startswith(prefix)
        return index if found else None
    block = _leading_block_size(messages)
    if not block:
        return None
    if mode is Mode.SYSTEM_FIRST:
        text = _edge_text(messages[0], 0)
        return 0 if text == directive or text.startswith(directive + _BLANK_LINE) else None
    text = _edge_text(messages[block - 1], -1)
    return block - 1 if text == directive or text.endswith(_BLANK_LINE + directive) else None


def _prepend(messages: Sequence[Message], directive: str) -> Splice | None:
    index = _first_user(messages)
    if index is None:
        return None
    message, prefix = messages[index], as_injected(directive, Mode.USER_PREPEND)
    if not message.parts:
        return Splice(index, index + 1, message.role, prefix + (message.content or ""))
    parts: list[str | int] = list(range(len(message.parts)))
    parts.insert(_leading_results(message.parts), prefix)
    return Splice(index, index + 1, message.role, parts, _text_type([message]))


def _merge(block: Sequence[Message], replaced: int) -> Splice:
    """Neighbouring texts are joined by a blank line. Parts are kept as they are."""
    for field in _SINGLE_FIELDS:
        if len({getattr(message, field) for message in block} - {""}) > 1:
            rule = "merge_system cannot join system messages in which it differs"
            raise field_error(f"messages[].{field}", rule)
    if not any(message.parts for message in block):
        text = _BLANK_LINE.join(message.content for message in block if message.content)
        return Splice(0, replaced, "system", text)
    parts: list[str | int] = []
    part_indexes = count()
    for has_parts, run in groupby(block, key=lambda message: bool(message.parts)):
        if has_parts:
            parts += (next(part_indexes) for message in run for _ in message.parts)
        elif text := _BLANK_LINE.join(message.content for message in run if message.content):
            parts.append(text)
    return Splice(0, replaced, "system", parts, _text_type(block))


def _text_type(messages: Sequence[Message]) -> str:
    parts = [part for message in messages for part in message.parts]
    if any(map(_is_from_responses, parts)):
        return "input_text"
    return "text" if any(part.type for part in parts) else ""  # Bedrock's parts have no type


def _is_from_responses(part: ContentPart) -> bool:
    if part.type == "input_audio":  # Chat Completions has one too, with its data under that name
        return '"audio_url"' in part.extra_json or '"file_id"' in part.extra_json
    return part.type.startswith("input_")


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
    parts = (
        old_parts[p] if isinstance(p, int) else ContentPart(splice.text_type, p)
        for p in splice.content
    )
    return replace(message, parts=tuple(parts))


def _first_user(messages: Sequence[Message]) -> int | None:
    users = (index for index, message in enumerate(messages) if canonical(message.role) == "user")
    return next(users, None)


def _leading_block_size(messages: Sequence[Message]) -> int:
    for index, message in enumerate(messages):
        if not _is_system(message):
            return index
    return len(messages)


def _is_system(message: Message) -> bool:
    return ROLES.get(canonical(message.role)) == "system"


def _leading_results(parts: Sequence[ContentPart]) -> int:
    """Anthropic rejects a message in which anything comes ahead of its tool results."""
    return next((i for i, part in enumerate(parts) if not part.is_tool_result), len(parts))


def _edge_text(message: Message, edge: int) -> str:
    """The text at the start (0) or the end (-1) of a message, leading tool results aside."""
    parts = message.parts[_leading_results(message.parts) :]
    if parts:
        return parts[edge].text if parts[edge].is_text else ""
    return message.content or ""
