"""The `oldest_first` trimming policy: keep the newest history that fits.

An exchange runs from one user message to the next. A step is an assistant message with its tool
results. Earlier exchanges are dropped first, whole, and then the steps of the newest exchange.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..messages import Role


@dataclass(slots=True)
class Turn:
    """A message's place in a conversation. An id that is not known is empty."""

    role: Role
    calls: Sequence[str] = ()
    """The ids of the tool calls that it makes."""
    answers: str = ""
    """The id of the call whose result it holds."""


class History:
    """Starts with the messages that must be kept, and grows backwards as room allows."""

    def __init__(self, turns: Mapping[int, Turn], cost: Callable[[list[int]], int]) -> None:
        self.kept, self._optional = group_turns(turns)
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


def group_turns(turns: Mapping[int, Turn]) -> tuple[list[int], list[list[int]]]:
    """The messages that must stay, and the groups that can only leave whole, oldest first."""
    required: list[int] = []
    # Each user message and each step, by its last message. So a result that arrives after the user
    # has spoken again moves its call into the newer exchange.
    ending_at: dict[int, list[int]] = {}
    user_messages: set[int] = set()
    steps = _Steps()

    for index, turn in turns.items():
        if turn.role == "system":
            required.append(index)
            continue
        if turn.role == "assistant":
            group = steps.for_assistant(turn)
        elif turn.role == "tool":
            group = steps.for_result(turn)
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

    def for_assistant(self, turn: Turn) -> list[int]:
        # Until a call with no id is answered, the next result may be its own. So the assistant's
        # further messages stay in that call's step.
        if turn.answers in self._by_call_id:  # the result of a tool that the provider ran
            self._latest = self._by_call_id[turn.answers]
        elif not self._awaits_result_without_id:
            self._latest, self._made_calls = [], False
        self._by_call_id.update((call_id, self._latest) for call_id in turn.calls if call_id)
        self._made_calls |= bool(turn.calls)
        self._awaits_result_without_id |= "" in turn.calls
        return self._latest

    def for_result(self, turn: Turn) -> list[int]:
        self._awaits_result_without_id = False
        return self._by_call_id.get(turn.answers, self._latest)

    def user_speaks(self) -> None:
        self._awaits_result_without_id = False
        if not self._made_calls:
            self._latest = []
