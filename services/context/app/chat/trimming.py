"""Shows a conversation to the budget as entries, and makes the edits that the budget chooses."""

from dataclasses import replace

from ..apis.api import BLANK_LINE
from ..apis.parts import Text, find
from ..apis.shortening import DROPPED, clip, join_texts
from ..budget.entries import Entry, task_of
from ..budget.policy import Policy
from ..budget.replay import Room
from ..budget.sharing import UNLIMITED
from ..budget.stable import Cut, trim
from ..errors import budget_too_small
from ..messages import Action, MessageEdit
from .clearing import Clearing
from .conversation import Item
from .placeholders import clip_marker
from .reading import Chat


class Trimming:
    """A cut's indexes are among the items that the model reads."""

    def __init__(self, chat: Chat) -> None:
        self._chat, self._conversation, self._billing = chat, chat.conversation, chat.billing
        self.items = chat.conversation.read_items
        self._entries: list[Entry] = []
        self._clearing = Clearing(chat.conversation, chat.meter)

    def plan(self, place: Item | None, held: int, slack: int) -> Cut:
        """`place` is where the memories will go, and `held` is the room for them."""
        chat, policy, room = self._chat, self._policy(), self._room(held, slack)
        size = chat.conversation.tokens
        is_small = policy.clear_above is None or size < policy.clear_above
        if chat.layout.history_on_provider or (is_small and size <= room.preferred + room.spare):
            return Cut()
        self._entries = [self._entry(item, place) for item in self.items]
        cut = trim(self._entries, room, policy, lambda at: self._clearing.savings(self.items[at]))
        if cut.needed is not None and not chat.options.get("best_effort"):
            blamed = "max_input_tokens" if chat.options.get("max_input_tokens") else "model"
            raise budget_too_small(blamed, chat.limit or 0, cut.needed + chat.fixed_tokens + slack)
        return cut

    def apply(self, cut: Cut) -> list[MessageEdit]:
        items, conversation = self.items, self._conversation
        actions: dict[Item, Action] = dict.fromkeys(self._chat.lost_images, "cleared")
        actions |= {items[at]: action for at, action in cut.actions.items()}
        before = {item: item.tokens for item in actions} | self._chat.lost_images
        sources = [at for at in cut.actions if items[at].outline.has_source]
        for at, action in cut.actions.items():
            if action != "dropped":
                self._shorten(at, cut)
        dropped = {item for item, action in actions.items() if action == "dropped"}
        edits = [
            MessageEdit(item.index or 0, actions[item], before[item] - _left_of(item, dropped))
            for item in items
            if item in actions
        ]
        if sources:
            conversation.remove_citations(items[min(sources) :])
        if dropped:
            self._drop(dropped)
        return edits

    def _policy(self) -> Policy:
        chat, options, policy = self._chat, self._chat.options, Policy()
        if spared := options.get("keep_results"):
            policy = replace(policy, spared=spared, spared_early=spared)
        if options.get("best_effort"):
            policy = replace(policy, last_resorts=(*policy.last_resorts, "trim the task"))
        # Each batch would cost bound thinking, which the provider's own clearing does not.
        may_clear = not (chat.has_bound_thinking or chat.layout.manages_context)
        if may_clear and (above := options.get("clear_above_tokens")):
            policy = replace(policy, clear_above=max(0, above - chat.fixed_tokens))
        return policy

    def _room(self, held: int, slack: int) -> Room:
        chat = self._chat
        limit = UNLIMITED if chat.steady_limit is None else chat.steady_limit
        most = limit - chat.fixed_tokens - slack
        return Room(
            limit=limit,
            most=most,
            preferred=most - max(0, held - slack),
            marker=self._billing.text(BLANK_LINE + DROPPED) + self._billing.overheads.message,
            spare=(chat.limit or limit) - limit,
        )

    def _entry(self, item: Item, place: Item | None) -> Entry:
        chat, entry, reasoning = self._chat, item.outline.entry, item.outline.cost.reasoning
        if lasting := item.loaded_tokens + (reasoning if chat.keeps_reasoning else 0):
            entry = entry.plus(lasting)
        if reasoning and not chat.keeps_reasoning:
            entry = replace(entry, reasoning=reasoning)
        if item.is_hosted is not None:
            entry = replace(entry, role=item.role)
        if item is place:
            entry = replace(entry, pinned=True)
        if item is chat.directive.item and entry.role != "system":
            unclippable = entry.unclippable + self._billing.text(chat.directive.text)
            entry = replace(entry, unclippable=unclippable, pinned=True)
        return entry

    def _shorten(self, at: int, cut: Cut) -> None:
        item = self.items[at]
        most = item.outline.entry.tokens - (self._entries[at].tokens - cut.costs[at])
        if positions := cut.cleared.get(at):
            self._clearing.clear(item, positions)
        if cut.actions[at] == "clipped":
            self._clip(at, item.outline.entry.tokens - most, cut)

    def _clip(self, at: int, excess: int, cut: Cut) -> None:
        item, conversation, billing = self.items[at], self._conversation, self._billing
        with conversation.editing(item) as value:
            join_texts(conversation.api, value, conversation.read(item, value))
            reading = conversation.read(item, value)
            kept = (result for n, result in enumerate(reading.results) if (at, n) in cut.kept)
            spared = set(find(Text, kept))
            texts = [text for text in reading.clippable if text not in spared]
            tokens, start = billing.texts(texts), self._chat.directive.start_of(item)
            clip(texts, tokens, tokens - excess, lambda: billing.texts(texts), start, clip_marker)

    def _drop(self, dropped: set[Item]) -> None:
        """A message of its own would put two user turns in a row, so the marker ends the task."""
        conversation, items = self._conversation, self._conversation.items
        first = next(at for at, item in enumerate(items) if item in dropped)
        task = (self.items[at] for at in task_of(self._entries))
        users = [item for item in task if item.role == "user" and item not in dropped]
        if users:
            ahead = set(items[:first])
            conversation.append(
                next((u for u in reversed(users) if u in ahead), users[-1]), DROPPED
            )
        else:
            items[first] = conversation.new_item(conversation.api.message("user", DROPPED))
        items[:] = [item for item in items if item not in dropped]


def _left_of(item: Item, dropped: set[Item]) -> int:
    return 0 if item in dropped else item.tokens
