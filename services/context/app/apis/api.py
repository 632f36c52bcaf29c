"""What an adapter does. The defaults suit an array of messages with string or list content."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import msgspec

from ..injection import Splice
from ..messages import ROLES, ContentPart, Message, Role, label_of
from ..text import is_blank
from ..tokens.families import Caching, Family
from .body import Body, Json, as_count, compact, inner, objects, string_at, type_of, wrong_type
from .claude import BILLING_HEADER, Binding
from .common_parts import CLAUDE_MARK, REASONING_TYPES, TEXT_TYPES
from .parts import Reading, Slot, Tools
from .signs import Signs
from .vocabulary import Vocabulary

BLANK_LINE = "\n\n"


@dataclass(slots=True, kw_only=True)
class Layout:
    """A body's conversation, still encoded, and what its other keys say about it."""

    model: str
    system: Json | None
    """A system prompt that the API keeps outside its array, as a message."""
    items: list[bytes]
    reply_tokens: int
    """The longest reply that the body asks for, or 0."""
    model_in_path: bool = False
    """Whether the model is named in the request's path, so that the caller has to tell us."""
    thinking: str = ""
    """The type of Claude's thinking that the body asks for, if any."""
    keeps_reasoning: bool | None = None
    """Whether the reasoning of earlier turns is billed, if the body says."""
    history_on_provider: bool = False
    takes_system: bool = True
    """If not, a directive has to go in a user message."""
    system_on_provider: bool = False
    """Whether an earlier request set the system prompt, so that this one has no say in it."""
    is_thread: bool = False
    """Whether the provider keeps all that it is sent, and demands the same settings next time."""
    may_pause: bool = False
    """Whether the model's turn may pause, and must then be resumed with the same settings."""
    code_may_read: bool = False
    """Whether a result may be for code, and not for the model, if its call is not in the body."""
    mark: Json | None = None
    """A cache mark on the body as a whole, which stands for one at its end."""
    places_own_marks: bool = False
    manages_context: bool = False
    """Whether the body asks the provider to clear or compact its history."""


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
    path that other APIs share; or `deployment`, where the body's own model is the better guide."""
    reply_keys: tuple[str, ...]
    tool_keys: tuple[str, ...]
    """The keys that decide what the tools cost."""
    other_keys: tuple[str, ...]
    sdk_names: ClassVar[Mapping[str, str]] = {}
    """The keyword by which its SDK takes a key, where the two differ. We only read those keys."""
    tool_types: tuple[str, ...]
    """Less their dates. Any but a function is opaque: charged for its text, and a flat sum."""
    part_keys: tuple[str, ...] = ("content",)
    """Where an item has lists of parts."""
    text_type: str | None = "text"
    clearing_words: tuple[str, ...] = ("type", "text")
    """The keys and types that `clear` may write around a placeholder."""
    takes_strings = True
    """Whether a message's content may be a string, and not only a list of parts."""

    @property
    def prompt_keys(self) -> tuple[str, ...]:
        """The array's comes first."""
        return (self.items_key, self.system_key) if self.system_key else (self.items_key,)

    @property
    def keys(self) -> list[str]:
        """All of a body's keys that the adapter reads, but for the model."""
        return [*self.prompt_keys, *self.tool_keys, *self.reply_keys, *self.other_keys]

    def claims(self, body: str) -> bool:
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
            reply_tokens=next((count for count in asked if count is not None), 0),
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
        body.set(self.items_key, list(map(msgspec.Raw, items)))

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
        """Whether a leading system message goes in `system_key`. `is_new`: the injector made it."""
        return False

    def for_injector(self, item: Json) -> Message | None:
        """A user message, or a plain system message, as the injector sees it."""
        if not ((role := self.role_of(item)) == "user" or self.is_plain_system(item)):
            return None
        content = item.get(self.content_key)
        # Messages that are merged may differ in these. The first one's are kept.
        incidental = ("role", self.content_key, "type", "id", "status")
        extras = {k: v for k, v in sorted(item.items()) if k not in incidental and v is not None}
        return Message(
            str(role),
            content if isinstance(content, str) else None,
            self._for_injector(content if isinstance(content, list) else []),
            name=compact(extras.pop("name", "")),
            extra_json=compact(extras) if extras else "",
        )

    def _for_injector(self, parts: list[object]) -> list[ContentPart]:
        """It keeps leading results first, so whatever must precede new text passes for one."""
        ahead = max((n + 1 for n, part in enumerate(parts) if self.precedes_text(part)), default=0)
        texts = map(self.text_of, parts[ahead:])
        others = [ContentPart("other") if t is None else ContentPart("text", t) for t in texts]
        return [ContentPart("tool_result")] * ahead + others

    def precedes_text(self, part: object) -> bool:
        """Whether text that is added to a user message must come after this part of it."""
        return False

    def spliced(self, splice: Splice, replaced: Sequence[Json]) -> Json:
        """The message that the injector asks for."""
        item: Json = {}
        for old in replaced:
            item |= {key: field for key, field in old.items() if item.get(key) is None}
        contents = (old.get(self.content_key) for old in replaced)
        parts = [part for one in contents if isinstance(one, list) for part in one]
        content: Any = splice.content
        if not isinstance(content, str):
            content = [parts[p] if isinstance(p, int) else self.text_part(p) for p in content]
        own_role = item.get("role") if splice.role != "system" else None
        return item | self.message(own_role or splice.role, content)

    def joined(self, messages: Sequence[Json]) -> Json:
        """One system message with the content of all of these."""
        contents = list(filter(None, (message.get(self.content_key) for message in messages)))
        if all(isinstance(one, str) for one in contents):
            return self.message("system", BLANK_LINE.join(contents))
        parts = (part for one in contents for part in ([one] if isinstance(one, str) else one))
        return self.message(
            "system", [self.text_part(p) if isinstance(p, str) else p for p in parts]
        )

    def take_preamble(self, item: Json) -> object:
        """Removes and returns a first part that must stay first in the system prompt."""
        slot = Slot(item, self.content_key)
        if isinstance(slot.value, str) and slot.value.startswith(BILLING_HEADER):
            header, _, slot.value = slot.value.partition("\n")
            return self.text_part(header)
        first = slot.value[0] if slot.value and isinstance(slot.value, list) else None
        return slot.value.pop(0) if string_at(first, "text").startswith(BILLING_HEADER) else None

    # The model's rules

    def caching(self, family: Family) -> Caching:
        """The family's rule, or `prefix` if this API can't spell its marks."""
        return "prefix"

    def add_mark(self, item: Json, family: Family, mark: Json | None, *, before_end: bool) -> bool:
        """Marks the last part that can carry one, and says whether there was any.

        `mark` is one that was taken from elsewhere. `before_end`: pass over the last result,
        since text will be added inside it.
        """
        return False

    def remove_mark(self, body: Body) -> None:
        """The one on the body as a whole."""
        body.set(CLAUDE_MARK, None)

    def bind_loosely(self, body: Body, *, may_edit: bool) -> Binding:
        """Asks the provider to drop bound thinking that no longer matches, not to answer 400."""
        return Binding("cannot ask")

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
