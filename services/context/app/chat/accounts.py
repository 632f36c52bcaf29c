"""What a prepared call leaves behind it: its record for the journal, and its receipt."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from ..base.text import as_id, is_id
from ..billing.receipts import CacheBreak, Receipt, Sizes
from ..journal.entries import PastCall
from ..journal.owners import key_of
from ..journal.page import Past
from ..tokens.models import Model
from ..trimming.room import UNLIMITED
from .breakpoints import cache_lifetime
from .changes import Changes
from .conversation import Conversation
from .reading import Chat
from .thinking import Thinking
from .values import PrepareRequest

_OURS = ("directive", "memories", "trimming")


class Account(NamedTuple):
    call: PastCall
    receipt: Receipt


class Accountant:
    """Make it before any edit."""

    def __init__(self, chat: Chat, request: PrepareRequest, past: Past) -> None:
        conversation, budget = chat.conversation, chat.budget
        self._chat, self._past, self._prompt = chat, past, _prompt_size(chat)
        self._receipt = bare_receipt(request, conversation, chat.models.ruling)
        self.changes, self._time = Changes(conversation, budget.tools.digest, request), request.time
        costs = budget.costs(items := conversation.visible)
        self.tokens_before = budget.fixed_tokens + sum(costs)
        pairs = zip(items, costs, strict=True)
        self._newest = sum([cost for item, cost in pairs if item.answers >= conversation.answers])

    def close(
        self,
        thinking: Thinking,
        tokens: int,
        cause: CacheBreak,
        *,
        is_edited: bool,
        cold: Sequence[int],
        has_moved: bool = False,
        is_cached_by_us: bool = False,
    ) -> Account:
        """`has_moved`: the cut or the memories may have, as far as this call alone can show."""
        conversation, model = self._chat.conversation, self._chat.models.ruling
        last = self._past.last or self._past.newest
        # What is over the window would have had no price at all.
        before = self.tokens_before if self.tokens_before <= (model.window or UNLIMITED) else tokens
        call = PastCall(
            answers=conversation.answers,
            time=self._time,
            digests=self.changes.digests(conversation.answers),
            tokens_before=before,
            tokens_used=tokens,
            lifetime=cache_lifetime(conversation),
            cold=cold,
            is_edited=is_edited or thinking.may_be_lost,
            last_change=thinking.last_change,
        )
        may_be_ours = has_moved and not last and conversation.answers > 0
        receipt = replace(
            self._receipt,
            cache_break=cause,
            is_our_break=cause in _OURS or may_be_ours,
            cache=_cache_of(model, is_ours=is_cached_by_us),
            shortest_cached=model.family.shortest_cached,
            sizes=Sizes(before, tokens),
            last=Sizes(last.tokens_before, last.tokens_used)
            if last
            else Sizes(before - self._newest),
            prompt=Sizes(self._prompt, _prompt_size(self._chat)),
        )
        return Account(call, receipt)


def bare_receipt(request: PrepareRequest, conversation: Conversation, model: Model) -> Receipt:
    """With all that needs no count. It claims no saving."""
    whose, opening = request.whose, [item.traits.said for item in conversation.requests[:1]]
    own = key_of(whose.owners or whose.credential, whose.session_id or opening)[:12]
    return Receipt(
        route=request.via.route[:128],
        team=as_id(request.team),
        conversation=whose.session_id if is_id(whose.session_id) else own,
        request_id=as_id(request.request_id),
        model_entry=model.entry,
        family=model.family.name,
        prices=model.prices,
        prices_assumed=bool(model.assumed_from),
    )


def _prompt_size(chat: Chat) -> int:
    return chat.budget.fixed_tokens + sum(item.outline.tokens for item in chat.conversation.opening)


def _cache_of(
    model: Model, *, is_ours: bool
) -> Literal["none", "automatic", "marked", "marked by us"]:
    if model.family.caching == "explicit":
        return "marked by us" if is_ours else "marked"
    return "automatic" if any(tier.read < tier.input for tier in model.prices) else "none"
