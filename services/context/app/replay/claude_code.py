"""Reads Claude Code's session logs, as in `~/.claude/projects`.

One response is several rows with one `message.id`. A row names its parent, which tells sub-agents
apart, and shows where the user went back to an earlier message. A resumed session may start with
copies of another file's rows, and a side question gives those new request ids. A sub-agent's rows
may be only inside its parent's `progress` rows.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from msgspec import Struct

from ..apis import APIS
from ..apis.body import Json, inner, objects, string_at, type_of
from ..billing.usage import Reported
from .recordings import Recording, Request, Rows, as_bytes, logged_time, logged_usage

_API = APIS["anthropic_messages"]


class _Message(Struct, eq=False):
    role: str
    content: list[Json]

    @property
    def is_prompt(self) -> bool:
        return self.role == "user" and all(type_of(one) != "tool_result" for one in self.content)


class _Response(Struct):
    history: list[_Message]
    message: _Message
    id: str
    model: str
    time: float
    reported: Reported | None = None


class _Thread(Struct, eq=False):
    """The main conversation, or a sub-agent's."""

    history: list[_Message] = []
    responses: list[_Response] = []
    newest: dict[Hashable, _Response] = {}
    time: float = 0
    """Of the newest user row, which is when the next request went."""

    def add_user_row(self, row: Json, after: int | None) -> None:
        """`after` is how long the history was at the row's parent."""
        message = _Message("user", _content(row))
        self.time = logged_time(row) or self.time
        skipped = [] if after is None else self.history[after:]
        if row.get("isCompactSummary"):
            self.history = []
        elif message.is_prompt and any(one.is_prompt for one in skipped):
            del self.history[after:]
        if self.history and self.history[-1].role == "user":
            message.content[:0] = self.history.pop().content
        self.history.append(message)

    def add_assistant_row(self, row: Json) -> None:
        fields = row["message"]
        key = string_at(fields, "id") or string_at(row, "uuid"), string_at(row, "requestId")
        response, reported = self.newest.get(key), logged_usage(fields.get("usage"))
        # A relay may give every response one id.
        differs = (
            response
            and response.reported
            and reported
            and response.reported.input != reported.input
        )
        if not response or (differs and self.history[-1:] != [response.message]):
            message, model = _Message("assistant", []), string_at(fields, "model")
            response = self.newest[key] = _Response(
                list(self.history), message, key[0], model, self.time
            )
            self.responses.append(response)
            self.history.append(message)
        response.message.content += _content(row)
        if reported and reported.output >= (response.reported or reported).output:
            response.reported = reported

    def add(self, row: Json, after: int | None = None) -> None:
        if type_of(row) == "user":
            self.add_user_row(row, after)
        elif not row.get("isApiErrorMessage"):
            self.add_assistant_row(row)


def recognises(row: Json) -> bool:
    return (
        _is_message(row)
        or type_of(row) in ("file-history-snapshot", "queue-operation")
        or (type_of(row) == "summary" and "leafUuid" in row)
    )


def read(name: str, rows: Rows, counted: set[Hashable]) -> Iterator[Recording]:
    """`counted` has the responses that earlier files had."""
    mains, sub_agents, in_progress = (
        [_Thread()],
        list[_Thread](),
        defaultdict[str, _Thread](_Thread),
    )
    places: dict[str, tuple[_Thread, int]] = {}
    for _, row in rows:
        thread, after = places.get(string_at(row, "parentUuid"), (None, None))
        if not row.get("isSidechain"):
            if _starts_a_session(row) and mains[-1].responses:  # logs may have been joined
                mains.append(_Thread())
            thread, after = (thread, after) if thread in mains else (mains[-1], None)
        elif thread is None or thread in mains:
            if not (sub_agents and row.get("parentUuid")):
                sub_agents.append(_Thread())
            thread, after = sub_agents[-1], None
        assert thread
        if _is_message(row):
            thread.add(row, after)
            after = None
        elif type_of(row) == "progress":
            data = row.get("data")
            for own in filter(_is_message, objects([inner(data, "message")])):
                in_progress[string_at(data, "agentId") or string_at(row, "parentToolUseID")].add(
                    own
                )
        if uuid := string_at(row, "uuid"):
            places[uuid] = thread, len(thread.history) if after is None else after
    for kind, threads in (("session", mains), ("sub-agent", [*sub_agents, *in_progress.values()])):
        threads = [thread for thread in threads if thread.responses]
        for number, thread in enumerate(threads, 1):
            is_alone = threads == [thread] and (kind == "session" or not mains[0].responses)
            if requests := list(_requests(thread, counted)):
                label = name if is_alone else f"{name}, {kind} {number}"
                yield Recording(
                    name=label, api=_API, requests=requests, lacks_prompt=True, has_stub_counts=True
                )


def _starts_a_session(row: Json) -> bool:
    """A compaction has no parent either."""
    is_compaction = row.get("isCompactSummary") or row.get("subtype") == "compact_boundary"
    return row.get("parentUuid", "") is None and not is_compaction


def _is_message(row: Json) -> bool:
    content = inner(row.get("message"), "content")
    return type_of(row) in ("user", "assistant") and isinstance(content, str | list)


def _content(row: Json) -> list[Json]:
    content = row["message"]["content"]
    return [_API.text_part(content)] if isinstance(content, str) else objects(content)


def _requests(thread: _Thread, counted: set[Hashable]) -> Iterator[Request]:
    used = {one for r in thread.responses for one in (*r.history, r.message)}
    encoded = {one: as_bytes(_API.message(one.role, one.content)) for one in used}
    point = {"type": "ephemeral"} | ({"ttl": "1h"} if _lasts_an_hour(thread) else {})
    for response in thread.responses:
        key = response.id, response.reported and response.reported.input
        if response.model == "<synthetic>" or key in counted:
            continue
        counted.add(key)
        yield Request(
            model=response.model,
            frame=as_bytes({"model": response.model, "messages": [], "cache_control": point}),
            items=[encoded[one] for one in response.history],
            answer=[encoded[response.message]],
            reported=response.reported,
            time=response.time,
        )


def _lasts_an_hour(thread: _Thread) -> bool:
    usages = [one.reported.input for one in thread.responses if one.reported]
    return sum(2 * usage.written_long - usage.written for usage in usages) > 0
