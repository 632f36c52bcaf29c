"""Chat messages, wide enough to carry what any provider's client sends."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from .errors import field_error
from .text import canonical

Role = Literal["system", "user", "assistant", "tool"]

# Each role that history may have, and the role that it counts as.
ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}


@dataclass(slots=True)
class ContentPart:
    """One piece of a multi-part message. `extra_json` is carried, never parsed or rendered."""

    type: str = "text"
    text: str = ""
    extra_json: str = ""

    @property
    def is_text(self) -> bool:
        # Gemini's parts have no type.
        return canonical(self.type) in ("text", "")

    @property
    def is_tool_use(self) -> bool:
        return canonical(self.type) == "tool_use"

    @property
    def is_tool_result(self) -> bool:
        return canonical(self.type) == "tool_result"


@dataclass(slots=True)
class ToolCall:
    """An assistant's request to run a tool. `arguments` is opaque text, usually JSON."""

    id: str = ""
    name: str = ""
    arguments: str = ""
    extra_json: str = ""


@dataclass(slots=True)
class Message:
    """One chat turn. It has `content` (None is JSON's null) or `parts`, not both."""

    role: str
    content: str | None = None
    parts: Sequence[ContentPart] = ()
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str = ""
    name: str = ""
    extra_json: str = ""


def check_bodies(messages: Iterable[Message], path: str) -> None:
    """Refuse a message with both content and parts: no provider defines their order."""
    for index, message in enumerate(messages):
        if message.parts and message.content:
            raise field_error(f"{path}[{index}].content", "must be empty when there are parts")
