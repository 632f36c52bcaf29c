"""One attempt at preparing a body, stage by stage. The files beside this one do the work."""

from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from ..apis.body import Body
from ..base.messages import MessageEdit
from ..base.text import is_blank
from ..errors import WarningName, too_long
from ..journal.page import Past
from ..markup.memory_tags import NonceKey
from ..trimming.room import UNLIMITED
from .accounts import Account, Accountant
from .breakpoints import Breakpoints
from .budget import overflow_of
from .checking import Essentials
from .clearing import Clearer
from .conversation import Item
from .directive import inject_directive
from .escaping import escape_forgeries
from .fitting import Fitting, Trimmed
from .memories import Carried, MemoryPlan
from .placing import add_memories
from .reading import Chat
from .thinking import Thinking
from .values import PreparedChat, PrepareRequest


class Attempt(NamedTuple):
    result: PreparedChat[Body]
    account: Account
    carried: Carried


class Stages:
    """It edits the chat, and so can run only once. It leaves `slack` tokens unused."""

    def __init__(
        self, chat: Chat, request: PrepareRequest, past: Past, key: NonceKey, slack: int
    ) -> None:
        self._chat, self._request, self._past, self._slack = chat, request, past, slack
        conversation, budget = self._conversation, self._budget = chat.conversation, chat.budget
        options, ruling = request.options, chat.models.ruling
        self._overflow = overflow_of(conversation, options)
        self._has_memories = request.memories_in_use or bool(past.blocks)

        # 1. Note what the body was, and what it must not lose.
        self._accountant = Accountant(chat, request, past)
        self._essentials = Essentials(conversation)
        self._thinking = Thinking(
            conversation, chat.models, past, strips_betas=request.via.strips_betas
        )
        self._breakpoints = Breakpoints(conversation, ruling, budget.tools.breakpoints, options)
        binds, self._cold = self._thinking.is_bound, list[int]()
        if options.get("clear_above_tokens"):
            self._cold = self._accountant.changes.free_moments(past, binds_thinking=binds)

        # 2. Inject the directive.
        self._directive = directive = inject_directive(conversation, options)
        self._directive_tokens = budget.tokens(conversation) - self._accountant.tokens_before

        # 3. Escape what poses as structure, and decide where memories will go and in what room.
        tags = self._has_memories and conversation.leeway.memories != "nowhere"
        self._escaped = escape_forgeries(conversation, directive, ruling.delimiters, tags=tags)
        self._plan = MemoryPlan(
            conversation, budget, directive, request, past, key, binds_thinking=binds
        )

    def run(self) -> tuple[Attempt, int]:
        """Also returns by how much the result is too large."""
        conversation, budget, request = self._conversation, self._budget, self._request

        # 4. Trim, and remove the thinking from before the last change.
        trimmed, is_edited = self._trim()

        # 5. Add the memories that fit, and the prompt cache's breakpoints.
        history_tokens, carried = budget.tokens(conversation), self._add_memories()
        self._breakpoints.add_after(trimmed.early_cuts)
        memory_tokens = budget.tokens(conversation) - history_tokens if carried.texts else 0

        # 6. Now that the messages are final, settle what becomes of the thinking.
        changes, has_turns = self._accountant.changes, len(conversation.requests) > 1
        stayed = self._has_memories and request.whose.keeps_memories and has_turns
        headers = self._thinking.settle(changes, is_edited=is_edited, memories_stayed=stayed)

        # 7. Write the body, and check it.
        body = conversation.write()
        is_present = self._essentials.check(conversation.read_again(request.model), self._directive)

        # 8. Account for it.
        items, tokens = conversation.visible, budget.tokens(conversation)
        tool_tokens = budget.tool_tokens(items)
        message_tokens = tokens - memory_tokens - tool_tokens
        directive_tokens = min(max(0, self._directive_tokens), message_tokens)
        is_estimate = bool(tool_tokens or conversation.having("estimate"))
        is_estimate |= not conversation.leeway.has_history
        result = PreparedChat(
            body=body,
            changed=body.edited,
            headers=headers,
            tokens_before=self._accountant.tokens_before,
            token_limit=budget.limit,
            tokens_exact=budget.model.exact and not is_estimate,
            encoding=budget.model.tokenizer.name,
            edits=_all_edits(trimmed.edits, self._escaped),
            memories_used=carried.used,
            nonce=self._plan.nonce,
            directive_present=is_present,
            mode=self._directive.mode,
            warnings=self._warnings(trimmed, tokens, memory_tokens, has_directive=is_present),
            directive_tokens=directive_tokens,
            history_tokens=message_tokens - directive_tokens,
            memory_tokens=memory_tokens,
            tool_tokens=tool_tokens,
            model_entry=budget.model.entry,
        )
        is_cut = trimmed.last_change >= conversation.answers > 0
        account = self._accountant.close(
            self._thinking,
            tokens,
            changes.cache_break(self._past, is_cut=is_cut and self._plan.stay),
            is_edited=is_edited,
            cold=self._cold,
            has_moved=is_cut or bool(memory_tokens),
            is_cached_by_us=self._breakpoints.are_all_ours,
        )
        excess = memory_tokens - (request.options.get("max_memory_tokens") or UNLIMITED)
        if self._overflow != "pass":
            excess = max(excess, -budget.left(conversation))
        return Attempt(result, account, carried), excess if trimmed.fits else 0

    def _trim(self) -> tuple[Trimmed, bool]:
        """Also says whether this call or an earlier one may differ from the client's."""
        conversation, budget, options = self._conversation, self._budget, self._request.options
        thinking, plan = self._thinking, self._plan
        clearer = Clearer(conversation, budget.billing, self._chat.cache)
        fitting = Fitting(
            conversation, budget, self._directive, options, clearer, self._overflow, self._cold
        )
        known = [self._directive.last_change, plan.last_move]
        thinks_from = thinking.retraced(known, is_edited=self._has_memories or conversation.changed)
        trimmed = fitting.trim(plan, self._slack, thinks_from if thinking.is_bound else None)

        is_edited = self._has_memories or self._past.was_edited or conversation.changed
        is_edited = is_edited or (thinking.is_bound and fitting.may_have_cleared())
        retraced = thinking.retraced([*known, trimmed.last_change], is_edited=is_edited)
        cleared = trimmed.last_change if trimmed.last_change in self._cold else 0
        thinking.remove_stale(retraced, certain=max(cleared, 0 if plan.stay else plan.last_move))
        if self._overflow == "trim" and budget.limit:
            thinking.make_room(budget, budget.limit - plan.needed - self._slack)
        return trimmed, is_edited

    def _add_memories(self) -> Carried:
        conversation, plan, changes = self._conversation, self._plan, self._accountant.changes
        limit, left = self._budget.limit or 0, self._budget.left(conversation)
        if self._overflow == "refuse" and left < 0:
            raise too_long(limit, limit - left)
        carried = plan.carry(left, self._slack, may_add=True)
        changes.note_memories(carried.texts)
        if conversation.asks_for_summary and not changes.has_memories_of(self._past.previous):
            carried = plan.carry(left, self._slack, may_add=False)
            changes.note_memories(carried.texts)
        options = self._request.options
        add_memories(conversation, self._directive, options, carried.texts, self._breakpoints)
        self._breakpoints.add_ahead_of(carried.cached_up_to, move=not plan.stay)
        return carried

    def _warnings(
        self, trimmed: Trimmed, tokens: int, memory_tokens: int, *, has_directive: bool
    ) -> list[str]:
        request, conversation, layout = self._request, self._conversation, self._conversation.layout
        lacks_model = layout.model_in_path and not (request.model or layout.model)
        lacks_directive = not (has_directive or is_blank(request.options.get("directive") or ""))
        is_over = self._overflow != "pass" and tokens > (self._budget.limit or UNLIMITED)
        warnings = {
            WarningName.UNKNOWN_MODEL: self._budget.model.is_unknown or lacks_model,
            WarningName.UNKNOWN_MODE: self._directive.warnings,
            WarningName.ESTIMATED_MEDIA: conversation.having("unseen media"),
            WarningName.HISTORY_ON_PROVIDER: not conversation.leeway.has_history,
            WarningName.THINKING_MAY_BE_DROPPED: self._thinking.may_be_lost,
            WarningName.MEMORIES_NOT_PLACED: request.options.get("memories")
            and not self._plan.place,
            WarningName.BREAKPOINTS_NOT_APPLIED: self._breakpoints.are_lacking(bool(memory_tokens)),
            WarningName.OVER_LIMIT: is_over,
            WarningName.KEPT_RESULT_REMOVED: trimmed.lost_kept_result,
            WarningName.CLEARING_SKIPPED: trimmed.skipped_clearing,
            WarningName.DIRECTIVE_ON_PROVIDER: lacks_directive and layout.stored.system,
        }
        return [name for name, applies in warnings.items() if applies]


def _all_edits(trimmed: list[MessageEdit], escaped: Mapping[Item, int]) -> list[MessageEdit]:
    gone = {edit.index for edit in trimmed if edit.action == "dropped"}
    edits = [MessageEdit(item.index or 0, "escaped", -more) for item, more in escaped.items()]
    edits = [edit for edit in edits if edit.index not in gone]
    return sorted(edits + trimmed, key=attrgetter("index")) if edits else trimmed
