"""One PrepareChat call: as many attempts as it takes to fit, and then what the journal keeps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from ..apis.body import Body
from ..base.cache import TenantCache
from ..billing.receipts import Receipt
from ..errors import ContextError
from ..journal.exchanges import Update
from ..journal.in_memory import MemoryJournal
from ..journal.page import NO_PAST, Page, Past
from ..markup.memory_tags import NonceKey
from ..tokens.models import ModelTable
from ..trimming.room import UNLIMITED, until_it_fits
from .accounts import Account, Accountant
from .options import refuses_overflow
from .reading import Chat, page_of
from .stages import Attempt, Stages
from .thinking import Thinking
from .values import PreparedChat, PrepareRequest


class Finished(NamedTuple):
    result: PreparedChat[Body]
    receipt: Receipt
    added: Sequence[str]
    """The ids of the memories that are new to the conversation."""
    update: Update | None


class ChatPreparer:
    def __init__(self, models: ModelTable, key: NonceKey) -> None:
        self.models, self._key = models, key

    def prepare(
        self, request: PrepareRequest, cache: TenantCache, journal: MemoryJournal | None = None
    ) -> PreparedChat[Body]:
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

    def _fit(self, chat: Chat, request: PrepareRequest, past: Past) -> Attempt:
        def attempt(slack: int) -> tuple[Attempt, int]:
            return Stages(
                chat.again(request) if slack else chat, request, past, self._key, slack
            ).run()

        return until_it_fits(attempt)

    def _within_the_window(self, chat: Chat, request: PrepareRequest, summary: Attempt) -> Attempt:
        """A request for a summary that the provider would refuse is trimmed as any other is."""
        model, reply_tokens = chat.budget.model, chat.conversation.layout.reply.tokens
        tokens = summary.result.tokens_used + reply_tokens * model.family.shares_window
        if tokens <= (model.window or UNLIMITED) or refuses_overflow(request.options):
            return summary
        options = request.options | {"memories": (), "max_input_tokens": 0}
        plain = structs.replace(request, options=options, may_be_summary=False)
        return self._fit(chat.again(plain), plain, NO_PAST)


def _as_it_came(chat: Chat, request: PrepareRequest, past: Past, would_be: Attempt) -> Attempt:
    """For an observed call. Thinking that was made beside our edits must still not fail it."""
    conversation = chat.conversation
    plain = structs.replace(request, options=request.options | {"directive": ""})
    changes = (accountant := Accountant(chat, plain, past)).changes
    thinking = Thinking(conversation, chat.models, past, strips_betas=request.via.strips_betas)
    thinking.remove_stale(thinking.retraced((), is_edited=past.was_edited))
    headers, body = thinking.settle(changes, is_edited=past.was_edited), conversation.write()
    result = replace(would_be.result, body=body, changed=body.edited, headers=headers)
    tokens, cause = accountant.tokens_before, changes.cache_break(past)
    planned = would_be.account.call  # so that the next call still shows what we would do
    call, receipt = accountant.close(
        thinking, tokens, cause, is_edited=past.was_edited, cold=planned.cold
    )
    account = Account(structs.replace(call, lifetime=planned.lifetime), receipt)
    return Attempt(result, account, would_be.carried._replace(added=[]))
