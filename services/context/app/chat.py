"""PrepareChat: read a body, inject the directive, fit the history, place the memories, write."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from .budget.sharing import UNLIMITED, MemoryCosts
from .budget.stable import Room, held_for_memories, trim
from .errors import WarningName, budget_too_small, check_caps, field_error
from .formatter import PIECE_BREAK, SECTION_BREAK, ContextFormatter, FormatRequest, Pieces
from .injection import InjectRequest, Mode, as_injected
from .memories import Candidates, MemoryUsed, PackedMemories, ScoredMemory
from .messages import MessageEdit
from .providers import breakpoints, edits, find_api
from .providers.anthropic_messages import AnthropicMessages
from .providers.body import Body
from .providers.conversation import Conversation, newest_user_words
from .providers.directive import inject_into
from .providers.measuring import LimitCheck, no_limits
from .text import canonical, has_lone_surrogate
from .tokens.cache import Counts
from .tokens.models import Model, ModelTable

B = TypeVar("B")


@dataclass(frozen=True, slots=True, kw_only=True)
class PrepareRequest:
    """The fields mean what those of `PrepareChatRequest` and its options do."""

    api: str
    body: str
    directive: str = ""
    mode: str = ""
    memories: Sequence[ScoredMemory] = ()
    model: str = ""
    max_input_tokens: int = 0
    max_memory_tokens: int = 0
    memory_placement: str = ""
    nonce: str | None = None
    merge_system: bool = False
    skip_if_present: bool = False
    hoist_system: bool = False
    cache_breakpoints: bool = False
    max_memories: int = 0
    distinct_content: bool = False
    memories_looked_up: bool = False

    @property
    def memories_in_use(self) -> bool:
        return bool(self.memories or self.memories_looked_up or self.max_memory_tokens)


@dataclass(frozen=True, slots=True, kw_only=True)
class PreparedChat(Generic[B]):
    """The fields mean what those of `PrepareChatResponse` do. No limit is None here."""

    body: B
    changed: bool
    headers: Mapping[str, str]
    tokens_before: int
    token_limit: int | None
    tokens_exact: bool
    encoding: str
    edits: Sequence[MessageEdit]
    memories_used: Sequence[MemoryUsed]
    nonce: str
    directive_present: bool
    mode: str
    warnings: Sequence[str]
    directive_tokens: int
    history_tokens: int
    memory_tokens: int
    tool_tokens: int
    model_entry: str | None = None
    """The name that the model has in the model table."""
    degraded_sources: Sequence[str] = ()
    request_id: str = ""

    @property
    def tokens_used(self) -> int:
        return self.directive_tokens + self.history_tokens + self.memory_tokens + self.tool_tokens


class ChatPreparer:
    def __init__(self, formatter: ContextFormatter, models: ModelTable) -> None:
        self._formatter, self._models = formatter, models

    def prepare(
        self, request: PrepareRequest, counts: Counts, check: LimitCheck = no_limits
    ) -> PreparedChat[str]:
        _check(request)
        # Edits are planned from the costs of pieces, which may add up a little differently once
        # they are joined. In the rare case that the result is too large, try again with slack.
        slack = 0
        while True:
            result = self._attempt(request, counts, check, slack)
            excess = result.memory_tokens - (request.max_memory_tokens or UNLIMITED)
            if (
                result.token_limit is not None
                and WarningName.HISTORY_ON_PROVIDER not in result.warnings
            ):
                excess = max(excess, result.tokens_used - result.token_limit)
            if excess <= 0:
                return result
            slack = 2 * slack + excess

    def _attempt(
        self, request: PrepareRequest, counts: Counts, check: LimitCheck, slack: int
    ) -> PreparedChat[str]:
        api, body = find_api(request.api), Body(request.body)
        api.check(body)
        named = self._models.resolve(body.get("model", str) or "")
        model = self._models.resolve(request.model) if request.model else named
        pieces = self._formatter.render(
            FormatRequest(memories=PackedMemories(request.memories), nonce=request.nonce),
            model.tokenizer.control_tokens,
        )
        conversation = Conversation(api, body, model, counts, check)
        tokens_before = conversation.tokens
        had_thinking = any(item.measure.has_reasoning for item in conversation.items)
        if any(item.measure.breakpoints for item in conversation.items):
            request = replace(request, cache_breakpoints=True)  # in case trimming drops them all

        injection, carrier_item = inject_into(conversation, _injection(request, request.directive))
        carrier = edits.Carrier(
            carrier_item, as_injected(request.directive, injection.mode), injection.mode
        )
        directive_tokens = max(0, conversation.tokens - tokens_before)
        if request.memories_in_use:
            edits.escape_tags(conversation, carrier)

        limit = request.max_input_tokens or model.request_limit(api.reply_tokens(body))
        on_provider = api.history_on_provider(body)
        held = held_for_memories(limit, request.max_memory_tokens) if request.memories_in_use else 0
        made = []
        if limit is not None and not on_provider:
            made = _fit(conversation, carrier, request, limit, held, slack)
        without_memories = conversation.tokens

        room = UNLIMITED if limit is None else limit - without_memories
        room = min(room, request.max_memory_tokens or (held if on_provider else 0) or UNLIMITED)
        kept, memories_used = _choose_memories(conversation, request, pieces, room - slack)
        _place(conversation, request, carrier, self._formatter.join(kept).assembled_context)

        headers = None
        at_risk = had_thinking and (request.memories_in_use or conversation.changed)
        binds = model.family.binds_thinking or named.family.binds_thinking
        if at_risk and binds and isinstance(api, AnthropicMessages):
            headers = api.allow_changed_history(body)

        written, tokens = conversation.write(), conversation.tokens
        memory_tokens = tokens - without_memories if kept.memories else 0
        directive_tokens = min(directive_tokens, tokens - memory_tokens - conversation.tool_tokens)
        warnings = {
            WarningName.UNKNOWN_MODEL: model.is_unknown,
            WarningName.UNKNOWN_MODE: bool(injection.warnings),
            WarningName.ESTIMATED_MEDIA: any(i.measure.unseen_media for i in conversation.items),
            WarningName.HISTORY_ON_PROVIDER: on_provider,
            WarningName.THINKING_MAY_BE_DROPPED: headers is not None,
        }
        return PreparedChat(
            body=request.body if written is None else written,
            changed=written is not None,
            headers=headers or {},
            tokens_before=tokens_before,
            token_limit=limit,
            tokens_exact=_is_exact(conversation, model) and not on_provider,
            encoding=model.tokenizer.name,
            edits=made,
            memories_used=memories_used,
            nonce=pieces.nonce,
            directive_present=injection.directive_present,
            mode=injection.mode,
            warnings=[name for name, applies in warnings.items() if applies],
            directive_tokens=directive_tokens,
            history_tokens=tokens - directive_tokens - memory_tokens - conversation.tool_tokens,
            memory_tokens=memory_tokens,
            tool_tokens=conversation.tool_tokens,
            model_entry=model.entry,
        )


def newest_user_text(request: PrepareRequest) -> str:
    """What to search memories for, when the caller doesn't say."""
    return newest_user_words(find_api(request.api), Body(request.body))


