"""The `oldest_first` trimming policy: keep the newest history that fits.

An exchange runs from one user message to the next. A step is an assistant message with its tool
results. Earlier exchanges are dropped first, whole, and then the steps of the newest exchange.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..base.messages import Role
from ..memories import MemoryCosts


@dataclass(slots=True)
class Link:
    """What ties a message to others. An id that is not known is empty."""

    role: Role
    calls: Sequence[str] = ()
    """The ids of the tool calls that it makes."""
    answers: str = ""
    """The id of the call whose result it holds."""


class History:
    """Starts with the messages that must be kept, and grows backwards as room allows."""

    def __init__(self, links: Mapping[int, Link], cost: Callable[[list[int]], int]) -> None:
        self.kept, self._optional = group_messages(links)
        self._cost = cost
        self._next_cost: int | None = None

    def grow(self, room: int) -> int:
        """Keep older messages while they fit in `room` more tokens. Returns the tokens taken."""
        taken = 0
        while self._optional:
            if self._next_cost is None:
                self._next_cost = self._cost(self._optional[-1])
            if taken + self._next_cost > room:
                break
            taken += self._next_cost
            self.kept += self._optional.pop()
            self._next_cost = None
        return taken


def share_room(
    room: int, history: History, memories: MemoryCosts, most: int, share: float
) -> list[int]:
    """Grows `history`, and returns the memories that fit beside it.

    They may claim `share` of the room, and may never cost more than `most`.
    """
    wanted = min(memories.total(memories.tokens), most)
    room -= history.grow(room - min(wanted, int(room * share)))
    chosen = memories.choose(min(room, most))
    # A memory is whole or absent, so some of the claim may be unused. History gets that back.
    history.grow(room - memories.total(chosen))
    return chosen


def group_messages(links: Mapping[int, Link]) -> tuple[list[int], list[list[int]]]:
    """The messages that must stay, and the groups that can only leave whole, oldest first."""
    required: list[int] = []
    # Each user message and each step, by its last message. So a result that arrives after the user
    # has spoken again moves its call into the newer exchange.
    ending_at: dict[int, list[int]] = {}
    user_messages: set[int] = set()
    steps = _Steps()

    for index, link in links.items():
        if link.role == "system":
            required.append(index)
            continue
        if link.role == "assistant":
            group = steps.for_assistant(link)
        elif link.role == "tool":
            group = steps.for_result(link)
        else:
            steps.user_speaks()
            user_messages.add(index)
            group = []
        if group:
            del ending_at[group[-1]]
        group.append(index)
        ending_at[index] = group

    newest_user_message = max(user_messages, default=-1)
    exchanges: list[list[int]] = []
    newest_steps: list[list[int]] = []
    for end, indexes in ending_at.items():
        if end == newest_user_message:
            required += indexes
        elif end > newest_user_message:
            newest_steps.append(indexes)
        elif end in user_messages or not exchanges:
            exchanges.append(indexes)
        else:
            exchanges[-1] += indexes
    if newest_steps:
        required += newest_steps.pop()
    return sorted(required), exchanges + newest_steps


class _Steps:
    """Gathers assistant messages and their results, whether or not ids tie them together."""

    def __init__(self) -> None:
        self._by_call_id: dict[str, list[int]] = {}
        self._latest: list[int] = []
        self._made_calls = False
        self._awaits_result_without_id = False

    def for_assistant(self, link: Link) -> list[int]:
        # Until a call with no id is answered, the next result may be its own. So the assistant's
        # further messages stay in that call's step.
        if link.answers in self._by_call_id:  # the result of a tool that the provider ran
            self._latest = self._by_call_id[link.answers]
        elif not self._awaits_result_without_id:
            self._latest, self._made_calls = [], False
        self._by_call_id.update((call_id, self._latest) for call_id in link.calls if call_id)
        self._made_calls |= bool(link.calls)
        self._awaits_result_without_id |= "" in link.calls
        return self._latest

    def for_result(self, link: Link) -> list[int]:
        self._awaits_result_without_id = False
        return self._by_call_id.get(link.answers, self._latest)

    def user_speaks(self) -> None:
        self._awaits_result_without_id = False
        if not self._made_calls:
            self._latest = []
