"""One PrepareChat call, stage by stage. The files beside this one do the work."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from msgspec import structs

from ..billing.receipts import Receipt
from ..cache import TenantCache
from ..errors import ContextError, WarningName, too_long
from ..journal.exchanges import Update
from ..journal.in_memory import MemoryJournal
from ..journal.page import NO_PAST, Page, Past
from ..markup.memory_tags import NonceKey
from ..messages import MessageEdit
from ..text import is_blank
from ..tokens.models import ModelTable
from ..trimming.room import UNLIMITED, until_it_fits
from .accounts import Account, Accountant
from .breakpoints import Breakpoints
from .budget import overflow_of
from .checking import Essentials
from .clearing import Clearer
from .conversation import Item
from .directive import inject_directive
from .escaping import escape_forgeries
from .fitting import Fitting
from .memories import Carried, MemoryPlan
from .options import refuses_overflow
from .placing import add_memories
from .reading import Chat, page_of
from .thinking import Thinking
from .values import PreparedChat, PrepareRequest


class Finished(NamedTuple):
    result: PreparedChat[bytes]
    receipt: Receipt
    added: Sequence[str]
    """The ids of the memories that are new to the conversation."""
    update: Update | None


class _Attempt(NamedTuple):
    result: PreparedChat[bytes]
    account: Account
    carried: Carried


class ChatPreparer:
    """A result's body is left as UTF-8, which is what a reply carries."""

    def __init__(self, models: ModelTable, key: NonceKey) -> None:
        self.models, self._key = models, key

    def prepare(
        self, request: PrepareRequest, cache: TenantCache, journal: MemoryJournal | None = None
    ) -> PreparedChat[bytes]:
        """For a caller that has nothing to look up, and its journal at hand."""
        chat = Chat(request, self.models, cache)
        page = page_of(chat.conversation, request) if journal else None
        past = page.read(journal.read(page.question)) if journal and page else NO_PAST
        finished = self.finish(chat, request, page, past)
        if journal and finished.update:
            journal.write(finished.update)
        return finished.result

    def finish(
        self, chat: Chat, request: PrepareRequest, page: Page | None, past: Past
    ) -> Finished:
        """Once the body and the journal have been read, and `request` has what was looked up."""
        chat.check_text(request)
        try:
            attempt = self._fit(chat, request, past)
        except ContextError:
            if not (request.via.is_observed and past.was_edited):
                raise
            # It goes on whatever we say, and its thinking may need our help.
            options = request.options | {"max_input_tokens": 0, "on_overflow": "refuse"}
            request = structs.replace(request, options=options)
            attempt = self._fit(chat.again(request), request, past)
        is_summary = chat.conversation.asks_for_summary
        if request.via.is_observed:
            attempt = _as_it_came(chat.again(request), request, past, attempt)
        elif is_summary:
            attempt = self._within_the_window(chat, request, attempt)
        result, (call, receipt), carried = attempt
        result = replace(result, cache_break=receipt.cache_break, receipt=receipt.encoded())
        blocks, chosen = carried.blocks, carried.chosen
        update = page.write(past, call, blocks, chosen, is_aside=is_summary) if page else None
        return Finished(result, receipt, carried.added, update)

    def _fit(self, chat: Chat, request: PrepareRequest, past: Past) -> _Attempt:
        def attempt(slack: int) -> tuple[_Attempt, int]:
            return self._attempt(chat.again(request) if slack else chat, request, past, slack)

        return until_it_fits(attempt)

    def _attempt(
        self, chat: Chat, request: PrepareRequest, past: Past, slack: int
    ) -> tuple[_Attempt, int]:
        """Leaves `slack` tokens unused. Also returns by how much the result is too large."""

        # 1. Note what the body was, and what it must not lose.
        conversation, budget, ruling = chat.conversation, chat.budget, chat.models.ruling
        options, layout, model = request.options, conversation.layout, budget.model
        accountant = Accountant(chat, request, past)
        changes, tokens_before = accountant.changes, accountant.tokens_before
        thinking = Thinking(conversation, chat.models, past, strips_betas=request.via.strips_betas)
        breakpoints = Breakpoints(conversation, ruling, budget.tools.breakpoints, options)
        essentials = Essentials(conversation)

        # 2. Inject the directive.
        directive = inject_directive(conversation, options)
        directive_tokens = max(0, budget.tokens(conversation) - tokens_before)

        # 3. Escape what poses as structure, and decide where memories will go and in what room.
        has_memories = request.memories_in_use or bool(past.blocks)
        tags = has_memories and not ruling.family.is_speech
        escaped = escape_forgeries(conversation, directive, ruling.delimiters, tags=tags)
        binds = thinking.is_bound
        plan = MemoryPlan(
            conversation, budget, directive, request, past, self._key, binds_thinking=binds
        )

        # 4. Trim.
        overflow, is_edited = overflow_of(conversation, options), has_memories or past.was_edited
        clearer = Clearer(conversation, budget.billing, chat.cache)
        cold = (
            changes.free_moments(past, binds_thinking=binds)
            if options.get("clear_above_tokens")
            else []
        )
        fitting = Fitting(conversation, budget, directive, options, clearer, overflow, cold)
        known = [directive.last_change, plan.last_move]
        thinks_from = thinking.retraced(known, is_edited=has_memories or conversation.changed)
        trimmed = fitting.trim(plan, slack, thinks_from if binds else None)

        # 5. Remove the thinking from before the last change, and any more that doesn't fit.
        is_edited |= conversation.changed or (binds and fitting.may_have_cleared())
        retraced = thinking.retraced([*known, trimmed.last_change], is_edited=is_edited)
        cleared = trimmed.last_change * (trimmed.last_change in cold)
        thinking.remove_stale(retraced, certain=max(cleared, 0 if plan.stay else plan.last_move))
        if overflow == "trim" and budget.limit:
            thinking.make_room(budget, budget.limit - plan.needed - slack)

        # 6. Add the memories that fit, and the prompt cache's breakpoints.
        history_tokens, left = budget.tokens(conversation), budget.left(conversation)
        if overflow == "refuse" and left < 0:
            raise too_long(budget.limit or 0, (budget.limit or 0) - left)
        carried = plan.carry(left, slack, may_add=True)
        changes.note_memories(carried.texts)
        if conversation.asks_for_summary and not changes.has_memories_of(past.previous):
            carried = plan.carry(left, slack, may_add=False)
            changes.note_memories(carried.texts)
        add_memories(conversation, directive, options, carried.texts, breakpoints)
        breakpoints.add_ahead_of(carried.cached_up_to, move=not plan.stay)
        breakpoints.add_after(trimmed.early_cuts)
        memory_tokens = budget.tokens(conversation) - history_tokens if carried.texts else 0
        stayed = has_memories and request.whose.keeps_memories and len(conversation.requests) > 1
        headers = thinking.settle(changes, is_edited=is_edited, memories_stayed=stayed)

        # 7. Write the body, and check it.
        body = conversation.write()
        is_present = essentials.check(conversation.read_again(body, request.model), directive)

        # 8. Account for it.
        items, tokens = conversation.visible, budget.tokens(conversation)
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
            WarningName.THINKING_MAY_BE_DROPPED: thinking.may_be_lost,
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
            memories_used=carried.used,
            nonce=plan.nonce,
            directive_present=is_present,
            mode=directive.mode,
            warnings=[name for name, applies in warnings.items() if applies],
            directive_tokens=directive_tokens,
            history_tokens=message_tokens - directive_tokens,
            memory_tokens=memory_tokens,
            tool_tokens=tool_tokens,
            model_entry=model.entry,
        )
        over_cap = memory_tokens - (options.get("max_memory_tokens") or UNLIMITED)
        excess = over_cap if overflow == "pass" else max(over_cap, -budget.left(conversation))
        is_cut = trimmed.last_change >= conversation.answers > 0
        account = accountant.close(
            thinking,
            tokens,
            changes.cache_break(past, is_cut=is_cut and plan.stay),
            is_edited=is_edited,
            cold=cold,
            has_moved=is_cut or bool(memory_tokens),
            is_cached_by_us=breakpoints.are_all_ours,
        )
        return _Attempt(result, account, carried), excess if trimmed.fits else 0

    def _within_the_window(
        self, chat: Chat, request: PrepareRequest, summary: _Attempt
    ) -> _Attempt:
        """A request for a summary that the provider would refuse is trimmed as any other is."""
        model, reply_tokens = chat.budget.model, chat.conversation.layout.reply_tokens
        tokens = summary.result.tokens_used + reply_tokens * model.family.shares_window
        if tokens <= (model.window or UNLIMITED) or refuses_overflow(request.options):
            return summary
        options = request.options | {"memories": (), "max_input_tokens": 0}
        plain = structs.replace(request, options=options, may_be_summary=False)
        return self._fit(chat.again(plain), plain, NO_PAST)


