"""What the three APIs have in common: an array of messages, each with string or list content."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import ContextError, field_error
from ..messages import ROLES, Role, label_of
from ..text import is_blank
from ..tokens.families import Family
from .billing import Tools
from .body import Body, Json, wrong_type
from .content import type_of

Slot = tuple[Json, str]
"""An object and one of its keys."""

TEXT_TYPES = ("text", "input_text", "output_text")
BLANK_LINE = "\n\n"


@dataclass(slots=True)
class Shape:
    """An item's place in the conversation. An id that is missing is empty."""

    role: Role
    """`user` is a person's message, and `tool` is anything else that follows an assistant's."""
    calls: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    results: list[Slot] = field(default_factory=list)
    """The values that a placeholder may replace."""
    is_summary: bool = False
    """Whether it stands for history that the provider has already removed."""

    @property
    def filled_results(self) -> list[Slot]:
        return [(holder, key) for holder, key in self.results if holder.get(key)]


class Api(ABC):
    """Each subclass is one API. None has any state."""

    name: str
    vendor: str
    items_key = "messages"
    system_key: str | None = None
    """Where the API keeps a system prompt outside its array."""
    foreign_keys: tuple[str, ...]
    """Keys that show a body to be another API's."""
    reply_keys: tuple[str, ...]
    tool_keys: tuple[str, ...]
    """The keys that decide what `tools` costs."""
    text_type = "text"
    takes_text_input = False
    """Whether the array may be absent, or a string that stands for one user message."""

    def check(self, body: Body) -> None:
        for key in ("contents", *self.foreign_keys):
            if key in body:
                raise self.foreign(f"`{key}`", "body")

    def foreign(self, what: str, path: str) -> ContextError:
        whose = "Gemini's API" if what == "`contents`" else "another API"
        return field_error(path, f"has {what}, which belongs to {whose} and not to {self.name}")

    def reply_tokens(self, body: Body) -> int:
        """The longest reply that the body asks for, or 0."""
        asked = (body.get(key) for key in self.reply_keys)
        return next((max(0, value) for value in asked if isinstance(value, int)), 0)

    def history_on_provider(self, body: Body) -> bool:
        return False

    def keeps_reasoning(self, body: Body, family: Family) -> bool:
        """Whether the reasoning of earlier turns is still billed."""
        return family.keeps_reasoning

    @abstractmethod
    def tools(self, body: Body) -> Tools: ...

    @abstractmethod
    def shape(self, item: Json, path: str) -> Shape: ...

    def is_plain_system(self, item: Json) -> bool:
        """Whether it is a system message that loses nothing by being merged or moved."""
        return message_role(item) == "system" and type_of(item) in ("message", "")

    def fits_system_field(self, item: Json, *, is_new: bool) -> bool:
        """Whether a leading system message goes in `system_key`. `is_new`: the injector made it."""
        return False

    def text_part(self, text: str) -> Json:
        return {"type": self.text_type, "text": text}

    def text_slot(self, item: Json) -> Slot | None:
        """Where text goes to follow all else in a user message or a tool result, if anywhere."""
        return (item, "content") if message_role(item) in ("user", "tool") else None

    def append_text(self, slot: Slot, text: str) -> None:
        holder, key = slot
        content = holder.get(key)
        if isinstance(content, list):
            content.append(self.text_part(text))
        else:
            holder[key] = f"{content}{BLANK_LINE}{text}" if content else text

    def as_parts(self, slot: Slot) -> list[Any]:
        """Turns string content into a list. Providers reject a part whose text is blank."""
        holder, key = slot
        content = holder.get(key)
        if not isinstance(content, list):
            holder[key] = [] if is_blank(content or "") else [self.text_part(str(content))]
        parts: list[Any] = holder[key]
        return parts


def message_role(item: Json) -> Role | None:
    role = item.get("role")
    return ROLES.get(label_of(role)) if isinstance(role, str) else None


def content_of(item: Json, path: str, key: str = "content") -> Sequence[Json]:
    """The parts that are objects. Content must be a string, a list or null."""
    content = item.get(key)
    if not isinstance(content, str | list | None):
        raise wrong_type(f"{path}.{key}", content, str, list)
    return objects(content)


def objects(value: object) -> list[Json]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def inner(value: object, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None


def string_at(value: Json, *keys: str) -> str:
    return next((value[key] for key in keys if isinstance(value.get(key), str)), "")


def is_text_part(part: object) -> bool:
    return type_of(part) in TEXT_TYPES and isinstance(inner(part, "text"), str)
