"""Fits a conversation to its budget: asks `trimming` for the cut, and then makes its edits.

`Fitting._drop` is the only function that removes a message that anyone wrote.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from ..apis.parts import Breakpoint, Text, find
from ..apis.shortening import DROPPED, clip, join_texts, note_of_drop
from ..base.messages import Action, MessageEdit
from ..base.text import BLANK_LINE
from ..errors import budget_too_small
from ..trimming.outlines import Outline, task_of
from ..trimming.room import NO_LIMIT, UNLIMITED, Room
from ..trimming.speakers import standing
from ..trimming.stable import (
    Cut,
    EarlyClearing,
    EarlyStep,
    Policy,
    early_clearings,
    may_need_cut,
    plan_cut,
)
from .breakpoints import cache_costs
from .budget import Budget, Overflow
from .clearing import Clearer
from .conversation import Conversation, Item
from .directive import Directive
from .memories import MemoryPlan
from .options import PrepareOptions, kept_tools

_IMAGE_REMOVED = "[An earlier image was removed, since the model takes only so many.]"
_JSON_WANTED = "[Reply in JSON.]"
_IMAGE_BATCH = 0.4  # of the cap: each removal changes the prompt, and so costs the cache


class Trimmed(Struct, frozen=True, kw_only=True):
    edits: list[MessageEdit] = []
    early_cuts: list[Item] = []
    last_change: int = 0
    """The newest call on which trimming changed the history."""
    lost_kept_result: bool = False
    skipped_clearing: bool = False
    fits: bool = True


class Fitting(Struct, frozen=True):
    conversation: Conversation
    budget: Budget
    directive: Directive
    options: PrepareOptions
    clearer: Clearer
    overflow: Overflow
    cold: Sequence[int] = ()
    """The calls that found the prompt cache lost."""

    def trim(self, memories: MemoryPlan, slack: int, thinks_from: int | None) -> Trimmed:
        """Raises `ContextError` if it can't fit, unless the options ask for a best effort.

        Where thinking is bound, only the answers after `thinks_from` may keep theirs.
        """
        binds_thinking = thinks_from is not None
        if not self.conversation.leeway.may_trim:
            return Trimmed()
        items = self.conversation.settled
        before = self.budget.costs(items)
        image_savings, before_image_loss = self._remove_oldest_images(items)
        outlines = self._outlines(items, memories.needs_keeping, binds_thinking)
        room = self._room(memories, slack, binds_thinking)
        if thinks_from is not None:  # past a twentieth of the limit, the oldest goes instead
            live = accumulate(one.outline.reasoning * (one.answers > thinks_from) for one in items)
            room = replace(room, thinking=[min(tokens, room.limit // 20) for tokens in live])
        policy = self._policy(items, binds_thinking)
        cut = Cut()
        if may_need_cut(outlines, room, policy):
            cut = plan_cut(outlines, self.clearer.savings(items), room, policy)
        may_fail = not (self.options.get("best_effort") or self.conversation.asks_for_summary)
        if cut.needed is not None and may_fail:
            blamed = "max_input_tokens" if self.options.get("max_input_tokens") else "model"
            needed = cut.needed + self.budget.fixed_tokens + slack
            raise budget_too_small(blamed, self.budget.limit or 0, needed)

        actions: dict[int, Action] = {**dict.fromkeys(image_savings, "cleared"), **cut.actions}
        documents, edits = [at for at in cut.actions if items[at].has("document")], []
        for at, action in sorted(actions.items()):
            saved = before[at]
            if action != "dropped":
                saved = image_savings.get(at, 0) + self._shorten(items[at], outlines[at], cut, at)
            edits.append(MessageEdit(items[at].index or 0, action, saved))
        if documents:
            self.conversation.remove_citations(items[min(documents) :])
        quotes = [self.conversation.read(items[at]).short_words for at in cut.quoted]
        self._drop({items[at] for at, action in cut.actions.items() if action == "dropped"}, quotes)
        if cut.actions and self.conversation.layout.reply.is_json:
            self._say_json()
        is_off = not policy.early or (policy.early.until < UNLIMITED and not self.cold)
        changed = max(cut.unchanged_from, before_image_loss)
        return Trimmed(
            edits=edits,
            early_cuts=[items[at] for at in cut.early_cuts],
            last_change=items[changed - 1].answers if changed else 0,
            lost_kept_result=cut.lost_kept_result,
            skipped_clearing=bool(self.options.get("clear_above_tokens") and is_off),
            fits=cut.needed is None,
        )

    def early_clearings(self, *, binds_thinking: bool) -> Iterator[EarlyStep]:
        """For `replay`. It edits nothing, and its indexes are among the settled items."""
        items = self.conversation.settled
        outlines = self._outlines(items, None, binds_thinking)
        policy = self._policy(items, binds_thinking)
        if not may_need_cut(outlines, NO_LIMIT, policy):
            return iter(())
        return early_clearings(outlines, self.clearer.savings(items), policy)

    def may_have_cleared(self) -> bool:
        """Whether any thinking may follow a free clearing, which the journal could have missed."""
        above, items = self.options.get("clear_above_tokens"), self.conversation.visible
        if not above:
            return False
        size, has_thought, could_have = self.budget.fixed_tokens, False, False
        for item, cost in zip(items, self.budget.costs(items), strict=True):
            if could_have and item.has("reasoning"):
                return True
            size, has_thought = size + cost, has_thought or item.has("reasoning")
            could_have |= size >= above and (item.outline.is_user_request or not has_thought)
        return False

    # What trimming is told

    def _outlines(
        self, items: list[Item], pinned: Item | None, binds_thinking: bool
    ) -> list[Outline]:
        """Any cut would cost the model its bound thinking, so the cut leaves that out of account.

        Once there is a cut, a twentieth of the limit is held for it.
        """
        budget, directive = self.budget, self.directive
        outlines = budget.without_reasoning(items) if binds_thinking else budget.outlines(items)
        if pinned and pinned in items:
            at = items.index(pinned)
            outlines[at] = replace(outlines[at], is_pinned=True)
        if directive.item and directive.item.role != "system":
            at = items.index(directive.item)
            unclippable = outlines[at].unclippable + self.budget.billing.text(directive.text)
            outlines[at] = replace(outlines[at], unclippable=unclippable, is_pinned=True)
        return outlines

    def _room(self, memories: MemoryPlan, slack: int, binds_thinking: bool) -> Room:
        budget, billing = self.budget, self.budget.billing
        if self.overflow != "trim" or budget.steady_limit is None:
            return NO_LIMIT
        limit = budget.steady_limit
        most, spare = limit - budget.fixed_tokens - slack, (budget.limit or limit) - limit
        return Room(
            limit=limit,
            most=most,
            preferred=most - max(0, memories.held - slack) - binds_thinking * limit // 20,
            marker=billing.text(BLANK_LINE + DROPPED) + billing.overheads.message,
            spare=spare,
            memories=memories.needed,
        )

    def _policy(self, items: list[Item], binds_thinking: bool) -> Policy:
        options = self.options
        policy = Policy(
            keeps=kept_tools(options),
            early=self._early_clearing(items, binds_thinking),
            thins_task=options.get("best_effort", False),
            clips_task=options.get("best_effort", False),
        )
        return replace(policy, spared=options.get("keep_results") or policy.spared)

    def _early_clearing(self, items: list[Item], binds_thinking: bool) -> EarlyClearing | None:
        above = self.options.get("clear_above_tokens")
        if not above or self.conversation.layout.upkeep == "clears":
            return None
        ends = {item.answers: at for at, item in enumerate(items)} if self.cold else {}
        # A batch costs the model its bound thinking, so only free ones follow the first block.
        thoughts = (at for at, one in enumerate(items) if binds_thinking and one.has("reasoning"))
        early = EarlyClearing(
            above=max(0, above - self.budget.fixed_tokens),
            costs=cache_costs(self.conversation, self.budget.model),
            cold={ends[number] for number in self.cold if number in ends},
            until=next(thoughts, UNLIMITED),
        )
        return replace(early, spared=self.options.get("keep_results") or early.spared)

    # The edits

    def _remove_oldest_images(self, items: list[Item]) -> tuple[dict[int, int], int]:
        """Keeps within the provider's cap on their number, in batches. A request loses none.

        Returns the tokens saved in each item that lost any, and the item that brought on the
        last batch, by their places in `items`.
        """
        most, total, count, cause = self.budget.model.most_images, 0, 0, 0
        places = [at for at, item in enumerate(items) if most and item.traits.images]
        spared, spared_images = standing([item.outline for item in items]) if places else [], 0
        for at in places:
            total += (images := items[at].traits.images)
            if items[at].has("large image"):
                most = self.budget.model.family.media.most_large_images or most
            batch = max(1, int(most * _IMAGE_BATCH))
            in_batches = ceil(max(0, total - most) / batch) * batch
            older = total - images - spared_images  # the newest loses the fewest
            if (due := max(total - most, min(in_batches, older))) > count:
                count, cause = due, at
            spared_images += images * (at in spared)
        edited = {}
        for at in (at for at in places if at not in spared):
            tokens = items[at].outline.tokens
            if count and (removed := self._remove_images(items[at], count)):
                edited[at], count = tokens - items[at].outline.tokens, count - removed
        return edited, cause

    def _remove_images(self, item: Item, most: int) -> int:
        with self.conversation.editing(item) as value:
            reading = self.conversation.read(item, value)
            points = {id(p.holder): {str(p.key): p.value} for p in find(Breakpoint, reading.parts)}
            parts = reading.replaceable_images[:most]
            for part in parts:
                part.clear()
                part |= self.conversation.api.text_part(_IMAGE_REMOVED) | points.get(id(part), {})
        return len(parts)

    def _shorten(self, item: Item, planned: Outline, cut: Cut, at: int) -> int:
        """Clears and clips the item at this index as the cut says. Returns the tokens saved."""
        tokens = item.outline.tokens
        if positions := cut.cleared.get(at):
            self.conversation.replace(item, self.clearer.cleared(item, positions))
        if cut.actions.get(at) == "clipped":
            # The planned cost includes loaded tools and reasoning, which are not the item's own.
            self._clip(item, cut.costs[at] - (planned.tokens - tokens), cut, at)
        return tokens - item.outline.tokens

    def _clip(self, item: Item, most: int, cut: Cut, at: int) -> None:
        conversation, billing = self.conversation, self.budget.billing
        excess = item.outline.tokens - most
        with conversation.editing(item) as value:
            join_texts(conversation.api, value, conversation.read(item, value))
            reading = conversation.read(item, value)
            spared = set(find(Text, [reading.results[n] for n in cut.whole[at]]))
            texts = [text for text in reading.clippable if text not in spared]
            tokens, start = billing.texts(texts), self.directive.start_of(item)
            clip(texts, tokens, tokens - excess, lambda: billing.texts(texts), start)

    def _drop(self, dropped: set[Item], quotes: list[str]) -> None:
        """Removes them, and appends a note to the task, so that roles still alternate."""
        conversation = self.conversation
        if not dropped:
            return
        items, visible, note = conversation.items, conversation.visible, note_of_drop(quotes)
        first = next(at for at, item in enumerate(items) if item in dropped)
        task = (visible[at] for at in task_of([item.outline for item in visible]))
        if users := [item for item in task if item.role == "user" and item not in dropped]:
            ahead = set(items[:first])
            last = next((user for user in reversed(users) if user in ahead), users[-1])
            conversation.append(last, note)
        else:
            items.insert(first, conversation.new_item(conversation.api.message("user", note)))
        conversation.remove(dropped)

    def _say_json(self) -> None:
        """Any later message that has the word may go, so the start must have it from now on."""
        conversation = self.conversation
        first = next((item for item in conversation.visible if item.role == "user"), None)
        start = (one for one in [*conversation.opening, first] if one and not one.in_system_field)
        texts = (str(text) for item in start for text in conversation.read(item).texts)
        if first and not any("json" in text.lower() for text in texts):
            conversation.append(first, _JSON_WANTED)
