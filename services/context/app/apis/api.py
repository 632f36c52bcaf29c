"""What an adapter does. The defaults suit an array of messages with string or list content."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, ClassVar, Literal

from ..base.messages import ROLES, Role, label_of
from ..base.text import BLANK_LINE, is_blank
from ..tokens.families import Caching, Family
from .body import Body, Json, as_count, inner, objects, type_of, wrong_type
from .claude import Mismatch, Upkeep
from .common_parts import CLAUDE_BREAKPOINT, REASONING_TYPES, TEXT_TYPES
from .parts import Reading, Slot, Tools
from .signs import Signs
from .vocabulary import Vocabulary


@dataclass(slots=True)
class Stored:
    """What the provider keeps from one request to the next."""

    history: bool = False
    system: Literal["", "as a resource", "in the thread"] = ""
    """Where it has the system prompt, if the body has no say in that."""
    is_thread: bool = False
    """Whether it keeps all that it is sent, and demands the same settings next time."""
    code: bool = False
    """Whether a result may be for code, and not for the model, if its call is not in the body."""


@dataclass(slots=True)
class CacheOptions:
    breakpoint: Json | None = None
    """One on the body as a whole, which stands for one at its end."""
    is_long: bool = False
    """Whether that breakpoint, or the body's options, ask for an hour or more."""
    is_by_hand: bool = False
    """Whether the client places every breakpoint, so that none is implied."""


@dataclass(slots=True)
class Reply:
    """What the body asks of the model."""

    tokens: int
    """The most, or 0."""
    thinking: str = ""
    """The type of Claude's thinking, if any."""
    is_summary: bool = False
    is_json: bool = False
    """If so, the provider refuses the body unless a message has that word."""


@dataclass(slots=True, kw_only=True)
class Layout:
    """A body's conversation, still encoded, and what its other keys say about it."""

    model: str
    system: Json | None
    """A system prompt that the API keeps outside its array, as a message."""
    items: list[bytes]
    reply: Reply
    stored: Stored = field(default_factory=Stored)
    cache: CacheOptions = field(default_factory=CacheOptions)
    upkeep: Upkeep = ""
    model_in_path: bool = False
    """Whether the model is named in the request's path, so that the caller has to tell us."""
    keeps_reasoning: bool | None = None
    """Whether the reasoning of earlier turns is billed, if the body says."""
    low_resolution: bool = False
    """Whether it asks for its media to be read at a low resolution."""


