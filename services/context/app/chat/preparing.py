"""One PrepareChat call: read the body, plan what fits, apply the plan, and account for it."""

from collections.abc import Mapping

from msgspec import Struct

from ..budget.sharing import UNLIMITED, until_it_fits
from ..budget.stable import Cut, held_for_memories
from ..errors import WarningName
from ..formatter import ContextFormatter, FormatRequest, Pieces
from ..markup.memory_tags import NonceKey
from ..memories import MemoryUsed, PackedMemories, check_memories
from ..messages import MessageEdit
from ..text import is_blank
from ..tokens.cache import OrgCache
from ..tokens.models import ModelTable
from . import memories
from .clearing import Clearing
from .context import settle
from .conversation import Item
from .measuring import LimitCheck, no_limits
from .options import check_options, placement
from .planning import plan_cut
from .reading import Chat
from .thinking import protect_thinking
from .trimming import apply_cut
from .values import PreparedChat, PrepareRequest


class Plan(Struct, frozen=True):
    cut: Cut
    clearing: Clearing
    place: memories.Place | None
    memories: Pieces
    memory_cap: int
    """They also get no more than the cut leaves."""


class Applied(Struct, frozen=True):
    edits: list[MessageEdit]
    memories_used: list[MemoryUsed]
    memory_tokens: int
    headers: Mapping[str, str]
    risks_thinking: bool


class ChatPreparer:
    def __init__(self, formatter: ContextFormatter, models: ModelTable, key: NonceKey) -> None:
        self._formatter, self._models, self._key = formatter, models, key

    def prepare(
        self, request: PrepareRequest, cache: OrgCache, check: LimitCheck = no_limits
    ) -> PreparedChat[bytes]:
        """The body is left as UTF-8, which is what a reply carries."""
        check_options(request.options)

        def attempt(slack: int) -> "tuple[PreparedChat[bytes], int]":
            chat = Chat(request, self._models, cache, check)
            plan = self._plan(chat, slack)
            applied = _apply(chat, plan, slack)
            result = _account(chat, plan, applied)
            return result, 0 if plan.cut.needed is not None else _excess(chat, result)

        return until_it_fits(attempt)

    def _plan(self, chat: Chat, slack: int) -> Plan:
        """Chooses the cut, and the memories' place and room. It changes nothing."""
        options, conversation = chat.options, chat.conversation
        cap, nonce = options.get("max_memory_tokens", 0), options.get("nonce")
        check_memories(options.get("memories", ()))
        place = memories.find_place(conversation, chat.directive, placement(options))
        nonce = nonce or self._key.derive(memories.nonce_seed(conversation, place, options))
        held = held_for_memories(chat.steady_limit, cap)
        if placement(options) == "turn" or (place and place.placement == "turn"):
            # They must be the same on every step, so they can't take what history happens to leave.
            held, cap = cap or (chat.steady_limit or 0) // 10, cap or (chat.limit or 0) // 10
        elif chat.layout.history_on_provider:
            cap = held
        held *= chat.request.memories_in_use
        candidates = FormatRequest(
            memories=PackedMemories(options.get("memories", ())), nonce=nonce
        )
        pieces = self._formatter.render(candidates, chat.model.tokenizer.control_tokens)
        clearing = Clearing(conversation, chat.meter)
        cut = plan_cut(chat, clearing, place and place.needs_keeping, held, slack)
        return Plan(cut, clearing, place, pieces, (cap or UNLIMITED) if place else 0)


def _apply(chat: Chat, plan: Plan, slack: int) -> Applied:
    conversation = chat.conversation
    early_cuts = [conversation.read_items[at] for at in plan.cut.early_cuts]
    stale = _stale_items(chat, plan)
    if edits := apply_cut(chat, plan.cut, plan.clearing):
        chat.charge()
    at_risk = chat.binding and (chat.request.memories_in_use or conversation.changed)
    headers, risks = protect_thinking(conversation, chat.binding, stale) if at_risk else ({}, False)
    without_memories = chat.tokens
    left = UNLIMITED if chat.limit is None else chat.limit - without_memories
    room = min(plan.memory_cap, left) - slack
    text, used = memories.choose(chat.options, plan.memories, room, chat.billing)
    _add_memories_and_marks(chat, plan.place if text else None, text)
    chat.marks.add_after(early_cuts)
    memory_tokens = chat.tokens - without_memories if text else 0
    return Applied(edits, used, memory_tokens, headers, risks)


