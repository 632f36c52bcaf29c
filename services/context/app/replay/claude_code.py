"""Reads Claude Code's session logs, as in `~/.claude/projects`.

One response is several rows with one `message.id`. A row names its parent, which tells sub-agents
apart, and shows where the user went back to an earlier message. A resumed session may start with
copies of another file's rows, and a side question gives those new request ids. A sub-agent's rows
may be only inside its parent's `progress` rows.
"""

from collections.abc import Hashable, Iterator
from functools import cache
from itertools import count

from msgspec import Struct

from ..apis import APIS
from ..apis.body import Json, inner, objects, string_at, type_of
from ..billing.usage import Reported
from .recordings import Recording, Request, Rows, UsageOf, as_bytes, logged_time

_API = APIS["anthropic_messages"]
_MOST_SESSIONS, _MOST_SUB_AGENTS = 4, 64  # whose rows are interleaved


class _Message(Struct, eq=False):
    role: str
    content: list[Json]

    @property
    def is_prompt(self) -> bool:
        return self.role == "user" and all(type_of(one) != "tool_result" for one in self.content)


class _Response(Struct):
    history: list[_Message]
    length: int
    """How much of that came before it."""
    message: _Message
    id: str
    model: str
    time: float
    reported: Reported | None = None


class _Thread:
    """The main conversation, or a sub-agent's."""

    def __init__(self, name: str) -> None:
        self.name, self.history, self.responses = name, list[_Message](), list[_Response]()
        self.lengths: dict[str, int] = {}
        """How long the history was at each row."""
        self._newest: dict[Hashable, _Response] = {}
        self._opening: Request | None = None
        self._time = 0.0  # of the newest user row, which is when the next request went

    def add(self, row: Json, usage_of: UsageOf) -> None:
        at_parent = self.lengths.get(string_at(row, "parentUuid"), len(self.history))
        if _is_message(row) and type_of(row) == "user":
            self._add_user_row(row, at_parent)
        elif _is_message(row) and not row.get("isApiErrorMessage"):
            self._add_assistant_row(row, usage_of(row["message"].get("usage")))
        if uuid := string_at(row, "uuid"):
            self.lengths[uuid] = len(self.history) if _is_message(row) else at_parent

    def take(self, counted: set[int]) -> Iterator[Recording]:
        """All that it has so far, which it then forgets."""
        requests = list(_requests(self.responses, counted))
        self.history, self.responses, self.lengths, self._newest = [], [], {}, {}
        if requests:
            yield Recording(
                name=self.name,
                api=_API,
                requests=requests,
                lacks_prompt=True,
                has_stub_counts=True,
                opening=self._opening,
            )
            first = next((one for one in requests if one.usage), requests[0])
            self._opening = self._opening or first.apart()

    def _add_user_row(self, row: Json, at_parent: int) -> None:
        message, self._time = _Message("user", _content(row)), logged_time(row) or self._time
        if message.is_prompt and any(one.is_prompt for one in self.history[at_parent:]):
            self.history = self.history[:at_parent]  # earlier responses keep the old list
        if self.history and self.history[-1].role == "user":
            message.content[:0] = self.history.pop().content
        self.history.append(message)

    def _add_assistant_row(self, row: Json, reported: Reported | None) -> None:
        fields = row["message"]
        key = string_at(fields, "id") or string_at(row, "uuid"), string_at(row, "requestId")
        response = self._newest.get(key)
        earlier = response and self.history[-1:] != [response.message] and response.reported
        # A relay may give every response one id.
        if not response or (earlier and reported and earlier.input != reported.input):
            message, model = _Message("assistant", []), string_at(fields, "model")
            response = _Response(
                self.history, len(self.history), message, key[0], model, self._time
            )
            self._newest[key] = response
            self.responses.append(response)
            self.history.append(message)
        response.message.content += _content(row)
        if reported and reported.output >= (response.reported or reported).output:
            response.reported = reported


def recognises(row: Json) -> bool:
    return (
        _is_message(row)
        or type_of(row) in ("file-history-snapshot", "queue-operation")
        or (type_of(row) == "summary" and "leafUuid" in row)
    )


def read(name: str, rows: Rows, usage_of: UsageOf, counted: set[int]) -> Iterator[Recording]:
    """`counted` has the responses that earlier files had."""
    sessions, session_numbers, numbers = [_Thread(name)], count(2), count(1)
    sub_agents: dict[object, _Thread] = {}  # in both, the one that was used longest ago comes first
    for _, row in rows:
        parent, key = string_at(row, "parentUuid"), None
        if row.get("isSidechain"):
            parents = (key for key, one in sub_agents.items() if parent in one.lengths)
            key = next(parents, next(reversed(sub_agents)) if parent and sub_agents else object())
        elif _starts_a_session(row) and sessions[-1].responses:  # logs may have been joined
            sessions.append(_Thread(f"{name}, session {next(session_numbers)}"))
        elif its := [one for one in sessions if parent in one.lengths]:
            sessions.remove(its[-1])
            sessions.append(its[-1])
        thread = main = sessions[-1]
        own = inner(row.get("data"), "message")
        if key is None and type_of(row) == "progress" and _is_message(own):
            main.add(row, usage_of)
            key, row = string_at(row["data"], "agentId") or string_at(row, "parentToolUseID"), own
        if key is not None:
            if key not in sub_agents:  # the file may be that sub-agent's own
                is_own = not (sub_agents or main.lengths)
                sub_agents[key] = _Thread(name if is_own else f"{name}, sub-agent {next(numbers)}")
            thread = sub_agents[key] = sub_agents.pop(key)
        if row.get("isCompactSummary"):
            yield from thread.take(counted)
        thread.add(row, usage_of)
        if len(sub_agents) > _MOST_SUB_AGENTS:
            yield from sub_agents.pop(next(iter(sub_agents))).take(counted)
        if len(sessions) > _MOST_SESSIONS:
            yield from sessions.pop(0).take(counted)
    for thread in (*sessions, *sub_agents.values()):
        yield from thread.take(counted)


def _starts_a_session(row: Json) -> bool:
    """A compaction has no parent either."""
    is_compaction = row.get("isCompactSummary") or row.get("subtype") == "compact_boundary"
    return row.get("parentUuid", "") is None and not is_compaction


def _is_message(row: object) -> bool:
    content = inner(inner(row, "message"), "content")
    return type_of(row) in ("user", "assistant") and isinstance(content, str | list)


def _content(row: Json) -> list[Json]:
    content = row["message"]["content"]
    return [_API.text_part(content)] if isinstance(content, str) else objects(content)


def _requests(responses: list[_Response], counted: set[int]) -> Iterator[Request]:
    encoded = cache(lambda message: as_bytes(_API.message(message.role, message.content)))
    histories = {id(one.history): one.history for one in responses}
    items = {key: list(map(encoded, history)) for key, history in histories.items()}
    usages = [one.reported.input for one in responses if one.reported]
    lasts_an_hour = sum(2 * usage.written_long - usage.written for usage in usages) > 0
    point = {"type": "ephemeral"} | ({"ttl": "1h"} if lasts_an_hour else {})
    for response in responses:
        key = hash((response.id, response.reported and response.reported.input))
        if response.model == "<synthetic>" or key in counted:
            continue
        counted.add(key)
        yield Request(
            model=response.model,
            frame=as_bytes({"model": response.model, "messages": [], "cache_control": point}),
            history=items[id(response.history)],
            length=response.length,
            answer=[encoded(response.message)],
            reported=response.reported,
            time=response.time,
        )
