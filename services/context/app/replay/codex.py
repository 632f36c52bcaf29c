"""Reads Codex's rollouts, as in `~/.codex/sessions`.

Each `response_item` is an item of the Responses API, and a `token_count` has one request's usage.
That may come before the request's answer or after it, and may be repeated, in a fork's file too.
Newer versions also write a `token_usage_record`, which alone has that of a compaction.
"""

from collections.abc import Iterator
from itertools import count

from ..apis import APIS
from ..apis.body import Json, as_count, inner, objects, string_at, type_of
from ..billing.usage import Reported
from .recordings import Recording, Request, Rows, UsageOf, as_bytes, requests_up_to

_API = APIS["openai_responses"]
_NOT_SENT = "internal_chat_message_metadata_passthrough"
_ANY = ""  # the session of a file that names none


class _Rollout:
    def __init__(self, name: str, counted: set[int]) -> None:
        self.model, self._name = "", name
        self._opening: Request | None = None
        self._history, self._requests = list[bytes](), list[Request]()
        self._counted, self._keys = counted, set[int]()
        self._turns: list[int] = []  # where each starts
        self._answer_at: int | None = None  # where an answer starts whose usage is yet to come
        self._unanswered: Request | None = None  # one whose usage came first

    def add_item(self, item: Json) -> None:
        item.pop(_NOT_SENT, None)
        self._history.append(data := as_bytes(item))
        role = (reading := _API.read(item, "a response_item")).role
        if role == "user" and reading.kind[0] in ("request", "interjection", "attachment"):
            self._turns.append(len(self._history) - 1)
        if role == "user":
            self._answer_at = self._unanswered = None
        elif self._unanswered:
            self._unanswered.answer.append(data)
        elif role == "assistant" and self._answer_at is None:
            self._answer_at = len(self._history) - 1

    def add_usage(self, reported: Reported | None, key: int, sessions: list[str]) -> None:
        """`sessions` are this one, and those that it may have copied rows from."""
        if key in self._keys or not reported:
            return
        request = self._request(self._answer_at)
        request.reported = reported
        self._unanswered = request if self._answer_at is None else None
        self._answer_at = None
        if self._counted.isdisjoint(hash((session, key)) for session in sessions):
            self._requests.append(request)
        self._keys.add(key)
        self._counted.update([hash((sessions[0], key)), hash((_ANY, key))])

    def roll_back(self, turns: int) -> None:
        """They were billed, and no later request has them."""
        if gone := self._turns[-turns:] if turns else []:
            self._history, self._turns = self._history[: gone[0]], self._turns[:-turns]
            self._answer_at = self._unanswered = None

    @property
    def has_begun(self) -> bool:
        return bool(self._history)

    def start_again(self, items: list[Json]) -> None:
        self._history, self._turns = [], []
        for item in items:
            self._unanswered = None
            self.add_item(item)
        self._answer_at = None

    def take(self, *, is_last: bool = True) -> Iterator[Recording]:
        """The requests so far. With no usage, they are worked out from the last history."""
        requests, self._requests = self._requests, []
        if is_last and self._history and not self._keys:
            requests = list(requests_up_to(self._request(None), _API))
        if requests:
            name, opening = self._name, self._opening
            yield Recording(
                name=name, api=_API, requests=requests, lacks_prompt=True, opening=opening
            )
            self._opening = opening or requests[0].apart()

    def _request(self, answer_at: int | None) -> Request:
        history, frame = self._history, as_bytes({"model": self.model, "input": []})
        stop = len(history) if answer_at is None else answer_at
        return Request(
            model=self.model, frame=frame, history=history, length=stop, answer=history[stop:]
        )


def recognises(row: Json) -> bool:
    kinds = ("session_meta", "response_item", "turn_context")
    return type_of(row) in kinds and isinstance(row.get("payload"), dict)


def read(name: str, rows: Rows, usage_of: UsageOf, counted: set[int]) -> Iterator[Recording]:
    """`counted` has the usage that earlier files had."""
    rollout, sessions, has_records, numbers = _Rollout(name, counted), [_ANY], False, count(2)
    for _, row in rows:
        kind, payload = type_of(row), row.get("payload")
        if not isinstance(payload, dict):
            continue
        if kind == "session_meta":
            if rollout.has_begun and string_at(payload, "id") not in sessions:  # joined logs
                yield from rollout.take()
                rollout = _Rollout(f"{name}, session {next(numbers)}", counted)
                sessions, has_records = [], False
            sessions = [one for one in (*sessions, *_sessions_in(payload)) if one] or [name]
        elif kind == "turn_context":
            rollout.model = string_at(payload, "model") or rollout.model
        elif kind == "response_item" and type_of(payload) != "ghost_snapshot":
            rollout.add_item(payload)
        elif kind == "compacted":
            yield from rollout.take(is_last=False)
            summary = _API.message("user", string_at(payload, "message"))
            rollout.start_again(objects(payload.get("replacement_history")) or [summary])
        elif kind == "token_usage_record":
            has_records = True
            rollout.add_usage(usage_of(payload.get("usage")), hash(as_bytes(payload)), [_ANY])
        elif type_of(payload) == "thread_rolled_back":
            rollout.roll_back(as_count(payload.get("num_turns")) or 0)
        elif type_of(payload) == "token_count" and not has_records:
            info = payload.get("info")
            key = hash(as_bytes(inner(info, "total_token_usage") or row))
            rollout.add_usage(usage_of(inner(info, "last_token_usage")), key, sessions)
    yield from rollout.take()


def _sessions_in(meta: Json) -> list[str]:
    """Its own, and its parent's."""
    spawn = inner(inner(meta.get("source"), "subagent"), "thread_spawn")
    parent = string_at(meta, "forked_from_id", "parent_thread_id")
    return [string_at(meta, "id"), parent or string_at(spawn, "parent_thread_id")]
