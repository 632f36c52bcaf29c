"""Render every piece, choose what fits, and lay the chosen pieces out."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from time import perf_counter

from .account import AssembledContext, MemoryUsed, Timings
from .budget.candidates import by_score, eligible
from .budget.history import History
from .budget.models import ModelTable
from .budget.sharing import UNLIMITED, MemoryOffer, share_room, yield_to_history
from .budget.tokens import count_tokens, load_encodings
from .errors import Reason, field_error
from .formatter import in_category_order, lay_out
from .memories import ScoredMemory, check_memories
from .messages import Message
from .nonces import DEFAULT_NONCE_BYTES, check_nonce_bytes, choose_nonce
from .rendering import render_directive, render_history, render_memories, render_tools
from .text import is_blank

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


class ContextAssembler:
    """`AssembleContext` without a server. Make one and keep it: it loads the tokenizers."""

    def __init__(
        self,
        *,
        nonce_bytes: int = DEFAULT_NONCE_BYTES,
        memory_share: float = DEFAULT_MEMORY_SHARE,
        models_file: str | PathLike[str] | None = None,
    ) -> None:
        check_nonce_bytes(nonce_bytes)
        if not 0 <= memory_share <= 1:
            raise ValueError("memory_share must be 0 to 1")
        self._nonce_bytes = nonce_bytes
        self._memory_share = memory_share
        self._models = ModelTable(models_file)
        load_encodings()

    def assemble(self, request: AssembleRequest) -> AssembledContext:
        """Raises `ContextError` for a bad field, or a budget too small for what must be kept."""
        started = perf_counter()
        _check(request)
        memories, has_directive = request.memories, not is_blank(request.directive)
        nonce = choose_nonce(request.nonce, self._nonce_bytes)
        head = render_directive(request.directive, nonce)
        lines = render_history(request.recent_messages)
        blocks = render_memories(memories, nonce)
        tools = render_tools(request.tool_schemas)
        rendered = perf_counter()

        # The pieces' counts add up to the whole string's, so it is never counted again. The head
        # ends in "." and a block in ">", each one token with or without the newlines after it.
        model = self._models.resolve(request.model)
        head_cost, tool_cost, *costs = count_tokens([head, tools, *blocks], model.encoding)
        history = (
            History(request.recent_messages, lines, model.encoding)
            if request.include_history
            else History((), (), model.encoding)
        )

        def framing(with_memories: bool) -> tuple[int, int]:
            """The cost of the head, and of the blank line after history."""
            return (
                head_cost if with_memories or has_directive else 0,
                history.break_tokens if with_memories or tools else 0,
            )

        limit = request.max_context_tokens or model.prompt_limit
        by_window = limit is not None and not request.max_context_tokens
        room = _room(limit, by_window, needed=sum(framing(False)) + history.tokens + tool_cost)
        counted = perf_counter()

        ranked = by_score(memories)
        candidates = eligible(memories, ranked, request.max_memories)
        offer = MemoryOffer(
            costs=[costs[index] for index in candidates],
            scores=[memories[index].score for index in candidates],
            cap=request.available_tokens or UNLIMITED,
            entry_fee=sum(framing(True)) - sum(framing(False)),
        )
        ranking_done = perf_counter()

        if by_window and not request.include_history and candidates:
            unseen = History(request.recent_messages, lines, model.encoding)
            chosen = yield_to_history(room, unseen, offer)
        else:
            chosen = share_room(room, history, offer, self._memory_share)
        packed = perf_counter()

        included = in_category_order(memories, sorted(candidates[at] for at in chosen))
        directive_tokens, break_tokens = framing(bool(included))
        text = lay_out(
            head if directive_tokens else "",
            history.kept_pieces(),
            [blocks[index] for index in included],
            tools,
        )
        return AssembledContext(
            assembled_context=text,
            nonce=nonce,
            encoding=model.encoding,
            tokens_exact=model.exact,
            token_limit=limit,
            directive_tokens=directive_tokens,
            history_tokens=history.tokens + break_tokens,
            memory_tokens=sum(costs[index] for index in included),
            tool_tokens=tool_cost,
            messages_dropped=history.dropped,
            memories_included=len(included),
            memories_used=_fates(memories, costs, ranked, candidates, included),
            timings=Timings(
                formatting_ms=1000 * (rendered - started + perf_counter() - packed),
                budget_calculation_ms=1000 * (counted - rendered),
                ranking_ms=1000 * (ranking_done - counted),
                packing_ms=1000 * (packed - ranking_done),
            ),
        )


def _check(request: AssembleRequest) -> None:
    caps = {
        "max_context_tokens": request.max_context_tokens,
        "available_tokens": request.available_tokens,
        "options.max_memories": request.max_memories,
    }
    for path, cap in caps.items():
        # Most likely a caller's subtraction ran out. Taking it for "no cap" would do the opposite.
        if cap < 0:
            raise field_error(path, "must be 0 or more")
    check_memories(request.memories)


def _room(limit: int | None, by_window: bool, needed: int) -> int:
    if limit is None:
        return UNLIMITED
    if needed > limit:
        error = field_error(
            "model" if by_window else "max_context_tokens",
            f"allows {limit} tokens, but the directive, tools, system messages and newest turn "
            f"need {needed} tokens",
            Reason.BUDGET_TOO_SMALL,
        )
        error.details.update(tokens_needed=str(needed), limit=str(limit))
        raise error
    return limit - needed


def _fates(
    memories: Sequence[ScoredMemory],
    costs: list[int],
    ranked: list[int],
    candidates: list[int],
    included: list[int],
) -> list[MemoryUsed]:
    """Those included, in output order, then the rest by rank."""
    fates = {
        index: MemoryUsed(memories[index], rank, costs[index], "filter")
        for rank, index in enumerate(ranked, start=1)
    }
    for index in candidates:
        fates[index].exclusion = "budget"
    for index in included:
        fates[index].exclusion = "included"
    return [fates.pop(index) for index in included] + list(fates.values())
