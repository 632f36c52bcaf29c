"""What a prepared call leaves behind it: its record for the journal, and its receipt."""

import time
from typing import NamedTuple

from ..billing.receipts import CacheBreak, Receipt, Sizes
from ..journal.entries import Call
from ..journal.owners import key_of
from ..journal.page import Past
from ..text import as_id
from ..trimming.room import UNLIMITED
from .breakpoints import cache_lifetime
from .changes import Changes
from .reading import Chat
from .thinking import Thinking
from .values import PrepareRequest


class Account(NamedTuple):
    call: Call
    receipt: Receipt


class Accountant:
    """Make it before any edit."""

    def __init__(self, chat: Chat, request: PrepareRequest, past: Past) -> None:
        self._chat, self._request, self._past = chat, request, past
        self.changes = Changes(chat.conversation, chat.budget.tools.digest, request)
        self.tokens_before, self._prompt = (
            chat.budget.tokens(chat.conversation),
            self._prompt_size(),
        )
        opening = next((item.outline.said for item in chat.conversation.requests), b"")
        whose = request.whose
        own = key_of(whose.owners or whose.credential, opening)[:12]
        self._conversation_id = as_id(whose.session_id) or own

    def close(
        self,
        thinking: Thinking,
        tokens: int,
        cache_break: CacheBreak,
        *,
        is_edited: bool,
        is_cached_by_us: bool = False,
    ) -> Account:
        conversation, request, last = self._chat.conversation, self._request, self._past.last
        model, family, lifetime = (
            self._chat.models.ruling,
            conversation.family,
            cache_lifetime(conversation),
        )
        # What is over the window would have had no price at all.
        before = self.tokens_before if self.tokens_before <= (model.window or UNLIMITED) else tokens
        has_cache = any(tier.read < tier.input for tier in model.prices)
        call = Call(
            answers=conversation.answers,
            time=time.time(),
            digests=self.changes.digests(conversation.answers),
            tokens_before=before,
            tokens_used=tokens,
            lifetime=lifetime,
            is_edited=is_edited or thinking.may_be_lost,
            last_change=thinking.last_change,
        )
        receipt = Receipt(
            route=request.via.route[:128],
            team=as_id(request.team),
            conversation=self._conversation_id,
            request_id=as_id(request.request_id),
            model_entry=model.entry,
            family=family.name,
            prices=model.prices,
            prices_assumed=bool(model.assumed_from),
            cache_break=cache_break,
            cache=("marked by us" if is_cached_by_us else "marked")
            if family.caching == "explicit"
            else ("automatic" if has_cache else "none"),
            shortest_cached=family.shortest_cached,
            sizes=Sizes(before, tokens),
            last=Sizes(last.tokens_before, last.tokens_used) if last else Sizes(),
            prompt=Sizes(self._prompt, self._prompt_size()),
        )
        return Account(call, receipt)

    def _prompt_size(self) -> int:
        opening = self._chat.conversation.opening
        return self._chat.budget.fixed_tokens + sum(item.outline.tokens for item in opening)
