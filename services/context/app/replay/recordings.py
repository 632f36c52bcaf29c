"""What every reader gives: the requests of a conversation, or of one stretch of a long one."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import compress, count
from operator import ne
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ..apis import read_body
from ..apis.api import Api
from ..apis.body import Body, Json, JsonText, decode_again, encode
from ..apis.common_parts import CLAUDE_BREAKPOINT
from ..apis.parts import Breakpoint, find
from ..billing.usage import Reported, Usage
from ..tokens.families import Family, family_of

_LATEST = 1e10  # seconds


class Row(NamedTuple):
    """A line of JSON Lines, an element of an array, or a whole file."""

    where: str
    value: Json


Rows = Iterable[Row]
UsageOf = Callable[[object], Reported | None]
"""Reads a usage object from a log, which may have none, or a damaged one."""


class Request(Struct, kw_only=True):
    model: str
    frame: bytes
    """The body, with an empty array."""
    history: list[bytes]
    """Requests share it, so a conversation takes little more memory than its last one."""
    length: int
    """How much of `history` it has."""
    own: list[bytes] = []
    """The items that it has after those."""
    answer: list[bytes] = []
    """The items that follow in the next request, from the model's answer on."""
    reported: Reported | None = None
    time: float = 0
    """When it was sent, in seconds since the epoch, if the log says."""

    @property
    def items(self) -> list[bytes]:
        items = self.history[: self.length]
        items += self.own
        return items

    @property
    def size(self) -> int:
        """How many items it has."""
        return self.length + len(self.own)

    def sharing_with(self, earlier: "Request") -> "Request":
        """The same, in the other's `history` if it can be. A last item is too apt to change."""
        history, start = earlier.history, (items := self.items)[:-1]
        if start[: len(history)] == history:
            history += start[len(history) :]
        else:
            history = start
        return replace(self, history=history, length=len(start), own=items[-1:])

    def apart(self) -> "Request":
        """A copy that does not keep the rest of its conversation in memory."""
        return replace(self, history=self.history[: self.length])

    @property
    def usage(self) -> Usage | None:
        return self.reported.input if self.reported else None


class Variant(NamedTuple):
    """A request as a trial would send it."""

    frame: bytes
    items: list[bytes]
    edits: Mapping[str, int] = {}
    """How many messages met each fate."""
    skipped_clearing: bool = False


class Recording(Struct, kw_only=True):
    name: str
    api: Api
    requests: list[Request]
    lacks_prompt: bool = False
    """Whether the log leaves out the system prompt or the tools."""
    has_stub_counts: bool = False
    """Whether an output count may be from its response's start, so its text must be counted."""
    worked_out: int = 0
    """How many of its requests are not in the log, since a lone body stands for them."""
    doubts: list[str] = []
    opening: Request | None = None
    """If it goes on from an earlier recording of the same name: the first request of that one."""

    def body(self, request: Request) -> Body:
        self.api.write_items(body := Body(request.frame), request.items)
        return body

    def with_prompt(self, frame: bytes, prompt: str) -> bytes:
        """`prompt` stands in for what the log lacks."""
        body, system = Body(frame), self.api.message("system", prompt)
        if point := body.get(CLAUDE_BREAKPOINT):
            self.api.add_breakpoint(system, Family(), point, before_end=False)
        self.api.write_system(body, system)
        return body.encoded()


def split(api: Api, text: JsonText | Body, model: str) -> tuple[bytes, list[bytes]]:
    """A body's frame and its items. Raises `ContextError`."""
    _, body, layout = read_body(api.name, text, model)
    body.set(api.items_key, [])
    return body.encoded(), layout.items


def shared_start(old: list[bytes], new: list[bytes]) -> int:
    """How many items the two begin with. Most often that is all, or all but the last."""
    if old and old[:-1] == new[: len(old) - 1]:
        return len(old) - (old[-1:] != new[len(old) - 1 : len(old)])
    return next(compress(count(), map(ne, old, new)), min(len(old), len(new)))


def logged_time(row: Json) -> float:
    """0 if it has none. A number may be of seconds or of milliseconds."""
    value: Any
    for value in map(row.get, ("timestamp", "startTime", "time")):
        if type(value) in (int, float) and 0 < value < 1000 * _LATEST:
            return float(value if value < _LATEST else value / 1000)
        with suppress(TypeError, ValueError, OverflowError):
            return datetime.fromisoformat(value).timestamp()
    return 0


def as_bytes(value: Any) -> bytes:
    """Agents cut text in the middle of an emoji, and the half that is left becomes a `?`."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def requests_up_to(last: Request, api: Api) -> Iterator[Request]:
    """Works out a conversation from its last body: a request ends where an answer starts.

    A client moves its cache breakpoint to the end of each request. Those in its system prompt stay.
    """
    items, roles, point = [], [], None
    for data in last.items:
        reading = api.read(value := decode_again(data), "body")
        if reading.role != "system" and (points := find(Breakpoint, reading.parts)):
            point = points[-1].value
            for one in reversed(points):
                one.remove()
            data = encode(value)
        items.append(data)
        roles.append(reading.role)
    stops = [n for n in range(1, len(items)) if roles[n] == "assistant" != roles[n - 1]]
    stops += [len(items)] * (roles[-1:] != ["assistant"])
    for stop, next_stop in zip(stops, [*stops[1:], None], strict=False):
        request = replace(last, history=items, length=stop, own=[], answer=items[stop:next_stop])
        yield request if point is None else _with_breakpoint(request, api, point)


def _with_breakpoint(request: Request, api: Api, point: Json) -> Request:
    family, items = family_of(request.model), request.items
    if api.caching(family) != "explicit":  # as gateways take one for Claude in a Chat body
        return replace(
            request, frame=encode(decode_again(request.frame) | {CLAUDE_BREAKPOINT: point})
        )
    for at in reversed(range(len(items))):
        if api.add_breakpoint(value := decode_again(items[at]), family, point, before_end=False):
            return replace(request, length=at, own=[encode(value), *items[at + 1 :]])
    return request
