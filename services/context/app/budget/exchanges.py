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


def group_messages(messages: Iterable[tuple[int, Message]]) -> Groups:
    """An exchange runs from a user message to the next. Earlier exchanges are optional as wholes,
    and so is each step of the newest (an assistant message and its results) but the last.
    """
    required: list[int] = []
    # Each user message and each step, by its last message. A result that arrives late, after the
    # user has spoken again, so moves its call into the exchange that it arrives in.
    ending_at: dict[int, list[int]] = {}
    openers: set[int] = set()
    step_of_call: dict[str, list[int]] = {}
    latest_step: list[int] = []

    for index, message in messages:
        role = ROLES[canonical(message.role)]
        if role == "system":
            required.append(index)
        elif role == "assistant":
            ending_at[index] = latest_step = [index]
            for call in message.tool_calls:
                if call.id:
                    step_of_call[call.id] = latest_step
        elif role == "tool" or (message.parts and any(p.is_tool_result for p in message.parts)):
            step = step_of_call.get(message.tool_call_id, latest_step)
            if step:
                del ending_at[step[-1]]
            step.append(index)
            ending_at[index] = step
        else:
            openers.add(index)
            ending_at[index] = [index]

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
