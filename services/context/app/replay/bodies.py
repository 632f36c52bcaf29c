"""Reads request bodies of any API, bare or in a wrapper that has `body`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate, compress, count
from typing import NamedTuple

from ..apis import APIS
from ..apis.api import Api
from ..apis.body import Json, as_count, decode_again, inner, objects, string_at
from ..base.cache import Cache, TenantCache
from ..chat.outlining import Outliner
from ..errors import CommandError, ContextError
from ..gateway.paths import chat_path, is_harmless
from ..markup.control_tokens import NO_CONTROL_TOKENS
from .recordings import Request, Rows, UsageOf, as_bytes, logged_time, split

_FIRST_FAILURE = 400  # of HTTP's statuses
_DIGESTS = TenantCache(Cache(8 * 1024 * 1024))  # of items, which most bodies repeat


class LoggedBody(NamedTuple):
    where: str
    apis: list[Api]
    """Those that can read it, the likeliest first. A short body may be valid in two."""
    request: Request
    setup: int
    """A digest of its model, parameters, tools and system prompt."""
    digests: list[int]
    """Of each start of its messages."""


def recognises(row: Json) -> bool:
    return _is_request(_body_in(row))


def read(rows: Rows, usage_of: UsageOf, api: str | None) -> Iterator[LoggedBody]:
    """With no `api`, each one's is worked out."""
    for where, row in rows:
        value = _body_in(row)
        if _is_other_traffic(row, value):
            continue
        if not _is_request(value):
            raise CommandError(f"{where}: is not a request body of any API, as the others are")
        try:
            body = _logged(where, row, value, usage_of, api)
        except ContextError as error:
            raise CommandError(f"{where}: {error}") from None
        yield body


def _body_in(row: Json) -> Json:
    body = row.get("body", row)
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):
            body = json.loads(body)
    return body if isinstance(body, dict) else {}


def _is_request(body: Json) -> bool:
    """Other programs' sessions and traces have such keys too, but name no model and no role."""
    for api in APIS.values():
        items = body.get(api.items_key)
        # Only Gemini's items may all lack a role.
        if any("role" in item or "contents" in body for item in objects(items)):
            return True
        if isinstance(items, list | str) and "model" in body:
            return True
    return False


def _is_other_traffic(row: Json, value: Json) -> bool:
    """A proxy also logs calls that failed, and those that are no chat."""
    url = string_at(row, "url", "path")
    if not (url or "body" in row):
        return False
    holders = (row, row.get("response"))
    statuses = (as_count(inner(one, key)) for one in holders for key in ("status", "status_code"))
    has_failed = max(filter(None, statuses), default=0) >= _FIRST_FAILURE
    has_failed |= any(inner(holder, "error") for holder in holders)
    return has_failed or not _is_request(value) or bool(url and is_harmless(url))


def _logged(where: str, row: Json, value: Json, usage_of: UsageOf, api: str | None) -> LoggedBody:
    text, path = as_bytes(value), chat_path(string_at(row, "url", "path"))
    model = string_at(value, "model", "modelId") or (path.model if path else "")
    model = model or string_at(row, "model")
    named = api or (path.api if path and path.is_certain else string_at(row, "api"))
    likely = [name for name in APIS if APIS[name].items_key in value]
    likely.sort(key=lambda name: not (name == "anthropic_messages" and "claude" in model))
    readings, errors = {}, []
    for name in [named] if named in APIS else likely:
        try:
            readings[APIS[name]] = _read_as(APIS[name], text, model)
        except ContextError as error:
            errors.append(error.with_traceback(None))  # or a cycle would hold the body
    if not readings:
        raise errors[0]
    frame, items, own = next(iter(readings.values()))
    opening = next(compress(count(), own), 0)
    setup = hash((model, frame, *items[:opening]))
    digests = list(accumulate(filter(None, own), lambda *pair: hash(pair)))
    holders = (row, row.get("response"), inner(row.get("response"), "body"))
    usages = (inner(one, key) for one in holders for key in ("usage", "usageMetadata"))
    usage = next(filter(None, usages), None)
    request = Request(
        model=model,
        frame=frame,
        history=items,
        length=len(items),
        reported=usage_of(usage),
        time=logged_time(row),
    )
    return LoggedBody(where, list(readings), request, setup, digests)


def _read_as(api: Api, text: bytes, model: str) -> tuple[bytes, list[bytes], list[int]]:
    """Its frame, its items and their digests. Raises `ContextError` if that API can't read it."""
    frame, items = split(api, text, model)
    digests = [
        _DIGESTS.find(int, (api, data), partial(_digest, api, data, index))
        for index, data in enumerate(items)
    ]
    return frame, items, digests


def _digest(api: Api, data: bytes, index: int) -> int:
    """Clients move breakpoints and change system messages, so those are left out.

    Raises `ContextError` for an item that PrepareChat would refuse.
    """
    Outliner(api, NO_CONTROL_TOKENS).traits(data, f"body.{api.items_key}[{index}]")
    reading = api.read(decode_again(data), "body")
    return 0 if reading.role == "system" else hash((reading.role, *map(str, reading.texts)))
