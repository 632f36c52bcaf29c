"""One PrepareChat call, stage by stage. The files beside this one do the work."""

from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from ..apis import read_body
from ..billing import Billing
from ..cache import TenantCache
from ..errors import WarningName, too_long
from ..formatter import ContextFormatter
from ..limits import NO_LIMITS, Limits
from ..markup.memory_tags import NonceKey
from ..messages import MessageEdit
from ..text import is_blank
from ..tokens.models import Model, ModelTable, delimiters_of
from ..trimming.room import UNLIMITED, until_it_fits
from .breakpoints import Breakpoints
from .budget import Budget, cost_of_tools, overflow_of
from .checking import Essentials
from .clearing import Clearer
from .conversation import Conversation, Item
from .directive import Directive, inject_directive
from .escaping import escape_forgeries
from .fitting import Fitting
from .memories import (
    MemoryPlanner,
    Place,
    add_after_directive,
    add_to_user_request,
    add_user_message,
)
from .options import PrepareOptions, check_directive, check_options, refuses_overflow
from .outlining import Outliner
from .thinking import binding_of, can_ask, crowded_out, settle_thinking
from .values import PreparedChat, PrepareRequest

_KNOWN_MODELS = ModelTable()  # it counts nothing, and so loads no tokenizer


class ChatPreparer:
    def __init__(self, formatter: ContextFormatter, models: ModelTable, key: NonceKey) -> None:
        self._models, self._planner = models, MemoryPlanner(formatter, key)

    def prepare(
        self, request: PrepareRequest, cache: TenantCache, limits: Limits = NO_LIMITS
    ) -> PreparedChat[bytes]:
        """The body is left as UTF-8, which is what a reply carries."""
        check_options(request.options)
        return until_it_fits(lambda slack: self._attempt(request, cache, limits, slack))

    def _attempt(
        self, request: PrepareRequest, cache: TenantCache, limits: Limits, slack: int
    ) -> tuple[PreparedChat[bytes], int]:
        """Leaves `slack` tokens unused. Returns the result, and by how much it is too large."""

        # 1. Read the body, and note what it must not lose.
        conversation, budget = self._read(request, cache, limits)
        had_memories = request.memories_in_use
        if conversation.asks_for_summary:
            request = _for_a_summary(request, conversation, budget)
            conversation, budget = self._read(request, cache, limits)
        options = request.options
        if not options.get("max_input_tokens") and _may_be_over_on_a_guess(conversation, budget):
            conversation, budget = self._read(request, cache, limits, errs_low=True)
        layout, model = conversation.layout, budget.model
        named = self._models.resolve(layout.model)
        binding = binding_of(conversation, [model.family, named.family])
        ruling = _ruling(model, named)
        breakpoints = Breakpoints(conversation, ruling, budget.tools.breakpoints, options)
        essentials, tokens_before = Essentials(conversation), budget.tokens(conversation)

        # 2. Inject the directive.
        directive = inject_directive(conversation, options)
        directive_tokens = max(0, budget.tokens(conversation) - tokens_before)

        # 3. Escape what poses as structure, and decide where memories will go and in what room.
        tags = had_memories and not ruling.family.is_speech
        escaped = escape_forgeries(conversation, directive, ruling.delimiters, tags=tags)
        plan = self._planner.plan(
            conversation, budget, directive, request, binds_thinking=bool(binding)
        )

        # 4. Trim.
        overflow = overflow_of(conversation, options)
        clearer = Clearer(conversation, budget.billing, cache)
        fitting = Fitting(conversation, budget, directive, options, clearer, overflow)
        if request.memories_in_use:
            moved = plan.stale(conversation)
        else:  # a summary's request lacks the memories that all of its thinking was made beside
            moved = conversation.visible if had_memories else []
        if binding and (had_memories or conversation.changed) and not can_ask(conversation):
            moved = conversation.visible
        stale = {*directive.stale, *moved}
        trimmed = fitting.trim(plan, slack, stale if binding else None)

        # 5. Remove the thinking that is now invalid, and ask the provider to drop any other.
        headers, risks_thinking = dict[str, str](), False
        if binding:
            stale.update(trimmed.stale)
            if overflow == "trim" and budget.limit:
                room = budget.limit - plan.needed - slack
                stale.update(crowded_out(conversation.before_pause, budget, room, stale))
            if stale or had_memories or conversation.changed:
                headers, risks_thinking = settle_thinking(conversation, binding, stale)

        # 6. Add the memories that fit, and the prompt cache's breakpoints.
        history_tokens = budget.tokens(conversation)
        paused = history_tokens - budget.fixed_tokens - sum(budget.costs(conversation.before_pause))
        left = UNLIMITED if budget.limit is None else budget.limit + paused - history_tokens
        if overflow == "refuse" and left < 0:
            raise too_long(history_tokens + left, history_tokens)
        text, memories_used = plan.choose(left, slack)
        place = plan.place if text else None
        _add_memories_and_breakpoints(conversation, directive, options, place, text, breakpoints)
        breakpoints.add_after(trimmed.early_cuts)

        # 7. Write the body, and check it.
        body = conversation.write()
        is_present = essentials.check(conversation.read_again(body, request.model), directive)

        # 8. Account for it.
        items, tokens = conversation.visible, budget.tokens(conversation)
        memory_tokens = tokens - history_tokens if text else 0
        tool_tokens = budget.tool_tokens(items)
        message_tokens = tokens - memory_tokens - tool_tokens
        directive_tokens = min(directive_tokens, message_tokens)
        is_estimate = layout.history_on_provider or any(item.outline.is_estimate for item in items)
        lacks_model = layout.model_in_path and not (request.model or layout.model)
        lacks_directive = not (is_present or is_blank(options.get("directive") or ""))
        warnings = {
            WarningName.UNKNOWN_MODEL: model.is_unknown or lacks_model,
            WarningName.UNKNOWN_MODE: directive.warnings,
            WarningName.ESTIMATED_MEDIA: any(item.outline.has_unseen_media for item in items),
            WarningName.HISTORY_ON_PROVIDER: layout.history_on_provider,
            WarningName.THINKING_MAY_BE_DROPPED: risks_thinking,
            WarningName.MEMORIES_NOT_PLACED: options.get("memories") and not plan.place,
            WarningName.BREAKPOINTS_NOT_APPLIED: breakpoints.are_lacking(bool(memory_tokens)),
            WarningName.OVER_LIMIT: overflow != "pass" and tokens > (budget.limit or UNLIMITED),
            WarningName.KEPT_RESULT_REMOVED: trimmed.lost_kept_result,
            WarningName.CLEARING_SKIPPED: trimmed.skipped_clearing,
            WarningName.DIRECTIVE_ON_PROVIDER: lacks_directive and not layout.takes_system,
        }
        result = PreparedChat(
            body=body,
            changed=conversation.body.edited,
            headers=headers,
            tokens_before=tokens_before,
            token_limit=budget.limit,
            tokens_exact=model.exact and not (is_estimate or tool_tokens),
            encoding=model.tokenizer.name,
            edits=_all_edits(trimmed.edits, escaped),
            memories_used=memories_used,
            nonce=plan.pieces.nonce,
            directive_present=is_present,
            mode=directive.mode,
            warnings=[name for name, applies in warnings.items() if applies],
            directive_tokens=directive_tokens,
            history_tokens=message_tokens - directive_tokens,
            memory_tokens=memory_tokens,
            tool_tokens=tool_tokens,
            model_entry=model.entry,
        )
        limit = UNLIMITED if budget.limit is None or overflow == "pass" else budget.limit + paused
        excess = max(
            memory_tokens - (options.get("max_memory_tokens") or UNLIMITED), tokens - limit
        )
        return result, excess if trimmed.fits else 0

    def _read(
        self, request: PrepareRequest, cache: TenantCache, limits: Limits, *, errs_low: bool = False
    ) -> tuple[Conversation, Budget]:
        api, body, layout = read_body(request.api, request.body, request.model)
        model = self._models.resolve(request.model or layout.model)
        options, low = request.options, layout.low_resolution
        billing = Billing(model, api.vendor, low_resolution=low, errs_low=errs_low)
        given = [m.memory_id + m.content + m.category for m in options.get("memories", ())]
        text_bytes = len("".join([*given, options.get("directive") or ""]).encode())
        text_bytes += sum(len(body.raw(key)) for key in api.tool_keys if key in body)
        limits.check("max_text_bytes", text_bytes, "request text")
        tools = cost_of_tools(api, body, billing, cache, limits)
        ruling = _ruling(model, self._models.resolve(layout.model))
        outliner = Outliner(api, ruling.delimiters, billing, cache)
        conversation = Conversation(body, layout, ruling.family, outliner, limits)
        text_bytes += sum(item.outline.text_bytes for item in conversation.items)
        limits.check("max_text_bytes", text_bytes, "request text")
        return conversation, Budget(
            billing, tools, layout, model, options.get("max_input_tokens", 0)
        )


