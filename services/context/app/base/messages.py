"""Chat messages, wide enough to carry what any provider's client sends."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ..errors import field_error
from .text import canonical

Role = Literal["system", "user", "assistant", "tool"]
Action = Literal["clipped", "cleared", "dropped", "escaped"]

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
# Some open models' names for `tool`. They are shown as that, so they are not labels of their own.
TOOL_ALIASES = ("observation", "ipython")


@dataclass(slots=True)
class ContentPart:
    """One piece of a multi-part message. `extra_json` is carried, and never rendered."""

    type: str = "text"
    text: str = ""
    extra_json: str = ""

    @property
    def is_text(self) -> bool:
        # Gemini's parts have no type.
        return canonical(self.type) in ("text", "input_text", "output_text", "")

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


@dataclass(frozen=True, slots=True)
class MessageEdit:
    """What was done to a message. `index` is its place in the array as it was sent."""

    index: int
    action: Action
    tokens_saved: int


def label_of(role: str) -> str:
    role = canonical(role)
    return "tool" if role in TOOL_ALIASES else role


def role_of(message: Message) -> Role:
    """The formatter has already refused any other role, unless the message is empty."""
    return ROLES.get(label_of(message.role), "user")


def check_bodies(messages: Iterable[Message], path: str) -> None:
    """Refuse a message with both content and parts: no provider defines their order."""
    for index, message in enumerate(messages):
        if message.parts and message.content:
            raise field_error(f"{path}[{index}].content", "must be empty when there are parts")
