"""PrepareChat's first step: a request as a conversation with costs, and with its directive."""

from ..apis import read_body
from ..tokens.cache import OrgCache
from ..tokens.models import ModelTable
from .caching import Marks
from .checking import Essentials
from .context import charge, settle
from .conversation import Conversation
from .directive import inject_directive
from .forgeries import escape_tags
from .images import remove_oldest_images
from .measuring import LimitCheck, Meter
from .options import kept_tools
from .thinking import binding_of
from .values import PrepareRequest


class Chat:
    """It already has the edits that no budget can prevent: the directive, escaped tags, and no
    more images than the provider takes.
    """

    def __init__(
        self, request: PrepareRequest, models: ModelTable, cache: OrgCache, check: LimitCheck
    ) -> None:
        self.request, self.options = request, request.options
        api, body, self.layout = read_body(request.api, request.body, request.model, cache)
        named = models.resolve(self.layout.model)
        self.model = models.resolve(request.model or self.layout.model)
        given, reply = self.options.get("max_input_tokens"), self.layout.reply_tokens
        self.limit = given or self.model.request_limit(reply)
        self.steady_limit = given or self.model.steady_limit(reply)

        self.meter = meter = Meter(api, body, self.model, kept_tools(self.options), cache, check)
        self.billing, self.tools = meter.billing, meter.tools()
        self.fixed_tokens = self.tools.tokens + self.billing.reply_overhead(
            has_thinking_budget=self.layout.thinking == "enabled"
        )
        self.keeps_reasoning = self._keeps_reasoning()
        self.conversation = Conversation(self.layout, meter)
        settle(self.conversation)
        self.charge()
        self.tokens_before = self.tokens

        # The option may give an alias that we don't know, for a model that the body does name.
        ruling = named if self.model.is_unknown and named.entry else self.model
        self.marks = Marks(self.conversation, ruling, self.tools.marks)
        self.binding = binding_of(self.conversation, [self.model.family, named.family])
        self.essentials = Essentials(self.conversation)

        self.directive = inject_directive(self.conversation, self.options)
        self.directive_tokens = max(0, self.tokens - self.tokens_before)
        if request.memories_in_use:
            escape_tags(self.conversation, self.directive)
        cap = 0 if self.layout.history_on_provider else self.model.most_images
        self.lost_images, self.before_image_loss = remove_oldest_images(self.conversation, cap)

    @property
    def tokens(self) -> int:
        return self.fixed_tokens + self.conversation.tokens

    def charge(self) -> None:
        """Sets the costs that depend on other items, which a cut can change."""
        charge(self.conversation, self.tools.deferred, keeps_reasoning=self.keeps_reasoning)

    def _keeps_reasoning(self) -> bool:
        if self.layout.keeps_reasoning is not None:
            return self.layout.keeps_reasoning
        family, has_tools = self.model.family, not self.tools.is_empty
        return family.keeps_reasoning or (family.keeps_reasoning_with_tools and has_tools)