class Api(ABC):
    """Each subclass is one API, and the only code that knows its keys. None has any state."""

    name: str
    vendor: str
    """Whose billing rules to assume for a model that we don't know."""
    vocabulary: Vocabulary
    items_key, content_key = "messages", "content"
    system_key: str | None = None
    signs: Signs
    paths: tuple[str, ...]
    """Patterns for the ends of its HTTP paths. The model is the group `model`; or `any_model`, on a
    path that other APIs share; or `deployment`, where the body's own model is the better guide.
    The group `summary` marks a request for one."""
    reply_keys: tuple[str, ...]
    tool_keys: tuple[str, ...]
    """The keys that decide what the tools cost."""
    other_keys: tuple[str, ...]
    setting_paths: tuple[str, ...]
    """The choice of tool, thinking and effort. A change in one of them costs the prompt cache."""
    sdk_names: ClassVar[Mapping[str, str]] = {}
    """The keyword by which its SDK takes a key, where the two differ. We only read those keys."""
    part_keys: tuple[str, ...] = ("content",)
    """Where an item has lists of parts."""
    text_type: str | None = "text"
    takes_strings = True
    """Whether a message's content may be a string, and not only a list of parts."""
    is_widely_copied = False
    """Whether other vendors' servers copy it, and hand its messages to a model as they come."""
    may_pause = False
    """Whether the model's turn may pause, and must then be resumed with the same settings."""
    takes_text_after_results = True
    """Whether a new text part may follow results in one message."""

    @property
    def prompt_keys(self) -> tuple[str, ...]:
        """The array's comes first."""
        return (self.items_key, self.system_key) if self.system_key else (self.items_key,)

    @property
    def keys(self) -> list[str]:
        """All of a body's keys that the adapter reads, but for the model."""
        return [*self.prompt_keys, *self.tool_keys, *self.reply_keys, *self.other_keys]

    def claims(self, body: bytes) -> bool:
        """Whether a body that came on a shared path is this API's."""
        return False

    # Reading

    def layout(self, body: Body, model: str) -> Layout:
        """`model` is the one that the caller names, if any."""
        body.check_case(["model", *self.keys])
        body.check_depth(but=(self.items_key, "tools"))
        asked = (as_count(body.get(key)) for key in self.reply_keys if key in body)
        return Layout(
            model=body.get("model", str) or "",
            system=self.system(body),
            items=self.items(body),
            reply=Reply(next((count for count in asked if count is not None), 0)),
        )

    def system(self, body: Body) -> Json | None:
        system = body.get(self.system_key, str, list) if self.system_key else None
        return self.message("system", system) if system else None

    def items(self, body: Body) -> list[bytes]:
        if (array := body.items(self.items_key)) is None:
            raise wrong_type(f"body.{self.items_key}", body.get(self.items_key), list)
        return array

    @abstractmethod
    def tools(self, body: Body) -> Tools: ...

    @abstractmethod
    def read(self, item: Json, path: str) -> Reading: ...

    def role_of(self, item: Json) -> Role | None:
        return message_role(item)

    def lacks_role(self, item: Json) -> bool:
        """Whether it should have a role, and has none that we know."""
        return self.role_of(item) is None

    def text_of(self, part: object) -> str | None:
        """Of a part that is plain text."""
        text, types = inner(part, "text"), TEXT_TYPES if self.text_type else ("",)
        return text if type_of(part) in types and isinstance(text, str) else None

    # Writing

    def write_system(self, body: Body, message: Json | None) -> None:
        assert self.system_key
        body.set(self.system_key, message and message[self.content_key])

    def write_items(self, body: Body, items: list[bytes]) -> None:
        body.set_items(self.items_key, items)

    def message(self, role: str, content: object) -> Json:
        if isinstance(content, str) and not self.takes_strings:
            content = [self.text_part(content)] if content else []
        return {"role": role, self.content_key: content}

    def text_part(self, text: str) -> Json:
        return {"type": self.text_type, "text": text} if self.text_type else {"text": text}

    def guarded_part(self, text: str) -> Json:
        """A text part that a guardrail assesses even where it skips others."""
        return self.text_part(text)

    def append(self, slot: Slot, text: str) -> None:
        if isinstance(slot.value, list):
            slot.value.append(self.text_part(text))
        else:
            slot.value = f"{slot.value}{BLANK_LINE}{text}" if slot.value else text

    def with_texts_joined(self, parts: list[Any]) -> list[Any]:
        """Each run of text parts as one, with the other keys of all of them."""
        joined = []
        for is_text, group in groupby(parts, lambda part: self.text_of(part) is not None):
            run = list(group)
            if is_text:
                keys = {key: value for part in run for key, value in part.items()}
                run = [keys | {"text": BLANK_LINE.join(part["text"] for part in run)}]
            joined += run
        return joined

    def clear(self, slot: Slot, placeholder: str) -> None:
        slot.value = [self.text_part(placeholder)] if isinstance(slot.value, list) else placeholder

    def as_parts(self, slot: Slot) -> list[Json]:
        """Turns string content into a list. Providers reject a part whose text is blank."""
        if not isinstance(slot.value, list):
            slot.value = [] if is_blank(slot.value or "") else [self.text_part(slot.value)]
        return objects(slot.value)

    # The directive

    def is_plain_system(self, item: Json) -> bool:
        """Whether it is a system message that loses nothing by being merged or moved."""
        return self.role_of(item) == "system"

    def fits_system_field(self, item: Json, *, is_new: bool) -> bool:
        """Whether a leading system message goes in `system_key`. `is_new`: we made it."""
        return False

    def precedes_text(self, part: object) -> bool:
        """Whether text that is added to a user message must come after this part of it."""
        return False

    # The model's rules

    def caching(self, family: Family) -> Caching:
        """The family's rule, or `prefix` if this API can't spell its breakpoints."""
        return "prefix"

    def add_breakpoint(
        self, item: Json, family: Family, point: Json | None, *, before_end: bool
    ) -> bool:
        """Puts one on the last part that can carry it, and says whether there was such a part.

        `point` is a breakpoint that was taken from elsewhere. `before_end` passes over the last
        result, since text will be added inside it.
        """
        return False

    def remove_breakpoint(self, body: Body) -> None:
        """Removes the one that is on the body as a whole."""
        body.set(CLAUDE_BREAKPOINT, None)

    def bind_loosely(self, body: Body, *, may_edit: bool) -> Mismatch:
        """How to have the provider drop bound thinking that no longer matches, not answer 400."""
        return Mismatch("cannot ask")

    def without_reasoning(self, item: Json) -> Json | None:
        """None if nothing else is left of it."""
        if isinstance(content := item.get(self.content_key), list):
            item[self.content_key] = [p for p in content if type_of(p) not in REASONING_TYPES]
        return item if item.get(self.content_key) else None


def message_role(item: Json) -> Role | None:
    role = item.get("role")
    return (ROLES.get(role) or ROLES.get(label_of(role))) if isinstance(role, str) else None


def content_of(item: Json, path: str, key: str = "content") -> Sequence[Json]:
    """The parts that are objects. Content must be a string, a list or null."""
    content = item.get(key)
    if content is not None and not isinstance(content, (str, list)):
        raise wrong_type(f"{path}.{key}", content, str, list)
    return objects(content)
