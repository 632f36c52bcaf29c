"""Reads Claude Code's session logs, as in `~/.claude/projects`.

One response is several rows with one `message.id`. A row names its parent, which tells sub-agents
apart, and shows where the user went back to an earlier message. A resumed session may start with
copies of another file's rows.
"""

from collections.abc import Hashable, Iterator

from msgspec import Struct

from ..apis import APIS
from ..apis.body import Json, inner, objects, string_at, type_of
from .recordings import Recording, Request, Rows, as_bytes
from .usage import Usage, output_tokens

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
    model: str
    usage: object = None
    output: int = 0


class _Thread(Struct, eq=False):
    """The main conversation, or a sub-agent's."""

    history: list[_Message] = []
    responses: dict[Hashable, _Response] = {}

    def add_user_row(self, row: Json, after: int | None) -> None:
        """`after` is how long the history was at the row's parent."""
        message = _Message("user", _content(row))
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
        if key not in self.responses:
            message, model = _Message("assistant", []), string_at(fields, "model")
            self.responses[key] = _Response(list(self.history), message, model)
            self.history.append(message)
        response = self.responses[key]
        response.message.content += _content(row)
        response.usage = fields.get("usage") or response.usage
        response.output = max(response.output, output_tokens(fields.get("usage")))


def recognises(row: Json) -> bool:
    return (
        _is_message(row)
        or type_of(row) in ("file-history-snapshot", "queue-operation")
        or (type_of(row) == "summary" and "leafUuid" in row)
    )


def read(name: str, rows: Rows, counted: set[Hashable]) -> Iterator[Recording]:
    """`counted` has the responses that earlier files had."""
    main, sub_agents = _Thread(), list[_Thread]()
    places: dict[str, tuple[_Thread, int]] = {}
    for _, row in rows:
        thread, after = places.get(string_at(row, "parentUuid"), (None, None))
        if not row.get("isSidechain"):
            thread, after = main, after if thread is main else None
        elif thread in (None, main):
            if not (sub_agents and row.get("parentUuid")):
                sub_agents.append(_Thread())
            thread, after = sub_agents[-1], None
        assert thread
        if _is_message(row):
            if type_of(row) == "user":
                thread.add_user_row(row, after)
            elif not row.get("isApiErrorMessage"):
                thread.add_assistant_row(row)
            after = None
        if uuid := string_at(row, "uuid"):
            places[uuid] = thread, len(thread.history) if after is None else after
    threads = [thread for thread in (main, *sub_agents) if thread.responses]
    for number, thread in enumerate(threads):
        if requests := list(_requests(thread, counted)):
            label = f"{name}, sub-agent {number}" if number else name
            yield Recording(
                name=label, api=_API, requests=requests, lacks_prompt=True, has_stub_counts=True
            )


def _is_message(row: Json) -> bool:
    content = inner(row.get("message"), "content")
    return type_of(row) in ("user", "assistant") and isinstance(content, str | list)


def _content(row: Json) -> list[Json]:
    content = row["message"]["content"]
    return [_API.text_part(content)] if isinstance(content, str) else objects(content)


def _requests(thread: _Thread, counted: set[Hashable]) -> Iterator[Request]:
    used = {one for r in thread.responses.values() for one in (*r.history, r.message)}
    encoded = {one: as_bytes(_API.message(one.role, one.content)) for one in used}
    point = {"type": "ephemeral"} | ({"ttl": "1h"} if _lasts_an_hour(thread) else {})
    for key, response in thread.responses.items():
        usage = Usage.reported(response.usage)
        if response.model == "<synthetic>" or (key, usage) in counted:
            continue
        counted.add((key, usage))
        yield Request(
            model=response.model,
            frame=as_bytes({"model": response.model, "messages": [], "cache_control": point}),
            items=[encoded[one] for one in response.history],
            answer=[encoded[response.message]],
            usage=usage,
            output_tokens=response.output,
        )


def _lasts_an_hour(thread: _Thread) -> bool:
    usages = [one for r in thread.responses.values() if (one := Usage.reported(r.usage))]
    return sum(2 * usage.written_long - usage.written for usage in usages) > 0