def _check(request: PrepareRequest) -> None:
    check_caps(
        {
            "max_input_tokens": request.max_input_tokens,
            "max_memory_tokens": request.max_memory_tokens,
            "options.max_memories": request.max_memories,
        }
    )
    if has_lone_surrogate(request.directive):
        raise field_error("directive", "has a lone surrogate, which UTF-8 cannot carry")
    if canonical(request.memory_placement) not in ("", "end", "system"):
        raise field_error("memory_placement", "must be end or system")


def _injection(request: PrepareRequest, directive: str) -> InjectRequest:
    return InjectRequest(
        messages=(),
        directive=directive,
        mode=request.mode,
        merge_system=request.merge_system,
        skip_if_present=request.skip_if_present,
        hoist_system=request.hoist_system,
    )


def _fit(
    conversation: Conversation,
    carrier: edits.Carrier,
    request: PrepareRequest,
    limit: int,
    held: int,
    slack: int,
) -> list[MessageEdit]:
    entries = edits.as_entries(conversation, carrier)
    free = limit - conversation.fixed_tokens
    marker = edits.marker_tokens(conversation)
    room = Room(limit=limit, most=free - slack, preferred=free - max(held, slack), marker=marker)
    cut = trim(entries, room)
    if cut.needed is not None:
        blamed = "max_input_tokens" if request.max_input_tokens else "model"
        raise budget_too_small(blamed, limit, cut.needed + conversation.fixed_tokens + slack)
    return edits.apply_cut(conversation, entries, cut, carrier)


def _choose_memories(
    conversation: Conversation, request: PrepareRequest, pieces: Pieces, room: int
) -> tuple[Pieces, list[MemoryUsed]]:
    billing = conversation.billing
    candidates = Candidates(request.memories, request.max_memories, request.distinct_content)
    tokens = {index: billing.text(block + PIECE_BREAK) for index, block in pieces.memories.items()}
    notice = billing.text(SECTION_BREAK + pieces.head + SECTION_BREAK)
    costs = MemoryCosts(
        tokens={index: tokens[index] for index in candidates.scores},
        scores=candidates.scores,
        cap=UNLIMITED,
        section_overhead=notice,
    )
    kept = pieces.only((), set(costs.choose(room)))
    return kept, candidates.account(tokens, kept.memories)


def _place(
    conversation: Conversation, request: PrepareRequest, carrier: edits.Carrier, memories: str
) -> None:
    """Adds the memories, if there are any, and sets the cache breakpoints around them."""
    place = None
    if memories and canonical(request.memory_placement) != "system":
        place = edits.find_memory_place(conversation)
    elif memories and carrier.item:
        edits.insert_after_directive(conversation, carrier, memories)
    elif memories:
        in_its_place = replace(_injection(request, memories), skip_if_present=False)
        if canonical(request.mode) == Mode.USER_PREPEND:
            in_its_place = replace(in_its_place, mode=Mode.SYSTEM_APPEND, merge_system=True)
        inject_into(conversation, in_its_place)

    if isinstance(conversation.api, AnthropicMessages):
        breakpoints.mark_for_anthropic(conversation, place, turn_on=request.cache_breakpoints)
    elif place is not None and conversation.billing.family.needs_breakpoints:
        breakpoints.mark_for_openai(conversation, place)
    if place is not None:
        edits.append_text(conversation, conversation.items[place], memories)


def _is_exact(conversation: Conversation, model: Model) -> bool:
    estimated = conversation.tool_tokens or any(i.measure.estimated for i in conversation.items)
    return model.exact and not estimated
