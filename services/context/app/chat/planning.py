"""Shows a conversation to the budget as entries, with a room and a policy, and gets the cut."""

from functools import partial
from itertools import islice

from msgspec.structs import replace

from ..apis.api import BLANK_LINE
from ..apis.prefixes import UNSETTLED_ITEMS
from ..apis.shortening import DROPPED
from ..budget.entries import Entry, adds_whole_steps
from ..budget.ledger import Ledger
from ..budget.policy import Policy
from ..budget.replay import Replay, Room
from ..budget.sharing import UNLIMITED
from ..budget.stable import Cut, continue_trim
from ..errors import budget_too_small
from .clearing import Clearing
from .conversation import Item
from .reading import Chat

_STEPS_BACK = 4  # at which to look for an earlier turn's replay
_USUAL_POLICY, _NO_CUT = Policy(), Cut()


def plan_cut(chat: Chat, clearing: Clearing, pinned: Item | None, held: int, slack: int) -> Cut:
    """Its indexes are among the items that the model reads. `held` is the room for memories."""
    policy, room, whole = _policy(chat), _room(chat, held, slack), chat.conversation.tokens
    # Bound thinking needs each cut to be made on the very step where a later replay will make it.
    leeway = 0 if chat.binding else room.spare - room.spare // 10  # memories may take that tenth
    needs_room = _peak(chat, whole) > room.preferred + leeway
    is_small = policy.clear_above is None or whole < policy.clear_above
    if chat.layout.history_on_provider or (is_small and not needs_room):
        return _NO_CUT
    replays = _Replays(chat, clearing, pinned, Replay(room, policy, needs_room=needs_room))
    replay, entries = replays.find()
    cut = continue_trim(replay, entries, replays.savings, room, whole)
    if not cut.took_last_resorts:
        replays.keep(replay)
    if cut.needed is not None and not chat.options.get("best_effort"):
        blamed = "max_input_tokens" if chat.options.get("max_input_tokens") else "model"
        raise budget_too_small(blamed, chat.limit or 0, cut.needed + chat.fixed_tokens + slack)
    return cut


class _Replays:
    """Those in the count cache, each under its settings and the items that it has seen.

    The last few items may come back with other bytes, so their numbers are compared instead.
    """

    def __init__(self, chat: Chat, clearing: Clearing, pinned: Item | None, fresh: Replay) -> None:
        self._chat, self._pinned, self._fresh = chat, pinned, fresh
        self.items = chat.conversation.read_items
        self.savings = partial(clearing.savings, self.items)
        self._data = tuple([item.data for item in self.items])
        directive = chat.directive
        places = [self.items.index(one) for one in (pinned, directive.item) if one in self.items]
        tools = (chat.keeps_reasoning, *chat.tools.deferred.items())
        self._settings = (fresh.settings, directive.text, *places, *tools)

    def find(self) -> tuple[Replay, list[Entry]]:
        """The longest that this conversation continues, and the entries that it has not seen."""
        items, meter = self.items, self._chat.meter
        steps = (at for at in reversed(range(1, len(items))) if _starts_step(items, at))
        for seen in (len(items), *islice(steps, _STEPS_BACK)):
            if (replay := meter.cache.take(self._digest(seen))) and self._ends_alike(replay.ledger):
                entries = list(map(self._entry, items[seen:]))
                if adds_whole_steps(replay.ledger.entries, entries):
                    return replay, entries
        return self._fresh, list(map(self._entry, items))

    def keep(self, replay: Replay) -> None:
        self._chat.meter.cache.put(self._digest(len(self.items)), replay, len(self.items))

    def _digest(self, seen: int) -> int:
        settled = self._data[: max(0, seen - UNSETTLED_ITEMS)]
        return self._chat.meter.digest(self._settings, settled, seen)

    def _ends_alike(self, ledger: Ledger) -> bool:
        last, used = range(len(ledger.entries))[-UNSETTLED_ITEMS:], ledger.savings_used
        if any(ledger.entries[at] != self._entry(self.items[at]) for at in last):
            return False
        return all(used[at] == self.savings(at) for at in last if at in used)

    def _entry(self, item: Item) -> Entry:
        chat, entry, reasoning = self._chat, item.outline.entry, item.outline.cost.reasoning
        if lasting := item.loaded_tokens + (reasoning if chat.keeps_reasoning else 0):
            entry = entry.plus(lasting)
        if reasoning and not chat.keeps_reasoning:
            entry = replace(entry, reasoning=reasoning)
        if item.is_hosted is not None:
            entry = replace(entry, role=item.role)
        if item is self._pinned:
            entry = replace(entry, pinned=True)
        if item is chat.directive.item and entry.role != "system":
            unclippable = entry.unclippable + chat.billing.text(chat.directive.text)
            entry = replace(entry, unclippable=unclippable, pinned=True)
        return entry


def _peak(chat: Chat, whole: int) -> int:
    """A request can be smaller than an earlier one, whose turn had more reasoning. What that one
    dropped must stay dropped."""
    if chat.keeps_reasoning or not chat.conversation.has_reasoning:
        return whole
    peak = tokens = reasoning = 0
    for item in chat.conversation.read_items:
        entry = item.outline.entry
        reasoning = 0 if entry.ends_turn else reasoning + item.outline.cost.reasoning
        tokens += entry.tokens + item.loaded_tokens
        peak = max(peak, tokens + reasoning) if item.role != "assistant" else peak
    return max(peak, whole)


def _starts_step(items: list[Item], at: int) -> bool:
    return items[at].role == "assistant" != items[at - 1].role


def _policy(chat: Chat) -> Policy:
    options, policy = chat.options, _USUAL_POLICY
    if spared := options.get("keep_results"):
        policy = replace(policy, spared=spared, spared_early=spared)
    if options.get("best_effort"):
        policy = replace(policy, last_resorts=(*policy.last_resorts, "trim the task"))
    if not chat.layout.manages_context and (above := options.get("clear_above_tokens")):
        policy = replace(policy, clear_above=max(0, above - chat.fixed_tokens))
        # Each batch would cost bound thinking, which the provider's own clearing does not.
        items = chat.conversation.read_items if chat.binding else []
        if thoughts := [at for at, item in enumerate(items) if item.outline.has_reasoning]:
            policy = replace(policy, clear_until=thoughts[0])
    return policy


def _room(chat: Chat, held: int, slack: int) -> Room:
    limit = UNLIMITED if chat.steady_limit is None else chat.steady_limit
    most = limit - chat.fixed_tokens - slack
    return Room(
        limit=limit,
        most=most,
        preferred=most - max(0, held - slack),
        marker=chat.billing.text(BLANK_LINE + DROPPED) + chat.billing.overheads.message,
        spare=(chat.limit or limit) - limit,
    )
