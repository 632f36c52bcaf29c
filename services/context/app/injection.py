"""Where a directive goes in a message array. It does no I/O, and returns a new array.

The rules are written once, for messages in any form. A `Dialect` reads and writes one form, so no
message is converted, and nothing that we don't know of can be lost.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from itertools import chain, groupby, takewhile
from typing import Any, Generic, TypeVar

from msgspec import Struct

from .base.messages import ROLES, ContentPart, Message, check_bodies
from .base.text import BLANK_LINE, canonical, is_blank
from .errors import WarningName, field_error

M = TypeVar("M")

Content = str | list[Any]
"""A text, or a list of parts that is not empty."""


class Mode(StrEnum):
    SYSTEM_FIRST = "system_first"
    SYSTEM_APPEND = "system_append"
    USER_PREPEND = "user_prepend"


_MODES = {mode.value: mode for mode in Mode}


class Dialect(ABC, Generic[M]):
    @abstractmethod
    def is_system(self, message: M) -> bool:
        """Whether it may be moved and merged as a system message."""

    @abstractmethod
    def is_user(self, message: M) -> bool:
        """Whether a directive may go inside it."""

    @abstractmethod
    def content_of(self, message: M) -> Content: ...

    @abstractmethod
    def labels_of(self, message: M) -> Mapping[str, str]:
        """The fields of which a merged message can have only one value."""

    @abstractmethod
    def text_of(self, part: Any) -> str | None: ...

    @abstractmethod
    def ahead_of_text(self, parts: Sequence[Any]) -> int:
        """How many must stay first. Anthropic rejects anything ahead of a message's results."""

    @abstractmethod
    def text_maker(self, beside: Sequence[Any]) -> Callable[[str], Any]:
        """Makes text parts that suit these others."""

    @abstractmethod
    def system_message(self, merged: Sequence[M]) -> M:
        """It has no content yet, and all the other fields of those that it replaces."""

    @abstractmethod
    def with_content(self, message: M, content: Content) -> M: ...


class InjectRequest(Struct, Generic[M], frozen=True, kw_only=True):
    """The other fields mean what those of `InjectDirectiveRequest` do."""

    dialect: Dialect[M]
    messages: Sequence[M]
    directive: str
    mode: str = Mode.SYSTEM_FIRST
    merge_system: bool = False
    skip_if_present: bool = False
    hoist_system: bool = False


class Injection(Struct, Generic[M], frozen=True, kw_only=True):
    messages: list[M]
    index: int | None
    """Of the message that carries the directive."""
    changed: bool
    mode: Mode
    warnings: Sequence[str]
    last_hoisted: M | None

    @property
    def directive_present(self) -> bool:
        return self.index is not None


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
    check_bodies(messages, "messages")
    request = InjectRequest(
        dialect=Messages(),
        messages=messages,
        directive=directive,
        mode=mode,
        merge_system=merge_system,
        skip_if_present=skip_if_present,
        hoist_system=hoist_system,
    )
    return injected(request).messages


def injected(request: InjectRequest[M]) -> Injection[M]:
    array, directive = Array(request.dialect, request.messages), request.directive
    mode = _MODES.get(name := canonical(request.mode), Mode.SYSTEM_FIRST)
    is_present = request.skip_if_present and array.has(directive, mode)
    index = array.place_for(mode) if is_present else None
    hoisted = array.hoist() if request.hoist_system else []
    merges = request.merge_system and mode is not Mode.USER_PREPEND
    is_added = not (is_present or is_blank(directive))
    if is_added and mode is Mode.USER_PREPEND:
        index = array.prepend(as_injected(directive, mode))
    elif is_added:
        index = array.add_system_text(directive, mode, merge=merges)
    elif is_present and mode is Mode.USER_PREPEND:
        index = array.place_for(mode)  # hoisting may have moved it
    elif merges and hoisted:  # hoisting is for templates that take only one system message
        array.add_system_text("", mode, merge=True)
        index = 0 if is_present else None
    return Injection(
        messages=array.messages,
        index=index,
        changed=bool(hoisted) or (is_added and index is not None),
        mode=mode,
        warnings=[WarningName.UNKNOWN_MODE] if name and name not in _MODES else [],
        last_hoisted=hoisted[-1] if hoisted else None,
    )


def as_injected(directive: str, mode: Mode) -> str:
    return f"[DIRECTIVE]: {directive}{BLANK_LINE}" if mode is Mode.USER_PREPEND else directive


