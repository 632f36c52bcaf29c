"""AssembleContext: render every piece, choose what fits, and join the chosen pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from time import perf_counter

from .budget.oldest_first import History, Turn
from .budget.sharing import UNLIMITED, MemoryCosts, share_room
from .errors import budget_too_small, check_caps
from .formatter import PIECE_BREAK, SECTION_BREAK, ContextFormatter, FormatRequest, Pieces
from .markup.memory_tags import DEFAULT_NONCE_BYTES
from .memories import Candidates, MemoryUsed, PackedMemories, ScoredMemory
from .messages import ROLES, Message
from .text import canonical
from .tokens.models import ModelTable
from .tokens.tokenizers import Tokenizer

DEFAULT_MEMORY_SHARE = 0.3


@dataclass(frozen=True, slots=True, kw_only=True)
class AssembleRequest:
    """The fields mean what those of `AssembleContextRequest` do. A cap of 0 is no cap."""

    directive: str = ""
    recent_messages: Sequence[Message] = ()
    memories: Sequence[ScoredMemory] = ()
    tool_schemas: Sequence[str] = ()
    nonce: str | None = None
    model: str = ""
    max_context_tokens: int = 0
    available_tokens: int = 0
    max_memories: int = 0
    include_history: bool = True


@dataclass(frozen=True, slots=True)
class Timings:
    """Milliseconds spent in each stage."""

    formatting_ms: float
    budget_calculation_ms: float
    ranking_ms: float
    packing_ms: float


@dataclass(frozen=True, slots=True, kw_only=True)
class AssembledContext:
    """The fields mean what those of `AssembleContextResponse` do. No limit is None here."""

    assembled_context: str
    nonce: str
    encoding: str
    tokens_exact: bool
    token_limit: int | None
    directive_tokens: int
    history_tokens: int
    memory_tokens: int
    tool_tokens: int
    messages_dropped: int
    memories_included: int
    memories_used: Sequence[MemoryUsed]
    timings: Timings

    @property
    def tokens_used(self) -> int:
        return self.directive_tokens + self.history_tokens + self.memory_tokens + self.tool_tokens


class ContextAssembler:
    """`AssembleContext` without a server. Make one and keep it: it loads the tokenizers."""

    def __init__(
        self,
        *,
        nonce_bytes: int = DEFAULT_NONCE_BYTES,
        memory_share: float = DEFAULT_MEMORY_SHARE,
        models_file: str | PathLike[str] | None = None,
    ) -> None:
        self._formatter = ContextFormatter(nonce_bytes)
        if not 0 <= memory_share <= 1:
            raise ValueError("memory_share must be 0 to 1")
        self._memory_share = memory_share
        self._models = ModelTable(models_file)

    def assemble(self, request: AssembleRequest) -> AssembledContext:
        """Raises `ContextError` for a bad field, or a budget too small for what must be kept."""
        started = perf_counter()
        check_caps(
            {
                "max_context_tokens": request.max_context_tokens,
                "available_tokens": request.available_tokens,
                "options.max_memories": request.max_memories,
            }
        )
        model = self._models.resolve(request.model)
        pieces = self._formatter.render(
            FormatRequest(
                directive=request.directive,
                recent_messages=request.recent_messages,
                memories=PackedMemories(request.memories),
                tool_schemas=request.tool_schemas,
                nonce=request.nonce,
            )
        )
        rendered = perf_counter()

        candidates = Candidates(request.memories, request.max_memories)
        ranked = perf_counter()

        costs = _Costs(pieces, model.tokenizer, request.include_history)
        turns = {index: _turn(request.recent_messages[index]) for index in pieces.history}
        history = History(turns if request.include_history else {}, costs.of_messages)
        limit = request.max_context_tokens or model.prompt_limit
        needed = costs.framing(with_memories=False) + history.tokens + costs.tools
        if limit and needed > limit:
            field = "max_context_tokens" if request.max_context_tokens else "model"
            raise budget_too_small(field, limit, needed)
        room = limit - needed if limit else UNLIMITED
        memories = MemoryCosts(
            tokens={index: costs.memories[index] for index in candidates.scores},
            scores=candidates.scores,
            cap=request.available_tokens or UNLIMITED,
            section_overhead=costs.framing(with_memories=True) - costs.framing(with_memories=False),
        )
        counted = perf_counter()

        if limit and not (request.max_context_tokens or request.include_history):
            # The caller sends the history itself, into the same window.
            room -= costs.of_messages(list(turns)) if candidates.scores else 0
        chosen = share_room(room, history, memories, self._memory_share)
        packed = perf_counter()

        kept = pieces.only(set(history.kept), set(chosen))
        return AssembledContext(
            assembled_context=self._formatter.join(kept).assembled_context,
            nonce=pieces.nonce,
            encoding=model.tokenizer.name,
            tokens_exact=model.exact,
            token_limit=limit,
            directive_tokens=costs.head(with_memories=bool(chosen)),
            history_tokens=history.tokens + costs.after_history(with_memories=bool(chosen)),
            memory_tokens=sum(costs.memories[index] for index in chosen),
            tool_tokens=costs.tools,
            messages_dropped=history.dropped,
            memories_included=len(chosen),
            memories_used=candidates.account(costs.memories, kept.memories),
            timings=Timings(
                formatting_ms=1000 * (rendered - started + perf_counter() - packed),
                ranking_ms=1000 * (ranked - rendered),
                budget_calculation_ms=1000 * (counted - ranked),
                packing_ms=1000 * (packed - counted),
            ),
        )


class _Costs:
    """What each piece adds to the string's token count.

    The counts add up, because the tokenizers always split between a newline and the label or tag
    that starts the next piece. The head ends in "." and a block in ">", and each of those is one
    token with or without the newlines after it.
    """

    def __init__(self, pieces: Pieces, tokenizer: Tokenizer, include_history: bool) -> None:
        self._pieces, self._count = pieces, tokenizer.count
        self._head = self._count(pieces.head)
        self._last = max(pieces.history, default=None)
        self._blank_line = 0
        if include_history and self._last is not None:
            last = pieces.history[self._last]
            self._blank_line = self._count(last + SECTION_BREAK) - self._count(last)
        self.memories = {index: self._count(block) for index, block in pieces.memories.items()}
        self.tools = self._count(pieces.tools)

    def of_messages(self, indexes: list[int]) -> int:
        """Each with the newline after it, which the conversation's last message doesn't have."""
        history = self._pieces.history
        text = "".join([history[index] + PIECE_BREAK for index in sorted(indexes)])
        return self._count(text.removesuffix(PIECE_BREAK) if self._last in indexes else text)

    def head(self, *, with_memories: bool) -> int:
        return self._head if with_memories or self._pieces.has_directive else 0

    def after_history(self, *, with_memories: bool) -> int:
        """The blank line, if another section follows."""
        return self._blank_line if with_memories or self._pieces.tools else 0

    def framing(self, *, with_memories: bool) -> int:
        return self.head(with_memories=with_memories) + self.after_history(
            with_memories=with_memories
        )


def _turn(message: Message) -> Turn:
    role = ROLES[canonical(message.role)]
    if role == "assistant":
        calls = [call.id for call in message.tool_calls]
        return Turn(role, calls + ["" for part in message.parts if part.is_tool_use])
    if message.parts and role == "user" and any(part.is_tool_result for part in message.parts):
        role = "tool"
    return Turn(role, answers=message.tool_call_id)
