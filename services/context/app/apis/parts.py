"""What an adapter finds in a body, in terms that are the same for every API.

A part points into the decoded item that it was read from, so editing the part edits that item.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import dropwhile
from math import inf
from typing import Any, Literal, TypeVar

from msgspec import Struct

from ..base.messages import Role
from ..trimming.outlines import Kind
from ..trimming.speakers import kind_between_agents, kind_of, length_of, own_words
from .body import Json, compact

BUILT_IN_TOKENS = 700
_SHORT = 1000  # characters

MediaKind = Literal["image", "document", "audio", "video"]


class Slot(Struct, eq=False):
    """A place in an object or a list."""

    holder: Any
    key: str | int

    @property
    def value(self) -> Any:
        return self.holder.get(self.key) if isinstance(self.key, str) else self.holder[self.key]

    @value.setter
    def value(self, value: Any) -> None:
        self.holder[self.key] = value

    def remove(self) -> Any:
        """This moves any later place in the same list, so remove the last one first."""
        return self.holder.pop(self.key)


class Leaf:
    """A part with no others inside it."""

    __slots__ = ()
    content: tuple[()] = ()


class Text(Slot, Leaf):
    """A value that the model reads: a string, or a tool's JSON."""

    clippable: bool = False
    is_signed: bool = False
    """What the provider has signed, in the model's turn, must go back exactly as it came."""
    is_arguments: bool = False
    """A call's arguments must stay valid JSON, if they were."""

    @property
    def is_name(self) -> bool:
        return self.key == "name"

    def __str__(self) -> str:
        return compact(self.value)


class Media(Struct, Leaf):
    kind: MediaKind
    data: str = ""
    """Base64, a data URL, a link, or nothing."""
    detail: object = None
    label: str = ""
    """What a person would know a linked file by."""
    part: Json | None = None
    """If a text part could take its place."""
    span: tuple[float, float] = (0, inf)
    frame_rate: float = 1
    """Of a video: the seconds that the model is shown, and the frames in each."""


class Encrypted(Struct, Leaf):
    """Text that the provider decrypts, such as a search result."""

    length: int


class Reasoning(Struct, Leaf):
    """It may have a readable and an encrypted form. Neither is ever shown or edited."""

    text: str
    encrypted_length: int
    is_claudes: bool = False
    """Whether it is signed in the way that Claude's is."""


class Breakpoint(Slot, Leaf):
    """Where the provider is asked to store the prompt so far in its cache."""


class Guard(Struct, Leaf):
    """The host's guardrail assesses the part beside it, and no part that lacks one."""


class Citation(Slot, Leaf):
    """A text's citations, which name each `Document` by its position in the request."""


class Loaded(Struct, Leaf):
    """The provider shows the model this deferred tool from here on."""

    tool: str


class Group(Struct):
    content: list["Part"]


class Opaque(Group):
    """A type that the adapter doesn't edit. It is charged for its text, and never shortened."""


class Summary(Opaque):
    """It stands for history that the provider has compacted."""

    hides_earlier: bool = False
    """Whether the provider ignores whatever the body still has ahead of it."""


class Document(Group):
    """A document or a search result, which a later answer may cite."""


class ToolUse(Group):
    id: str
    tool: str
    by_code: str | None = None
    """If code made the call, and so reads its result: the id of the call that runs the code."""
    hosted: bool | None = False
    """Whether the provider runs the tool. None if only the result can tell."""

    @property
    def arguments(self) -> str:
        return "".join(str(text) for text in find(Text, self.content) if text.is_arguments)


class Result(Group):
    call: str
    slots: Sequence[Slot] = ()
    """The values that a placeholder may replace."""
    end: Slot | None = None
    """Where text can go inside it."""
    tool: str = ""
    """If the result itself names it."""
    frame: str = ""
    """What the model reads around a placeholder."""

    @property
    def length(self) -> int:
        text = "".join(map(str, find(Text, self.content)))
        return length_of(text, media=len(find(Media, self.content)))

    @classmethod
    def at(cls, slot: Slot, content: list["Part"], call: str, tool: str = "") -> "Result":
        """For a string or a list of parts. Beside an opaque one, no edit is known to be safe."""
        if find(Opaque, content):
            return cls(content, call, tool=tool)
        return cls(content, call, [slot], slot, tool)

    @classmethod
    def in_fields(cls, content: list["Part"], call: str, tool: str = "") -> "Result":
        """For one whose form is fixed, so that only each of its texts can be replaced."""
        texts = (text for text in find(Text, content, but=Opaque) if isinstance(text.value, str))
        slots = [text for text in texts if text.clippable and not text.is_arguments]
        return cls(content, call, slots, tool=tool)


Part = Text | Media | Encrypted | Reasoning | Breakpoint | Guard | Citation | Loaded | Group
P = TypeVar("P", bound=Part)


