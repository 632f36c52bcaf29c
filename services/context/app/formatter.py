"""The locked order of a prompt. No budgeting and no I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .memories import PackedMemories, ScoredMemory, check_memories
from .messages import Message
from .nonces import DEFAULT_NONCE_BYTES, check_nonce_bytes, choose_nonce
from .rendering import render_directive, render_history, render_memories, render_tools
from .text import canonical, is_blank

CATEGORY_ORDER = ("procedural", "factual", "preference", "behavioral", "episodic")

PIECE_BREAK = "\n"
SECTION_BREAK = "\n\n"


def lay_out(directive: str, history: Iterable[str], memories: Iterable[str], tools: str) -> str:
    """Join rendered pieces in the locked order, leaving out what is empty."""
    sections = (
        directive,
        PIECE_BREAK.join(filter(None, history)),
        PIECE_BREAK.join(memories),
        tools,
    )
    return SECTION_BREAK.join(filter(None, sections))


def in_category_order(memories: Sequence[ScoredMemory], indexes: Iterable[int]) -> list[int]:
    """Order `indexes` into `memories`: known categories as given, then the rest by name and id."""
    known: dict[str, list[int]] = {category: [] for category in CATEGORY_ORDER}
    unknown = []
    for index in indexes:
        category = canonical(memories[index].category)
        if category in known:
            known[category].append(index)
        else:
            unknown.append((category, memories[index].memory_id, index))
    ordered = [index for bucket in known.values() for index in bucket]
    return ordered + [index for _, _, index in sorted(unknown)]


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


class ContextFormatter:
    """Formats all that it is given. One instance can serve many threads."""

    def __init__(self, nonce_bytes: int = DEFAULT_NONCE_BYTES) -> None:
        check_nonce_bytes(nonce_bytes)
        self._nonce_bytes = nonce_bytes

    def format(self, request: FormatRequest) -> FormattedContext:
        """Raises `ContextError` for a bad role, nonce, memory id, category or score."""
        nonce = choose_nonce(request.nonce, self._nonce_bytes)
        memories = request.memories.memories
        check_memories(memories)
        order = in_category_order(memories, range(len(memories)))
        needs_notice = bool(memories) or not is_blank(request.directive)
        text = lay_out(
            render_directive(request.directive, nonce) if needs_notice else "",
            render_history(request.recent_messages),
            render_memories([memories[index] for index in order], nonce),
            render_tools(request.tool_schemas),
        )
        return FormattedContext(text, nonce, len(memories))
