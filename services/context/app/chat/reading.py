"""The first stage of a call: its body as a conversation, with what that costs on its model."""

from typing import NamedTuple

from ..apis import read_body
from ..apis.api import Layout
from ..base.cache import TenantCache
from ..base.limits import NO_LIMITS, Limits
from ..base.text import digest
from ..billing import Billing
from ..journal.page import Page, Position, Turn
from ..tokens.models import Model, ModelTable
from ..trimming.room import UNLIMITED
from .budget import Budget, cost_of_tools
from .conversation import Conversation
from .options import check_options
from .outlining import Outliner
from .values import PrepareRequest


class Models(NamedTuple):
    followed: Model
    """The one that the options name, or else the body's."""
    named: Model
    """The body's."""

    @classmethod
    def of(cls, table: ModelTable, request: PrepareRequest, layout: Layout) -> "Models":
        named = table.resolve(layout.model)
        return cls(table.resolve(request.model) if request.model else named, named)

    @property
    def ruling(self) -> Model:
        """Whose rules apply. The option may give only an alias of the model that the body names."""
        return self.named if self.followed.may_be_an_alias and self.named.entry else self.followed


class Chat:
    """It depends on neither the directive nor the memories, which may have yet to be looked up."""

    def __init__(
        self,
        request: PrepareRequest,
        table: ModelTable,
        cache: TenantCache,
        limits: Limits = NO_LIMITS,
    ) -> None:
        """Raises `ContextError` for a bad body or option."""
        check_options(request.options)
        self._request, self._table, self.cache, self._limits = request, table, cache, limits
        self._read(errs_low=False)
        has_guess = self.conversation.having("unseen media")
        # Near the model's own window the provider should judge. A quarter is for what we add.
        room = 0 if request.options.get("max_input_tokens") else self.budget.limit
        if has_guess and 4 * self.budget.tokens(self.conversation) > 3 * (room or UNLIMITED):
            self._read(errs_low=True)

    def again(self, request: PrepareRequest) -> "Chat":
        """With no edits."""
        return Chat(request, self._table, self.cache, self._limits)

    def check_text(self, request: PrepareRequest) -> None:
        """With the request's directive and memories."""
        given = [m.memory_id + m.content + m.category for m in request.options.get("memories", ())]
        added = len("".join([*given, request.options.get("directive") or ""]).encode())
        self._limits.check("max_text_bytes", self._text_bytes + added, "request text")

    def _read(self, *, errs_low: bool) -> None:
        request, cache, limits = self._request, self.cache, self._limits
        api, body, layout = read_body(request.api, request.body, request.model)
        layout.reply.is_summary |= request.via.is_summary
        self.models = models = Models.of(self._table, request, layout)
        low = layout.low_resolution
        billing = Billing(models.followed, api.vendor, low_resolution=low, errs_low=errs_low)
        self._text_bytes = sum(len(body.raw(key)) for key in api.tool_keys if key in body)
        self.check_text(request)
        tools = cost_of_tools(api, body, billing, cache, limits)
        outliner = Outliner(api, models.ruling.delimiters, billing, cache)
        self.conversation = Conversation(body, layout, models.ruling.family, outliner, limits)
        self.conversation.asks_for_summary &= request.may_be_summary
        self._text_bytes += sum([item.traits.text_bytes for item in self.conversation.items])
        limit = request.options.get("max_input_tokens", 0)
        self.budget = Budget(billing, tools, layout, models.followed, limit)


def page_of(conversation: Conversation, request: PrepareRequest) -> Page | None:
    """None if the body doesn't show which conversation it is in."""
    said, starts, first_answers = list[bytes](), list[tuple[int, int]](), list[int]()
    for item in conversation.items:
        if item.answers > conversation.answers:  # the model has yet to finish it
            break
        if item.outline.is_user_request:
            said.append(b"?" + item.traits.said)
            starts.append((len(said), item.answers))
            first_answers.append(len(said))
        elif item.outline.role == "assistant":
            said += filter(None, [item.traits.said])
            if starts and item.answers == starts[-1][1] + 1:
                first_answers[-1] = len(said)
    if not (starts and conversation.leeway.has_history):
        return None
    ends = [answers for _, answers in starts[1:]] + [conversation.answers]
    turns = zip(starts, first_answers, ends, strict=True)
    model = request.model or conversation.layout.model
    position = Position(
        said,
        [Turn(start, first, end - answers) for (start, answers), first, end in turns],
        conversation.answers,
        digest(b"".join([model.encode(), *(item.traits.exact for item in conversation.opening)])),
    )
    is_observed, is_searched = request.via.is_observed, request.memories_looked_up
    return Page(request.whose, position, is_observed=is_observed, is_searched=is_searched)