def _may_be_over_on_a_guess(conversation: Conversation, budget: Budget) -> bool:
    """A quarter of the limit is allowed for what we add."""
    has_guess = any(item.outline.has_unseen_media for item in conversation.items)
    return has_guess and 4 * budget.tokens(conversation) > 3 * (budget.limit or UNLIMITED)


def _all_edits(trimmed: list[MessageEdit], escaped: Mapping[Item, int]) -> list[MessageEdit]:
    gone = {edit.index for edit in trimmed if edit.action == "dropped"}
    edits = [MessageEdit(item.index or 0, "escaped", -more) for item, more in escaped.items()]
    edits = [edit for edit in edits if edit.index not in gone]
    return sorted(edits + trimmed, key=attrgetter("index")) if edits else trimmed


def _for_a_summary(
    request: PrepareRequest, conversation: Conversation, budget: Budget
) -> PrepareRequest:
    """A summary must be of all that the agent saw, and outlives the memories, so it gets none.

    A history that the provider would refuse, or might, is still cleared and trimmed.
    """
    model, options = budget.model, request.options | {"memories": (), "max_memory_tokens": 0}
    tokens = budget.tokens(conversation) + budget.billing.text(options.get("directive") or "")
    tokens += budget.billing.overheads.message
    tokens += conversation.layout.reply_tokens * model.family.shares_window
    if model.window or refuses_overflow(options):
        options["max_input_tokens"] = 0
    if tokens <= (model.window or 0):
        options |= {"on_overflow": "refuse", "clear_above_tokens": 0}
    return replace(request, options=options, memories_looked_up=False)


