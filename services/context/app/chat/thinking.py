"""Bound thinking, which is valid only after the exact history that it was made with.

A change to the history invalidates the blocks that already stand after it. Those made later are
valid. The provider answers an invalid block with a 400, unless it is asked to drop such blocks.
Each block also needs the one that it followed, so the oldest may be left out but none from the
middle, and one that comes back breaks those that were made in its absence.

So there is one question: which call last changed the history? Calls are numbered by the answers
that they have, and the thinking of those answers goes, from then on. The journal knows, if it saw
the previous call. If not, the stages retrace what they can, and the provider is asked to drop
whatever else does not match. Where it can't be asked, any call may have been that one.
"""

from collections import deque
from collections.abc import Iterable, Mapping

from ..apis.claude import Mismatch
from ..journal.page import Past
from .budget import Budget
from .changes import Changes
from .conversation import Conversation
from .reading import Models


class Thinking:
    """For a model that binds none, its methods do nothing."""

    def __init__(
        self, conversation: Conversation, models: Models, past: Past, *, strips_betas: bool
    ) -> None:
        self._conversation, self._past, layout = conversation, past, conversation.layout
        binds = {model.family.binds_thinking for model in models}
        # A name may hide the model. None that binds takes a budget for its thinking.
        is_suspected = binds == {None} and layout.reply.thinking != "enabled"
        claudes = conversation.having("Claude's reasoning")
        self.is_bound = True in binds or (is_suspected and bool(claudes))
        self.last_change, self.may_be_lost = past.last_change, False
        self._had_any = bool(conversation.having("reasoning"))
        self._mismatch, self._unasked_until = Mismatch("cannot ask"), conversation.answers
        if not self.is_bound:
            return
        mismatch = conversation.api.bind_loosely(
            conversation.body, may_edit=not layout.stored.is_thread
        )
        if not (strips_betas and mismatch.headers):
            self._mismatch = mismatch
        if is_suspected and not layout.reply.thinking:
            # Asking turns thinking on, which an older Claude would refuse. Only thinking in this
            # very turn shows that it is on already.
            request = conversation.user_request
            turn_began = request.answers if request else 0
            if claudes[-1].answers <= turn_began:
                self._mismatch = Mismatch("cannot ask")
            elif self._can_ask:
                self._unasked_until = turn_began
        elif self._can_ask:
            self._unasked_until = 0

    @property
    def _can_ask(self) -> bool:
        return self._mismatch.outcome != "cannot ask"

    def retraced(self, changes: Iterable[int], *, is_edited: bool) -> int:
        """The last change, with no help from the journal. `changes` are each stage's own."""
        return max([*changes, self._unasked_until * is_edited])

    def remove_stale(self, retraced: int, certain: int = 0) -> None:
        self._remove_up_to(certain if self._past.previous else max(retraced, certain))

    def make_room(self, budget: Budget, room: int) -> None:
        """Removes the oldest until the rest fits, by retracing the earlier calls.

        Each time, half of what the history leaves is freed for new thinking.
        """
        items, size, thinking, stop = self._conversation.settled, budget.fixed_tokens, 0, 0
        if not self.is_bound or size + sum(costs := budget.costs(items)) <= room:
            return
        kept = deque[tuple[int, int]]()
        for at, plain in enumerate(budget.without_reasoning(items)):
            size += plain.tokens
            if thought := costs[at] - plain.tokens:
                kept.append((items[at].answers, thought))
                thinking += thought
            if size + thinking > room and (plain.role != "assistant" or at == len(items) - 1):
                while kept and thinking > (room - size) // 2:
                    stop, thought = kept.popleft()
                    thinking -= thought
        self._remove_up_to(stop)

    def settle(
        self, changes: Changes | None, *, is_edited: bool, memories_stayed: bool = False
    ) -> Mapping[str, str]:
        """Call it once the messages are final. Returns the headers to send."""
        conversation, previous = self._conversation, self._past.previous
        if not (self.is_bound and (is_edited or self.may_be_lost)):
            return {}
        # What has changed for no known reason is left to the provider, if it will drop blocks.
        has_changed, is_ours = True, self._mismatch.outcome != "drops" and memories_stayed
        if changes and previous and not previous.has_rival:
            has_changed, by_client = changes.history_since(previous)
            is_ours = not by_client
        if has_changed and (is_ours or not self._can_ask):
            self._remove_up_to(conversation.answers)
        self.may_be_lost |= has_changed and self._had_any and self._mismatch.outcome == "drops"
        if not (self._had_any or conversation.api.may_pause):
            return {}
        for key, value in self._mismatch.fields.items():
            conversation.body.set(key, value)
        return dict(self._mismatch.headers)

    def _remove_up_to(self, answers: int) -> None:
        conversation, emptied = self._conversation, set()
        self.last_change = max(self.last_change, answers)
        for item in conversation.items if self.is_bound and self.last_change else ():
            if item.has("reasoning") and item.answers <= self.last_change:
                self.may_be_lost = True
                if value := conversation.api.without_reasoning(item.value()):
                    conversation.replace(item, value)
                else:
                    emptied.add(item)
        if emptied:
            conversation.remove(emptied)
