"""AssembleContext: render every piece, choose what fits, and join the chosen pieces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter

from .budget.oldest_first import History, Turn
from .budget.sharing import UNLIMITED, MemoryCosts, share_room
from .errors import WarningName, budget_too_small, check_caps
from .formatter import ContextFormatter, FormatRequest, Pieces
from .memories import Candidates, MemoryUsed, PackedMemories, ScoredMemory
from .messages import ROLES, Message
from .piece_costs import PieceCosts, SectionTokens
from .text import canonical
from .tokens.models import ModelTable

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
    warnings: Sequence[str] = ()
    model_entry: str | None = None
    """The name that `model` has in the model table."""

    @property
    def tokens_used(self) -> int:
        return self.directive_tokens + self.history_tokens + self.memory_tokens + self.tool_tokens


class Assembler:
    def __init__(
        self, formatter: ContextFormatter, models: ModelTable, memory_share: float
    ) -> None:
        if not 0 <= memory_share <= 1:
            raise ValueError("memory_share must be 0 to 1")
        self._formatter, self._models, self._memory_share = formatter, models, memory_share

    def assemble(self, request: AssembleRequest) -> AssembledContext:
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
            ),
            model.tokenizer.control_tokens,
        )
        rendered = perf_counter()
        candidates = Candidates(request.memories, request.max_memories)
        ranked = perf_counter()
        shown = pieces if request.include_history else replace(pieces, history={})
        costs = PieceCosts(shown, model.tokenizer)
        counted = perf_counter()

        limit = request.max_context_tokens or model.prompt_limit()
        elsewhere = 0
        if not (request.max_context_tokens or request.include_history) and candidates.scores:
            # The caller sends the history itself, into the same window.
            elsewhere = model.tokenizer.count(pieces.sections()[1])
        kept, tokens = self._fit(request, costs, candidates, limit, elsewhere)
        packed = perf_counter()

        return AssembledContext(
            assembled_context=self._formatter.join(kept).assembled_context,
            nonce=pieces.nonce,
            encoding=model.tokenizer.name,
            tokens_exact=model.exact,
            token_limit=limit,
            directive_tokens=tokens.directive,
            history_tokens=tokens.history,
            memory_tokens=tokens.memories,
            tool_tokens=tokens.tools,
            messages_dropped=len(shown.history) - len(kept.history),
            memories_included=len(kept.memories),
            memories_used=candidates.account(costs.memories, kept.memories),
            warnings=[WarningName.UNKNOWN_MODEL] if model.is_unknown else [],
            model_entry=model.entry,
            timings=Timings(
                formatting_ms=1000 * (rendered - started + perf_counter() - packed),
                ranking_ms=1000 * (ranked - rendered),
                budget_calculation_ms=1000 * (counted - ranked),
                packing_ms=1000 * (packed - counted),
            ),
        )

    def _fit(
        self,
        request: AssembleRequest,
        costs: PieceCosts,
        candidates: Candidates,
        limit: int | None,
        elsewhere: int,
    ) -> tuple[Pieces, SectionTokens]:
        pieces, cap = costs.pieces, request.available_tokens or UNLIMITED
        limit = UNLIMITED if limit is None else limit
        turns = {index: _turn(request.recent_messages[index]) for index in pieces.history}
        # Where the pieces' counts don't add up, the string may come out too long. Each new try
        # then holds back more room, down to the required text alone.
        held_back = 0
        while True:
            history = History(turns, costs.of_messages)
            needed = sum(costs.sections(pieces.only(set(history.kept), ()), history.tokens))
            if needed > limit:
                field = "max_context_tokens" if request.max_context_tokens else "model"
                raise budget_too_small(field, limit, needed)
            memories = MemoryCosts(
                tokens={index: costs.memories[index] for index in candidates.scores},
                scores=candidates.scores,
                cap=cap - held_back,
                section_overhead=costs.memory_overhead,
            )
            room = limit - needed - elsewhere - held_back
            chosen = share_room(room, history, memories, self._memory_share)
            kept = pieces.only(set(history.kept), set(chosen))
            tokens = costs.sections(kept, history.tokens)
            excess = max(sum(tokens) - limit, tokens.memories - cap)
            if excess <= 0:
                return kept, tokens
            held_back = 2 * held_back + excess


def _turn(message: Message) -> Turn:
    role = ROLES[canonical(message.role)]
    if role == "assistant":
        calls = [call.id for call in message.tool_calls]
        return Turn(role, calls + ["" for part in message.parts if part.is_tool_use])
    if message.parts and role == "user" and any(part.is_tool_result for part in message.parts):
        role = "tool"
    return Turn(role, answers=message.tool_call_id)
