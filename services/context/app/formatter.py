"""Renders the pieces of a prompt, and joins them in the locked order. No budgeting and no I/O."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from .base.messages import ROLES, TOOL_ALIASES, ContentPart, Message, check_bodies, label_of
from .base.text import canonical, is_blank
from .errors import field_error
from .markup.control_tokens import NO_CONTROL_TOKENS, ControlTokens
from .markup.defusing import defuse_line, defuse_schema
from .markup.memory_tags import (
    DEFAULT_NONCE_BYTES,
    MAX_NONCE_BYTES,
    choose_nonce,
    memory_blocks,
    notice,
)
from .memories import PackedMemories, ScoredMemory, check_memories

CATEGORY_ORDER = ("procedural", "factual", "preference", "behavioral", "episodic")

PIECE_BREAK = "\n"
SECTION_BREAK = "\n\n"


@dataclass(frozen=True, slots=True, kw_only=True)
class FormatRequest:
    """Everything that goes into one prompt. Without a `nonce`, a fresh one is drawn."""

    directive: str = ""
    recent_messages: Sequence[Message] = ()
    memories: PackedMemories = field(default_factory=PackedMemories)
    tool_schemas: Sequence[str] = ()
    nonce: str | None = None


@dataclass(frozen=True, slots=True)
class FormattedContext:
    """A prompt, and the nonce that its genuine memory tags carry."""

    assembled_context: str
    nonce: str
    memories_included: int


class Pieces(Struct, frozen=True, kw_only=True):
    """A request as rendered text, not yet joined, so that a budget can choose among the pieces.

    `history` and `memories` are in output order, keyed by their index in the request.
    """

    nonce: str
    head: str
    """The directive, if there is one, and the notice."""
    has_directive: bool
    history: dict[int, str]
    memories: dict[int, str]
    tools: str

    def sections(self) -> tuple[str, str, str, str]:
        """In the locked order. Any may be empty."""
        return (
            self.head if self.has_directive or self.memories else "",
            PIECE_BREAK.join(self.history.values()),
            PIECE_BREAK.join(self.memories.values()),
            self.tools,
        )

    def joined(self) -> str:
        return SECTION_BREAK.join(filter(None, self.sections()))

    def only(self, messages: Container[int], memories: Container[int]) -> "Pieces":
        return replace(
            self,
            history={index: text for index, text in self.history.items() if index in messages},
            memories={index: text for index, text in self.memories.items() if index in memories},
        )


class ContextFormatter:
    """Formats all that it is given. One instance can serve many threads."""

    def __init__(self, nonce_bytes: int = DEFAULT_NONCE_BYTES) -> None:
        if not 1 <= nonce_bytes <= MAX_NONCE_BYTES:
            raise ValueError(f"nonce_bytes must be 1 to {MAX_NONCE_BYTES}")
        self._nonce_bytes = nonce_bytes

    def format(self, request: FormatRequest) -> FormattedContext:
        """Raises `ContextError` for a bad role, nonce, memory id, category or score."""
        return self.join(self.render(request))

    def render(self, request: FormatRequest, control: ControlTokens = NO_CONTROL_TOKENS) -> Pieces:
        """The first half of `format`. All untrusted text is escaped or defused here."""
        memories = request.memories.memories
        check_memories(memories)
        nonce = choose_nonce(request.nonce, self._nonce_bytes)
        directive, blocks = request.directive.strip(), memory_blocks(memories, nonce, control)
        return Pieces(
            nonce=nonce,
            head=f"{directive}\n{notice(nonce)}" if directive else notice(nonce),
            has_directive=bool(directive),
            history=_render_history(request.recent_messages, control),
            memories={index: blocks[index] for index in _in_category_order(memories)},
            tools=_render_tools(request.tool_schemas, control),
        )

    def join(self, pieces: Pieces) -> FormattedContext:
        """The second half of `format`: the sections that are not empty."""
        return FormattedContext(pieces.joined(), pieces.nonce, len(pieces.memories))


def _in_category_order(memories: Sequence[ScoredMemory]) -> list[int]:
    """Indexes: the known categories, each in request order, then the rest by category and id."""
    known: dict[str, list[int]] = {category: [] for category in CATEGORY_ORDER}
    unknown = []
    for index, memory in enumerate(memories):
        category = canonical(memory.category)
        if category in known:
            known[category].append(index)
        else:
            unknown.append((category, memory.memory_id, index))
    ordered = [index for bucket in known.values() for index in bucket]
    return ordered + [index for _, _, index in sorted(unknown)]


def _render_history(messages: Sequence[Message], control: ControlTokens) -> dict[int, str]:
    """A message with nothing in it has no piece."""
    check_bodies(messages, "recent_messages")
    pieces = {}
    for index, message in enumerate(messages):
        role, piece = label_of(message.role), render_message(message, control)
        if role not in ROLES and (role or piece):
            raise field_error(
                f"recent_messages[{index}].role",
                f"must be one of {', '.join([*ROLES, *TOOL_ALIASES])}",
            )
        if piece:
            pieces[index] = piece
    return pieces


def render_message(message: Message, control: ControlTokens) -> str:
    tag = message.tool_call_id or message.name
    body = message.content
    if message.parts and any(parts := [_render_part(part) for part in message.parts]):
        body = "\n".join(parts)
    if not (tag or body or message.tool_calls):
        return ""
    lines = [_labelled(label_of(message.role), tag, body)]
    for call in message.tool_calls:
        words = " ".join(filter(None, (call.name, call.arguments)))
        lines.append(_labelled("tool_call", call.id, words))
    return "\n".join([defuse_line(control.escape(line)) for line in lines])


def _render_part(part: ContentPart) -> str:
    if part.is_text:
        return part.text
    return f"[{part.type}] {part.text}" if part.text else f"[{part.type}]"


def _labelled(label: str, tag: str, body: str | None) -> str:
    head = f"{label}: [{tag}]" if tag else f"{label}:"
    return f"{head} {body}" if body else head


def _render_tools(schemas: Iterable[str], control: ControlTokens) -> str:
    pieces = [defuse_schema(control.escape(schema)) for schema in schemas if not is_blank(schema)]
    return "\n".join(["tools:", *pieces]) if pieces else ""
