"""Reads Codex's rollouts, as in `~/.codex/sessions`.

Each `response_item` is an item of the Responses API, and a `token_count` has one request's usage.
That may come before the request's answer or after it, and may be repeated, in a fork's file too.
Newer versions also write a `token_usage_record`, which alone has that of a compaction.
"""

from collections.abc import Hashable, Iterator

from ..apis import APIS
from ..apis.body import Json, inner, objects, string_at, type_of
from .recordings import Recording, Request, Rows, as_bytes, requests_up_to
from .usage import Usage, output_tokens

_API = APIS["openai_responses"]
_NOT_SENT = "internal_chat_message_metadata_passthrough"


class _Rollout:
    def __init__(self, counted: set[Hashable]) -> None:
        self.model = ""
        self._history, self._requests = list[bytes](), list[Request]()
        self._counted, self._keys = counted, set[Hashable]()
        self._answer_at: int | None = None  # where an answer starts whose usage is yet to come
        self._unanswered: Request | None = None  # one whose usage came first

    def add_item(self, item: Json) -> None:
        item.pop(_NOT_SENT, None)
        self._history.append(data := as_bytes(item))
        role = _API.read(item, "a response_item").role
        if role == "user":
            self._answer_at = self._unanswered = None
        elif self._unanswered:
            self._unanswered.answer.append(data)
        elif role == "assistant" and self._answer_at is None:
            self._answer_at = len(self._history) - 1

    def add_usage(self, reported: object, key: Hashable) -> None:
        if key in self._keys or not (usage := Usage.reported(reported)):
            return
        request = self._request(self._answer_at)
        request.usage, request.output_tokens = usage, output_tokens(reported)
        self._unanswered = request if self._answer_at is None else None
        self._answer_at = None
        if key not in self._counted:
            self._requests.append(request)
        self._keys.add(key)
        self._counted.add(key)

    def start_again(self, items: list[Json]) -> None:
        self._history = []
        for item in items:
            self._unanswered = None
            self.add_item(item)
        self._answer_at = None

    def requests(self) -> list[Request]:
        if self._history and not self._keys:
            return list(requests_up_to(self._request(None), _API))
        return self._requests

    def _request(self, answer_at: int | None) -> Request:
        history, frame = self._history, as_bytes({"model": self.model, "input": []})
        stop = len(history) if answer_at is None else answer_at
        return Request(model=self.model, frame=frame, items=history[:stop], answer=history[stop:])


def recognises(row: Json) -> bool:
    kinds = ("session_meta", "response_item", "turn_context")
    return type_of(row) in kinds and isinstance(row.get("payload"), dict)


def read(name: str, rows: Rows, counted: set[Hashable]) -> Iterator[Recording]:
    """`counted` has the usage that earlier files had."""
    rollout, session, has_records = _Rollout(counted), name, False
    for _, row in rows:
        kind, payload = type_of(row), row.get("payload")
        if not isinstance(payload, dict):
            continue
        if kind == "session_meta":
            session = string_at(payload, "id") or session
        elif kind == "turn_context":
            rollout.model = string_at(payload, "model") or rollout.model
        elif kind == "response_item" and type_of(payload) != "ghost_snapshot":
            rollout.add_item(payload)
        elif kind == "compacted":
            summary = _API.message("user", string_at(payload, "message"))
            rollout.start_again(objects(payload.get("replacement_history")) or [summary])
        elif kind == "token_usage_record":
            has_records = True
            rollout.add_usage(payload.get("usage"), as_bytes(payload))
        elif type_of(payload) == "token_count" and not has_records:
            info = payload.get("info")
            key = session, as_bytes(inner(info, "total_token_usage") or row)
            rollout.add_usage(inner(info, "last_token_usage"), key)
    if requests := rollout.requests():
        yield Recording(name=name, api=_API, requests=requests, lacks_prompt=True)
