"""AssembleContext: render every piece, choose what fits, and join the chosen pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from time import perf_counter

from ..base.cache import TenantCache
from ..base.messages import Message, MessageEdit
from ..base.text import canonical
from ..billing import Billing
from ..errors import WarningName, check_caps, field_error
from ..formatter import ContextFormatter, FormatRequest
from ..memories import Candidates, MemoryUsed, PackedMemories, ScoredMemory
from ..tokens.models import Model, ModelTable
from ..trimming.room import UNLIMITED
from .costs import PieceCosts
from .fitting import StringFitting
from .plain_messages import as_sent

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
    distinct_content: bool = False
    trimming: str = "stable"
    max_output_tokens: int = 0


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
    edits: Sequence[MessageEdit] = ()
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

    def assemble(
        self, request: AssembleRequest, cache: TenantCache, memories_looked_up: bool = False
    ) -> AssembledContext:
        started = perf_counter()
        _check(request)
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
        if not request.include_history:
            pieces = pieces.only((), pieces.memories)
        rendered = perf_counter()
        candidates = Candidates(request.memories, request.max_memories, request.distinct_content)
        ranked = perf_counter()

        window = model.prompt_limit(request.max_output_tokens)
        limit = request.max_context_tokens or window
        costs = PieceCosts(pieces, model.tokenizer, cache)
        elsewhere, warnings = _history_sent_elsewhere(request, model, window)
        counted = perf_counter()

        fitting = StringFitting(
            messages=request.recent_messages,
            costs=costs,
            candidates=candidates,
            limit=UNLIMITED if limit is None else limit,
            limit_field="max_context_tokens" if request.max_context_tokens else "model",
            memory_cap=request.available_tokens,
            taken_elsewhere=0 if request.max_context_tokens else elsewhere,
            fresh_nonce=not request.nonce,
        )
        if canonical(request.trimming) != "oldest_first" and pieces.history:
            in_use = request.memories or request.available_tokens or memories_looked_up
            kept, tokens, edits = fitting.stable(hold_room=bool(in_use))
        else:
            kept, tokens, edits = fitting.oldest_first(self._memory_share)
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
            messages_dropped=len(pieces.history) - len(kept.history),
            memories_included=len(kept.memories),
            memories_used=candidates.account(costs.memories, kept.memories),
            edits=edits,
            warnings=[WarningName.UNKNOWN_MODEL] if model.is_unknown else warnings,
            model_entry=model.entry,
            timings=Timings(
                formatting_ms=1000 * (rendered - started + perf_counter() - packed),
                ranking_ms=1000 * (ranked - rendered),
                budget_calculation_ms=1000 * (counted - ranked),
                packing_ms=1000 * (packed - counted),
            ),
        )


def _check(request: AssembleRequest) -> None:
    check_caps(
        {
            "max_context_tokens": request.max_context_tokens,
            "available_tokens": request.available_tokens,
            "options.max_memories": request.max_memories,
            "max_output_tokens": request.max_output_tokens,
        }
    )
    if canonical(request.trimming) not in ("", "oldest_first", "stable"):
        raise field_error("trimming", "must be oldest_first or stable")


def _history_sent_elsewhere(
    request: AssembleRequest, model: Model, window: int | None
) -> tuple[int, list[WarningName]]:
    """What history that is left out of the string takes of the window, in the string's tokens."""
    if request.include_history or window is None or not request.recent_messages:
        return 0, []
    billing = Billing(model, "openai")
    billed, unseen_media, keeps_reasoning = billing.family.framing.reply_overhead, False, True
    for reading in map(as_sent, reversed(request.recent_messages)):
        cost = billing.item(reading)
        billed += cost.tokens + cost.reasoning * keeps_reasoning
        unseen_media |= cost.has_unseen_media
        if billed > window * billing.factor:
            break
        if reading.role == "user" and not reading.results:
            keeps_reasoning = billing.family.keeps_reasoning
    tokens = ceil(billed / billing.factor)
    warnings = {
        WarningName.ESTIMATED_MEDIA: unseen_media,
        WarningName.HISTORY_OVER_LIMIT: tokens > window,
    }
    return tokens, [name for name, applies in warnings.items() if applies]
