"""One PrepareChat call: read the body, plan what fits, apply the plan, and account for it."""

from dataclasses import dataclass

from ..apis import find_api
from ..apis.body import Body
from ..budget.policy import Policy
from ..budget.sharing import UNLIMITED, until_it_fits
from ..budget.stable import Cut, Room, held_for_memories, trim
from ..errors import WarningName, budget_too_small
from ..formatter import ContextFormatter, FormatRequest, Pieces
from ..memories import MemoryUsed, PackedMemories
from ..messages import MessageEdit
from ..tokens.cache import OrgCache
from ..tokens.models import ModelTable
from .caching import Marks
from .conversation import Conversation
from .directive import inject_directive
from .memories import add_after_directive, choose_memories, escape_tags, place_at_end
from .options import check_options, placement
from .outlines import LimitCheck, Meter, no_limits
from .trimming import apply_cut, as_entries, marker_tokens
from .values import PreparedChat, PrepareRequest


@dataclass(frozen=True, slots=True)
class Plan:
    cut: Cut
    memories: Pieces
    memory_cap: int


@dataclass(frozen=True, slots=True)
class Applied:
    edits: list[MessageEdit]
    memories_used: list[MemoryUsed]
    memory_tokens: int
    headers: dict[str, str] | None


class ChatPreparer:
    def __init__(self, formatter: ContextFormatter, models: ModelTable) -> None:
        self._formatter, self._models = formatter, models

    def prepare(
        self, request: PrepareRequest, cache: OrgCache, check: LimitCheck = no_limits
    ) -> PreparedChat[str]:
        check_options(request.options)

        def attempt(slack: int) -> tuple[PreparedChat[str], int]:
            chat = _Chat(request, self._models, cache, check)
            plan = chat.plan(self._formatter, slack)
            result = chat.account(plan, chat.apply(plan, slack))
            return result, chat.excess(result)

        return until_it_fits(attempt)