def _ruling(model: Model, named: Model) -> Model:
    """Whose rules apply. The option may give only an alias of the model that the body names."""
    return named if model.may_be_an_alias and named.entry else model


def _add_memories_and_breakpoints(
    conversation: Conversation,
    directive: Directive,
    options: PrepareOptions,
    place: Place | None,
    memories: str,
    breakpoints: Breakpoints,
) -> None:
    """A breakpoint may cover memories only if the next call will have them in the same place."""
    if place is None or place.placement == "system":
        if place:
            add_after_directive(conversation, directive, options, memories)
        breakpoints.arrange()
    elif place.placement == "turn" and place.item:
        add_to_user_request(conversation, place.item, memories)
        breakpoints.arrange(place.item, for_turn=True)
    else:
        item = place.item or add_user_message(conversation)
        breakpoints.arrange(item)
        conversation.append(item, memories)


class DirectiveOnly(NamedTuple):
    body: bytes
    headers: Mapping[str, str]
    directive_present: bool


def add_directive_only(request: PrepareRequest, *, may_have_store: bool = False) -> DirectiveOnly:
    """Stages 1, 2, 5 and 7, and the escaping of control tokens, which need no tokenizer.

    It is for a call that only counts tokens, and for a gateway that could not prepare a body.
    `may_have_store` is for one that can't tell whether earlier calls had memories looked up.
    """
    check_directive(request.options)
    api, body, layout = read_body(request.api, request.body, request.model)
    models = [_KNOWN_MODELS.resolve(name) for name in (request.model or layout.model, layout.model)]
    control = delimiters_of(family := _ruling(*models).family)
    conversation = Conversation(body, layout, family, Outliner(api, control))
    binding = binding_of(conversation, [model.family for model in models])
    essentials = Essentials(conversation)
    directive, headers = inject_directive(conversation, request.options), dict[str, str]()
    escape_forgeries(conversation, directive, control, tags=False)
    if binding and (request.memories_in_use or may_have_store or conversation.changed):
        # Any thinking was made beside memories, which this body won't have.
        stale = conversation.visible if request.memories_in_use else directive.stale
        headers, _ = settle_thinking(conversation, binding, set(stale))
    written = conversation.write()
    is_present = essentials.check(conversation.read_again(written, request.model), directive)
    return DirectiveOnly(written, headers, is_present)
