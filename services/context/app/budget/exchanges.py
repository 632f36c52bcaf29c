"""Which messages must stay, and which can only leave together."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..messages import ROLES, Message
from ..text import canonical


@dataclass(slots=True)
class Groups:
    """Indexes of messages. `required` includes the last message; `optional` is oldest first."""

    required: list[int]
    optional: list[list[int]]


class _Steps:
    """Gathers assistant messages and their results, whether or not ids tie them together."""

    def __init__(self) -> None:
        self._by_call_id: dict[str, list[int]] = {}
        self._latest: list[int] = []
        self._made_calls = False
        self._awaits_nameless = False

    def for_assistant(self, message: Message) -> list[int]:
        # Anthropic's ids are in `extra_json`, which we never read. Until such a call is answered,
        # the next result may be its own, so the assistant's further messages stay in its step.
        if not self._awaits_nameless:
            self._latest, self._made_calls = [], False
        if message.tool_calls or message.parts:
            ids = [call.id for call in message.tool_calls]
            ids += ["" for part in message.parts if part.is_tool_use]
            self._by_call_id.update((call_id, self._latest) for call_id in ids if call_id)
            self._made_calls |= bool(ids)
            self._awaits_nameless |= "" in ids
        return self._latest

    def for_result(self, message: Message) -> list[int]:
        self._awaits_nameless = False
        return self._by_call_id.get(message.tool_call_id, self._latest)

    def user_speaks(self) -> None:
        self._awaits_nameless = False
        if not self._made_calls:
            self._latest = []


def group_messages(messages: Iterable[tuple[int, Message]]) -> Groups:
    """An exchange runs from a user message to the next. Earlier exchanges are optional as wholes,
    and so is each step of the newest (an assistant message and its results) but the last.
    """
    required: list[int] = []
    # Each user message and each step, by its last message. A result that arrives late, after the
    # user has spoken again, so moves its call into the exchange that it arrives in.
    ending_at: dict[int, list[int]] = {}
    openers: set[int] = set()
    steps = _Steps()

    for index, message in messages:
        role = ROLES[canonical(message.role)]
        if role == "system":
            required.append(index)
            continue
        if role == "assistant":
            group = steps.for_assistant(message)
        elif role == "tool" or (message.parts and any(p.is_tool_result for p in message.parts)):
            group = steps.for_result(message)
        else:
            steps.user_speaks()
            openers.add(index)
            group = []
        if group:
            del ending_at[group[-1]]
        group.append(index)
        ending_at[index] = group

    newest_opener = max(openers, default=-1)
    earlier: list[list[int]] = []
    newest_steps: list[list[int]] = []
    for end, indexes in ending_at.items():
        if end == newest_opener:
            required += indexes
        elif end > newest_opener:
            newest_steps.append(indexes)
        elif end in openers or not earlier:
            earlier.append(indexes)
        else:
            earlier[-1] += indexes
    if newest_steps:
        required += newest_steps.pop()
    return Groups(sorted(required), earlier + newest_steps)