def _as_it_came(chat: Chat, request: PrepareRequest, past: Past, would_be: _Attempt) -> _Attempt:
    """For an observed call. Thinking that was made beside our edits must still not fail it."""
    conversation = chat.conversation
    plain = structs.replace(request, options=request.options | {"directive": ""})
    changes = (accountant := Accountant(chat, plain, past)).changes
    thinking = Thinking(conversation, chat.models, past, strips_betas=request.via.strips_betas)
    thinking.remove_stale(thinking.retraced((), is_edited=past.was_edited))
    headers, body = thinking.settle(changes, is_edited=past.was_edited), conversation.write()
    result = replace(would_be.result, body=body, changed=conversation.body.edited, headers=headers)
    tokens, cause = accountant.tokens_before, changes.cache_break(past)
    account = accountant.close(
        thinking, tokens, cause, is_edited=past.was_edited, cold=would_be.account.call.cold
    )
    account = account._replace(
        call=structs.replace(account.call, lifetime=would_be.account.call.lifetime)
    )
    return _Attempt(result, account, would_be.carried._replace(added=[]))


def _all_edits(trimmed: list[MessageEdit], escaped: Mapping[Item, int]) -> list[MessageEdit]:
    gone = {edit.index for edit in trimmed if edit.action == "dropped"}
    edits = [MessageEdit(item.index or 0, "escaped", -more) for item, more in escaped.items()]
    edits = [edit for edit in edits if edit.index not in gone]
    return sorted(edits + trimmed, key=attrgetter("index")) if edits else trimmed