def _stale_items(chat: Chat, plan: Plan) -> list[Item]:
    """Those from before the last change that we made to the history."""
    conversation = chat.conversation
    changes = [conversation.read_items[: plan.cut.steady_from], chat.before_image_loss]
    if chat.request.memories_in_use:
        changes.append(memories.made_stale(conversation, plan.place))
    return max(changes, key=len)


def _add_memories_and_marks(chat: Chat, place: memories.Place | None, text: str) -> None:
    conversation, turn_on = chat.conversation, chat.options.get("cache_breakpoints", False)
    if place is None or place.placement == "system":
        if place:
            memories.add_after_directive(conversation, chat.directive, chat.options, text)
        chat.marks.arrange(turn_on=turn_on)
        return
    item = place.item or memories.add_user_message(conversation)
    if place.placement == "turn":
        memories.add_to_request(conversation, item, text)
        chat.marks.arrange(item, turn_on=turn_on, for_turn=True)
    else:
        chat.marks.arrange(item, turn_on=turn_on)
        conversation.append(item, text)


def _account(chat: Chat, plan: Plan, applied: Applied) -> PreparedChat[bytes]:
    written, items = chat.conversation.write(), chat.conversation.read_items
    tool_tokens = chat.tools.tokens + sum([item.loaded_tokens for item in items])
    message_tokens = chat.tokens - applied.memory_tokens - tool_tokens
    directive_tokens = min(chat.directive_tokens, message_tokens)
    is_estimate = chat.layout.history_on_provider or any(i.outline.cost.estimated for i in items)
    body = written or chat.conversation.body.as_sent
    settle(finished := chat.conversation.read_again(body, chat.request.model))
    return PreparedChat(
        body=body,
        changed=written is not None,
        headers=dict(applied.headers),
        tokens_before=chat.tokens_before,
        token_limit=chat.limit,
        tokens_exact=chat.model.exact and not (is_estimate or tool_tokens),
        encoding=chat.model.tokenizer.name,
        edits=applied.edits,
        memories_used=applied.memories_used,
        nonce=plan.memories.nonce,
        directive_present=chat.essentials.check(finished, chat.directive),
        mode=chat.directive.injection.mode,
        warnings=_warnings(chat, plan, applied),
        directive_tokens=directive_tokens,
        history_tokens=message_tokens - directive_tokens,
        memory_tokens=applied.memory_tokens,
        tool_tokens=tool_tokens,
        model_entry=chat.model.entry,
    )


def _warnings(chat: Chat, plan: Plan, applied: Applied) -> list[str]:
    options, injection, items = chat.options, chat.directive.injection, chat.conversation.read_items
    lacks_directive = not (injection.directive_present or is_blank(options.get("directive") or ""))
    lacks_marks = chat.marks.are_lacking(
        turn_on=options.get("cache_breakpoints", False), has_memories=bool(applied.memory_tokens)
    )
    lacks_model = chat.layout.model_in_path and not (chat.request.model or chat.layout.model)
    warnings = {
        WarningName.UNKNOWN_MODEL: chat.model.is_unknown or lacks_model,
        WarningName.UNKNOWN_MODE: injection.warnings,
        WarningName.ESTIMATED_MEDIA: any(item.outline.cost.unseen_media for item in items),
        WarningName.HISTORY_ON_PROVIDER: chat.layout.history_on_provider,
        WarningName.THINKING_MAY_BE_DROPPED: applied.risks_thinking,
        WarningName.MEMORIES_NOT_PLACED: options.get("memories") and not plan.place,
        WarningName.BREAKPOINTS_NOT_APPLIED: lacks_marks,
        WarningName.OVER_LIMIT: plan.cut.needed is not None and chat.tokens > (chat.limit or 0),
        WarningName.KEPT_RESULT_REMOVED: plan.cut.lost_kept_result,
        WarningName.DIRECTIVE_ON_PROVIDER: lacks_directive and not chat.layout.takes_system,
    }
    return [name for name, applies in warnings.items() if applies]


def _excess(chat: Chat, result: PreparedChat[bytes]) -> int:
    over_cap = result.memory_tokens - (chat.options.get("max_memory_tokens") or UNLIMITED)
    if chat.limit is None or chat.layout.history_on_provider:
        return over_cap
    return max(over_cap, result.tokens_used - chat.limit)
