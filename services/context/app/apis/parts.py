"""What an adapter finds in a body, in terms that are the same for every API.

A part points into the decoded item that it was read from, so editing the part edits that item.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from ..messages import Role
from .body import Json, compact


@dataclass(slots=True, eq=False)
class Slot:
    """A place in an object or a list."""

    holder: Any
    key: str | int

    @property
    def value(self) -> Any:
        return self.holder.get(self.key) if isinstance(self.key, str) else self.holder[self.key]

    @value.setter
    def value(self, value: Any) -> None:
        self.holder[self.key] = value


@dataclass(slots=True, eq=False)
class Text(Slot):
    """A value that the model reads: a string, or a tool's JSON."""

    clippable: bool = False
    is_arguments: bool = False
    """A call's arguments must stay valid JSON, if they were."""

    @property
    def is_name(self) -> bool:
        return self.key == "name"

    def __str__(self) -> str:
        return compact(self.value)


@dataclass(slots=True)
class Media:
    kind: Literal["image", "document", "recording"]
    data: str = ""
    """Base64, a data URL, a link, or nothing."""
    detail: object = None


@dataclass(slots=True)
class Encrypted:
    """Text that the provider decrypts, such as a search result."""

    length: int


@dataclass(slots=True)
class Reasoning:
    """It may have a readable and an encrypted form. Neither is ever shown or edited."""

    text: str
    encrypted_length: int


@dataclass(slots=True, eq=False)
class Mark(Slot):
    """A breakpoint for the prompt cache."""


@dataclass(slots=True)
class Group:
    content: list["Part"]


@dataclass(slots=True)
class Opaque(Group):
    """A type that the adapter doesn't edit. It is charged for its text, and never shortened."""


@dataclass(slots=True)
class Summary(Opaque):
    """It stands for history that the provider has compacted."""


@dataclass(slots=True)
class Call(Group):
    id: str
    tool: str


@dataclass(slots=True)
class Result(Group):
    call: str
    slots: Sequence[Slot] = ()
    """The values that a placeholder may replace."""


Part = Text | Media | Encrypted | Reasoning | Mark | Group
P = TypeVar("P", bound=Part)


@dataclass(slots=True)
class Reading:
    """One item of a conversation: a message, or a call or result that stands alone."""

    role: Role
    """`user` is a person's message, and `tool` is anything else that follows an assistant's."""
    parts: list[Part]
    end: Slot | None = None
    """Where text can go to follow all else in a user message or a result, if anywhere."""
    calls: list[Call] = field(init=False)
    results: list[Result] = field(init=False)

    def __post_init__(self) -> None:
        self.calls = [part for part in self.parts if isinstance(part, Call)]
        self.results = [part for part in self.parts if isinstance(part, Result)]

    @property
    def around_end(self) -> list[Part]:
        """The result that text at `end` would go inside, if any."""
        holder = self.end and self.end.holder
        return [one for one in self.results if any(slot.holder is holder for slot in one.slots)]

    @property
    def clippable(self) -> list[Text]:
        """Beside results, a user's own text is never clipped."""
        parts = self.results if self.role == "user" and self.results else self.parts
        return [text for text in find(Text, parts, but=Opaque) if text.clippable]


@dataclass(frozen=True, slots=True)
class Tool:
    definition: Json
    """As the model would see it in JSON."""
    name: object = None
    description: object = None
    schema: object = None
    grammar: object = None
    is_built_in: bool = False
    """A provider's own tool has a definition that the body doesn't show."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Tools:
    tools: Sequence[Tool]
    forced: bool
    output_schema: Json | None
    marks: int = 0
    has_openai_prompt: bool = False
    """Whether OpenAI adds its hidden prompt about tools on this API."""


def find(kind: type[P], parts: Iterable[Part], but: type[Group] | tuple[()] = ()) -> list[P]:
    """In order, at any depth, except inside groups of the type `but`."""
    found: list[P] = []
    pending = list(parts)[::-1]
    while pending:
        part = pending.pop()
        if isinstance(part, kind):
            found.append(part)
        if isinstance(part, Group) and not isinstance(part, but):
            pending += reversed(part.content)
    return found


def leaves(parts: Iterable[Part]) -> list[Part]:
    found: list[Part] = []
    pending = list(parts)[::-1]
    while pending:
        if isinstance(part := pending.pop(), Group):
            pending += reversed(part.content)
        else:
            found.append(part)
    return found
