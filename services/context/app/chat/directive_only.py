"""Adds the directive alone, which needs no tokenizer.

It is for a call that only counts tokens, and for a gateway that could not prepare a body.
"""

from collections.abc import Mapping
from typing import NamedTuple

from ..apis import read_body
from ..journal.page import NO_PAST
from ..tokens.models import ModelTable, delimiters_of
from .accounts import bare_receipt
from .checking import Essentials
from .conversation import Conversation
from .directive import inject_directive
from .escaping import escape_forgeries
from .options import check_directive
from .outlining import Outliner
from .reading import Models
from .thinking import Thinking
from .values import PrepareRequest

_KNOWN_MODELS = ModelTable()  # it counts nothing, and so loads no tokenizer


class DirectiveOnly(NamedTuple):
    body: bytes
    headers: Mapping[str, str]
    directive_present: bool
    receipt: str


def read_uncounted(
    request: PrepareRequest, table: ModelTable = _KNOWN_MODELS
) -> tuple[Conversation, Models]:
    api, body, layout = read_body(request.api, request.body, request.model)
    family = (models := Models.of(table, request, layout)).ruling.family
    return Conversation(body, layout, family, Outliner(api, delimiters_of(family))), models


def add_directive_only(
    request: PrepareRequest,
    read: tuple[Conversation, Models] | None = None,
    *,
    was_edited: bool = False,
) -> DirectiveOnly:
    """`was_edited`: an earlier call of its conversation was, or may have been."""
    check_directive(request.options)
    conversation, models = read or read_uncounted(request)
    thinking = Thinking(conversation, models, NO_PAST, strips_betas=request.via.strips_betas)
    essentials, is_observed = Essentials(conversation), request.via.is_observed
    directive = inject_directive(conversation, {} if is_observed else request.options)
    if not is_observed:
        escape_forgeries(conversation, directive, delimiters_of(conversation.family), tags=False)
    # Any thinking was made beside memories, which this body won't have.
    had_memories = request.memories_in_use and not is_observed
    changes = directive.last_change, conversation.answers * had_memories
    is_edited = was_edited or had_memories or conversation.changed
    thinking.remove_stale(thinking.retraced(changes, is_edited=is_edited))
    headers = thinking.settle(None, is_edited=is_edited)
    written = conversation.write().encoded()
    is_present = essentials.check(conversation.read_again(request.model), directive)
    receipt = bare_receipt(request, conversation, models.ruling).encoded()
    return DirectiveOnly(written, headers, is_present or is_observed, receipt)