class _Chat:
    def __init__(
        self, request: PrepareRequest, models: ModelTable, cache: OrgCache, check: LimitCheck
    ) -> None:
        """Reads the body, and makes the edits that don't depend on the budget."""
        self._request, self._options = request, request.options
        api, body = find_api(request.api), Body(request.body)
        layout = api.layout(body)
        named = models.resolve(layout.model)
        model = self._model = models.resolve(self._options.get("model") or layout.model)
        self._limit = self._options.get("max_input_tokens") or model.request_limit(
            layout.reply_tokens
        )

        meter = Meter(api, model, cache, check)
        billing = self._billing = meter.billing
        self._tool_tokens, tool_marks = meter.tools(body)
        self._fixed = self._tool_tokens + billing.reply_overhead(
            has_thinking_budget=layout.has_thinking_budget
        )
        conversation = self._conversation = Conversation(body, layout, meter)
        keeps_reasoning = layout.keeps_reasoning
        if not (model.family.keeps_reasoning if keeps_reasoning is None else keeps_reasoning):
            conversation.forget_earlier_reasoning()
        self._tokens_before = self._tokens
        self._marks = Marks(conversation, model.family, tool_marks)
        self._had_marks = any(item.outline.marks for item in conversation.items)
        self._has_bound_thinking = (
            model.family.binds_thinking or named.family.binds_thinking
        ) and any(item.outline.has_reasoning for item in conversation.items)

        self._directive = inject_directive(conversation, self._options)
        self._directive_tokens = max(0, self._tokens - self._tokens_before)
        if request.memories_in_use:
            escape_tags(conversation, self._directive)

    def plan(self, formatter: ContextFormatter, slack: int) -> Plan:
        """Chooses the cut and the memories, from costs alone."""
        options, limit = self._options, self._limit
        pieces = formatter.render(
            FormatRequest(
                memories=PackedMemories(options.get("memories", ())), nonce=options.get("nonce")
            ),
            self._model.tokenizer.control_tokens,
        )
        cap = options.get("max_memory_tokens", 0)
        held = held_for_memories(limit, cap) if self._request.memories_in_use else 0
        cut = self._cut(held, slack)
        if not cap and self._conversation.layout.history_on_provider:
            cap = held
        return Plan(cut, pieces, cap or UNLIMITED)

    def apply(self, plan: Plan, slack: int) -> Applied:
        conversation, options = self._conversation, self._options
        edits = apply_cut(conversation, plan.cut, self._directive, self._billing)
        without_memories, place = conversation.tokens, None
        room = min(
            plan.memory_cap, UNLIMITED if self._limit is None else self._limit - self._tokens
        )
        kept, used = choose_memories(options, plan.memories, room - slack, self._billing)
        text = kept.joined()
        if text and placement(options) == "system":
            add_after_directive(conversation, self._directive, options, text)
        elif text:
            place = place_at_end(conversation)
        # Trimming may have dropped all of the body's own marks.
        self._marks.arrange(
            place, turn_on=self._had_marks or bool(options.get("cache_breakpoints"))
        )
        if place:
            conversation.append(place, text)
        headers = None
        if self._has_bound_thinking and (self._request.memories_in_use or conversation.changed):
            headers = conversation.api.allow_changed_history(conversation.body)
        return Applied(edits, used, (conversation.tokens - without_memories) * bool(text), headers)

    def account(self, plan: Plan, applied: Applied) -> PreparedChat[str]:
        conversation, model, injection = self._conversation, self._model, self._directive.injection
        written, on_provider = conversation.write(), conversation.layout.history_on_provider
        messages = self._tokens - applied.memory_tokens - self._tool_tokens
        directive_tokens = min(self._directive_tokens, messages)
        costs = [item.outline.cost for item in conversation.items]
        estimated = on_provider or self._tool_tokens or any(cost.estimated for cost in costs)
        warnings = {
            WarningName.UNKNOWN_MODEL: model.is_unknown,
            WarningName.UNKNOWN_MODE: bool(injection.warnings),
            WarningName.ESTIMATED_MEDIA: any(cost.unseen_media for cost in costs),
            WarningName.HISTORY_ON_PROVIDER: on_provider,
            WarningName.THINKING_MAY_BE_DROPPED: applied.headers is not None,
        }
        return PreparedChat(
            body=self._request.body if written is None else written,
            changed=written is not None,
            headers=applied.headers or {},
            tokens_before=self._tokens_before,
            token_limit=self._limit,
            tokens_exact=model.exact and not estimated,
            encoding=model.tokenizer.name,
            edits=applied.edits,
            memories_used=applied.memories_used,
            nonce=plan.memories.nonce,
            directive_present=injection.directive_present,
            mode=injection.mode,
            warnings=[name for name, applies in warnings.items() if applies],
            directive_tokens=directive_tokens,
            history_tokens=messages - directive_tokens,
            memory_tokens=applied.memory_tokens,
            tool_tokens=self._tool_tokens,
            model_entry=model.entry,
        )

    def excess(self, result: PreparedChat[str]) -> int:
        over_cap = result.memory_tokens - (self._options.get("max_memory_tokens") or UNLIMITED)
        if self._limit is None or self._conversation.layout.history_on_provider:
            return over_cap
        return max(over_cap, result.tokens_used - self._limit)

    @property
    def _tokens(self) -> int:
        return self._fixed + self._conversation.tokens

    def _cut(self, held: int, slack: int) -> Cut:
        limit, conversation = self._limit, self._conversation
        if limit is None or conversation.layout.history_on_provider:
            return Cut({}, [])
        free, marker = limit - self._fixed, marker_tokens(self._billing)
        room = Room(
            limit=limit, most=free - slack, preferred=free - max(held, slack), marker=marker
        )
        cut = trim(as_entries(conversation, self._directive, self._billing), room, Policy())
        if cut.needed is not None:
            blamed = "max_input_tokens" if self._options.get("max_input_tokens") else "model"
            raise budget_too_small(blamed, limit, cut.needed + self._fixed + slack)
        return cut
