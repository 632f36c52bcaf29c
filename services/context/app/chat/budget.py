"""What a body costs on its model, and the most that it may cost."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ..apis.api import Api, Layout
from ..apis.body import Body, compact, encode
from ..apis.common_parts import CLAUDE_BREAKPOINT
from ..base.cache import TenantCache
from ..base.limits import Limits
from ..base.text import digest
from ..billing import Billing
from ..tokens.models import Model, margin_for
from ..trimming.outlines import Outline
from ..trimming.room import UNLIMITED
from .conversation import Conversation, Item
from .options import PrepareOptions, refuses_overflow


class ToolsCost(Struct, frozen=True):
    tokens: int
    deferred: dict[str, int]
    """What each deferred tool costs once it is loaded."""
    count: int
    breakpoints: int
    digest: bytes


Overflow = Literal["trim", "refuse", "pass"]
"""What becomes of a body that is over its limit."""


class Budget:
    def __init__(
        self, billing: Billing, tools: ToolsCost, layout: Layout, model: Model, given_limit: int
    ) -> None:
        self.billing, self.tools, self.model = billing, tools, model
        # With an exact tokenizer the limit has no margin, though the tools' cost is an estimate.
        margin = margin_for(tools.tokens) if model.exact else 0
        self.limit = given_limit or _less(model.body_limit(layout.reply.tokens), margin)
        self.steady_limit = given_limit or _less(model.steady_limit(layout.reply.tokens), margin)
        """A little lower, so that small changes in the reply's size don't move the cut."""
        self.fixed_tokens = tools.tokens + billing.reply_overhead(layout.reply.thinking)
        """What the body costs with no items."""
        family = model.family
        by_default = family.keeps_reasoning or (family.keeps_reasoning_with_tools and tools.count)
        given = layout.keeps_reasoning
        self._keeps_reasoning = by_default if given is None else given

    def tokens(self, conversation: Conversation) -> int:
        return self.fixed_tokens + sum(self.costs(conversation.visible))

    def left(self, conversation: Conversation) -> int:
        """Of the limit, by the items that decide the cut."""
        used = self.fixed_tokens + sum(self.costs(conversation.settled))
        return UNLIMITED if self.limit is None else self.limit - used

    def costs(self, items: Sequence[Item]) -> list[int]:
        """Each item's, where it stands."""
        outlines = self.outlines(items)
        costs = [outline.tokens for outline in outlines]
        for at in reversed(range(len(outlines))):
            costs[at] += outlines[at].reasoning
            if outlines[at].role == "user" and outlines[at].ends_turn:
                break
        return costs

    def outlines(self, items: Sequence[Item]) -> list[Outline]:
        """Their tokens include the tools that they first load, and any reasoning that lasts."""
        outlines, unloaded = [item.outline for item in items], dict(self.tools.deferred)
        for at, outline in enumerate(outlines) if unloaded or self._keeps_reasoning else ():
            if outline.loads:
                outline = outline.plus(sum(unloaded.pop(name, 0) for name in outline.loads))
            if outline.reasoning and self._keeps_reasoning:
                outline = replace(outline.plus(outline.reasoning), reasoning=0)
            outlines[at] = outline
        return outlines

    def without_reasoning(self, items: Sequence[Item]) -> list[Outline]:
        """An item that has nothing else goes with it."""
        outlines = self.outlines(items)
        for at, own in ((n, i.outline) for n, i in enumerate(items) if i.has("reasoning")):
            emptied = own.tokens if own.tokens == self.billing.overheads.message else 0
            kept = outlines[at].plus(outlines[at].reasoning - own.reasoning - emptied)
            outlines[at] = replace(kept, reasoning=0)
        return outlines

    def tool_tokens(self, items: Sequence[Item]) -> int:
        loaded = {name for item in items for name in item.outline.loads}
        return self.tools.tokens + sum(self.tools.deferred.get(name, 0) for name in loaded)


def overflow_of(conversation: Conversation, options: PrepareOptions) -> Overflow:
    """The model's own window is left to a client or a provider that already manages it."""
    layout = conversation.layout
    if not conversation.leeway.may_trim:
        return "pass"
    if options.get("max_input_tokens") and refuses_overflow(options):
        return "pass" if conversation.asks_for_summary else "refuse"
    if options.get("max_input_tokens"):
        return "trim"
    return "pass" if refuses_overflow(options) or layout.upkeep else "trim"


def _less(limit: int | None, margin: int) -> int | None:
    return limit and max(1, limit - margin)


def cost_of_tools(
    api: Api, body: Body, billing: Billing, cache: TenantCache, limits: Limits
) -> ToolsCost:
    def work_out() -> ToolsCost:
        tools = api.tools(body)
        limits.check("max_tool_schemas", len(tools.tools) + len(tools.deferred), "body.tools")
        deferred = {compact(tool.name): billing.tool(tool) for tool in tools.deferred}
        shown = [tool.definition | {CLAUDE_BREAKPOINT: None} for tool in tools.tools]
        count, tokens = len(tools.tools), billing.tools(tools)
        return ToolsCost(tokens, deferred, count, tools.breakpoints, digest(encode(shown)))

    inputs = api.name, billing.rules, limits, *map(body.raw, api.tool_keys)
    return cache.find(ToolsCost, inputs, work_out)