class Reading(Struct):
    """One item of a conversation: a message, or a call or result that stands alone."""

    role: Role
    """`tool` is whatever follows an assistant's message and has nothing of a user's."""
    parts: list[Part]
    end: Slot | None = None
    """Where text can go to follow all else in a user message or a result, if anywhere."""
    expires: bool = False
    """Whether the model stops reading it once a user message follows."""
    between: tuple[str, str] | None = None
    """Its author and recipient, if it is from one agent to another."""

    # These follow from `parts`.
    calls: list[ToolUse] = []
    results: list[Result] = []
    by_type: dict[type, list[Any]] = {}
    """All but the texts, by exact type, at any depth."""
    texts: list[Text] = []
    clippable: list[Text] = []

    def __post_init__(self) -> None:
        for part in self.parts:
            if isinstance(part, ToolUse):
                self.calls.append(part)
            elif isinstance(part, Result):
                self.results.append(part)
        self._index(self.parts, may_clip=True)
        if self.role == "user" and self.results:  # beside those, a user's own text is never clipped
            self.clippable = [text for text in find(Text, self.results, Opaque) if text.clippable]

    def _index(self, parts: Iterable[Part], *, may_clip: bool) -> None:
        for part in parts:
            if isinstance(part, Text):
                self.texts.append(part)
                if may_clip and part.clippable:
                    self.clippable.append(part)
            else:
                self.by_type.setdefault(type(part), []).append(part)
                self._index(part.content, may_clip=may_clip and not isinstance(part, Opaque))

    def without(self, calls: Collection[str]) -> "Reading":
        """Less the results of the calls with these ids. They take no text either."""
        if not calls:
            return self
        unread = {id(result) for result in self.results if result.call in calls}
        parts = [part for part in self.parts if id(part) not in unread]
        reading = Reading(self.role, parts, self.end, self.expires, self.between)
        if unread and self.role != "user" and not reading.ending:
            reading.end = None
        return reading

    @property
    def ending(self) -> Result | None:
        """The result that text at `end` would go inside."""
        for result in self.results:
            if self.end and result.end is self.end:
                return result
        return None

    @property
    def from_ending(self) -> list[Part]:
        """That result, and the parts that follow it."""
        ending = self.ending
        return list(dropwhile(lambda part: part is not ending, self.parts))

    @property
    def hides_earlier(self) -> bool:
        """A summary counts only as a turn's own part: not in a result, or in a system prompt."""
        if self.role == "system" or Summary not in self.by_type:
            return False
        return any(isinstance(part, Summary) and part.hides_earlier for part in self.parts)

    @property
    def untrusted(self) -> list[Text]:
        """The texts that a user or a tool may have written."""
        if self.role in ("user", "tool"):
            return find(Text, self.parts, but=Summary)
        groups = [part for part in self.parts if type(part) in (Result, Document, Opaque)]
        return [text for text in find(Text, groups, but=Summary) if not text.is_signed]

    @property
    def own_words(self) -> str:
        """A message's text, apart from results, documents and the notices that agents add."""
        texts = (str(part) for part in self.parts if isinstance(part, Text) and part.clippable)
        return own_words(texts)

    @property
    def short_words(self) -> str:
        """A user's own, if they are few enough to quote. A quote would escape a guardrail."""
        words = self.own_words if self.role == "user" and Guard not in self.by_type else ""
        return words if len(words) <= _SHORT else ""

    @property
    def kind(self) -> tuple[Kind | None, int]:
        """By its shape alone, and its source."""
        if self.role != "user":
            return None, 0
        if self.between:
            return kind_between_agents(*self.between)
        has_media = any(isinstance(part, (Media, Document, Opaque)) for part in self.parts)
        return kind_of(self.own_words, has_media=has_media)

    @property
    def replaceable_images(self) -> list[Json]:
        found = find(Media, self.parts, but=Opaque)
        return [one.part for one in found if one.kind == "image" and one.part is not None]


class Tool(Struct, frozen=True):
    definition: Json
    """As the model would see it in JSON."""
    name: object = None
    description: object = None
    schema: object = None
    grammar: object = None
    is_built_in: bool = False
    """A provider's own tool has a definition that the body doesn't show."""
    hidden_tokens: int = BUILT_IN_TOKENS
    """Roughly what that definition costs."""


class Tools(Struct, frozen=True, kw_only=True):
    tools: Sequence[Tool]
    deferred: Sequence[Tool] = ()
    """These cost nothing until an item loads them."""
    forced: bool
    output_schema: Json | str | None
    enforces_schema: bool = False
    """Whether the host applies that while decoding, so that most models are not shown it."""
    breakpoints: int = 0
    has_openai_prompt: bool = False
    """Whether OpenAI adds its hidden prompt about tools on this API."""


def find(kind: type[P], parts: Iterable[Part], but: type[Group] | tuple[()] = ()) -> list[P]:
    """In order, at any depth, except inside groups of the type `but`."""
    return _collect(kind, parts, but, [])


def _collect(
    kind: type, parts: Iterable[Part], but: type[Group] | tuple[()], found: list[Any]
) -> list[Any]:
    for part in parts:
        if isinstance(part, kind):
            found.append(part)
        if part.content and not isinstance(part, but):
            _collect(kind, part.content, but, found)
    return found


def leaves(parts: Iterable[Part]) -> list[Part]:
    return _collect(Leaf, parts, (), [])