class Array(Generic[M]):
    """A list of its own, to edit. An edit that adds text returns the index of its message."""

    def __init__(self, dialect: Dialect[M], messages: Sequence[M]) -> None:
        self._dialect, self.messages = dialect, list(messages)

    def place_for(self, mode: Mode) -> int | None:
        """The message that would have the directive, if this mode had been applied before."""
        if mode is Mode.USER_PREPEND:
            users = (at for at, one in enumerate(self.messages) if self._dialect.is_user(one))
            return next(users, None)
        if not (opening := self._opening()):
            return None
        return 0 if mode is Mode.SYSTEM_FIRST else len(opening) - 1

    def has(self, directive: str, mode: Mode) -> bool:
        """Whether it is where the mode puts it, alone or merged with other text."""
        if is_blank(directive) or (at := self.place_for(mode)) is None:
            return False
        text = self._edge_text(self.messages[at], -1 if mode is Mode.SYSTEM_APPEND else 0)
        if mode is Mode.USER_PREPEND:
            return text.startswith(as_injected(directive, mode))
        if mode is Mode.SYSTEM_FIRST:
            return text == directive or text.startswith(directive + BLANK_LINE)
        return text == directive or text.endswith(BLANK_LINE + directive)

    def hoist(self) -> list[M]:
        """Moves later system messages to the end of the opening ones, and returns them."""
        is_system = self._dialect.is_system
        later = list(filter(is_system, self.messages[len(self._opening()) :]))
        self.messages.sort(key=is_system, reverse=True)
        return later

    def prepend(self, text: str) -> int | None:
        """To the first user message, if there is one."""
        if (at := self.place_for(Mode.USER_PREPEND)) is None:
            return None
        dialect, message = self._dialect, self.messages[at]
        if isinstance(content := dialect.content_of(message), str):
            content = text + content
        else:
            ahead = dialect.ahead_of_text(content)
            content = [*content[:ahead], dialect.text_maker(content)(text), *content[ahead:]]
        self.messages[at] = dialect.with_content(message, content)
        return at

    def add_system_text(self, text: str, mode: Mode, *, merge: bool) -> int:
        dialect, opening = self._dialect, self._opening()
        at = 0 if mode is Mode.SYSTEM_FIRST else len(opening)
        if not merge:
            self.messages.insert(at, dialect.with_content(dialect.system_message([]), text))
            return at
        self._check_labels(opening)
        contents = list(map(dialect.content_of, opening))
        content = self._joined([*contents[:at], text, *contents[at:]])
        merged = dialect.with_content(dialect.system_message(opening), content)
        self.messages[: len(opening)] = [merged]
        return 0

    def _opening(self) -> list[M]:
        return list(takewhile(self._dialect.is_system, self.messages))

    def _check_labels(self, merged: Sequence[M]) -> None:
        labels = list(map(self._dialect.labels_of, merged))
        for field in labels[0] if labels else ():
            if len({one[field] for one in labels} - {""}) > 1:
                rule = "merge_system cannot join system messages in which it differs"
                raise field_error(f"messages[].{field}", rule)

    def _joined(self, contents: list[Any]) -> Content:
        """Neighbouring texts are joined by a blank line. Parts are kept as they are."""
        old_parts = [part for one in contents if not isinstance(one, str) for part in one]
        if not old_parts:
            return BLANK_LINE.join(filter(None, contents))
        parts, text_part = list[Any](), self._dialect.text_maker(old_parts)
        for is_text, run in groupby(contents, key=lambda content: isinstance(content, str)):
            if not is_text:
                parts += chain.from_iterable(run)
            elif text := BLANK_LINE.join(filter(None, run)):
                parts.append(text_part(text))
        return parts

    def _edge_text(self, message: M, edge: int) -> str:
        """At its start (0) or its end (-1), apart from what must stay ahead of any text."""
        if isinstance(content := self._dialect.content_of(message), str):
            return content
        parts = content[self._dialect.ahead_of_text(content) :]
        return (self._dialect.text_of(parts[edge]) or "") if parts else ""


class Messages(Dialect[Any]):
    """Of `Message`. Its protobuf twin has the same fields, and so is read in the same way."""

    part: Callable[..., Any] = ContentPart

    def is_system(self, message: Message) -> bool:
        return ROLES.get(canonical(message.role)) == "system"

    def is_user(self, message: Message) -> bool:
        return canonical(message.role) == "user"

    def content_of(self, message: Message) -> Content:
        return list(message.parts) or message.content or ""

    def labels_of(self, message: Message) -> Mapping[str, str]:
        return {name: getattr(message, name) for name in ("tool_call_id", "name", "extra_json")}

    def text_of(self, part: ContentPart) -> str | None:
        return part.text if ContentPart(part.type).is_text else None

    def ahead_of_text(self, parts: Sequence[ContentPart]) -> int:
        return len(list(takewhile(lambda part: ContentPart(part.type).is_tool_result, parts)))

    def text_maker(self, beside: Sequence[ContentPart]) -> Callable[[str], Any]:
        kind = "text" if any(part.type for part in beside) else ""  # Bedrock's have no type
        kind = "input_text" if any(map(_is_from_responses, beside)) else kind
        return lambda text: self.part(type=kind, text=text)

    def system_message(self, merged: Sequence[Any]) -> Any:
        labels: Any = {
            key: one for old in merged for key, one in self.labels_of(old).items() if one
        }
        calls = tuple(call for old in merged for call in old.tool_calls)
        return Message("system", tool_calls=calls, **labels)

    def with_content(self, message: Any, content: Content) -> Any:
        if isinstance(content, str):
            return replace(message, content=content)
        return replace(message, parts=tuple(content))


def _is_from_responses(part: ContentPart) -> bool:
    if part.type == "input_audio":  # Chat Completions has one too, with its data under that name
        return '"audio_url"' in part.extra_json or '"file_id"' in part.extra_json
    return part.type.startswith("input_")
