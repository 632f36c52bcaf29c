"""Reads request bodies of any API, bare or in a wrapper that has `body`.

Bodies that extend one another are one conversation's requests. A body that stands alone, and has no
usage, is taken for a conversation's last request, and the earlier ones are worked out.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from ..apis import APIS, read_body
from ..apis.api import Api
from ..apis.body import Json, decode_again, inner, objects, string_at
from ..chat.outlining import Outliner
from ..errors import CommandError, ContextError
from ..gateway.paths import chat_path, is_harmless
from ..markup.control_tokens import NO_CONTROL_TOKENS
from .recordings import Recording, Request, Row, Rows, as_bytes, requests_up_to
from .usage import Usage, output_tokens


def recognises(row: Json) -> bool:
    """Other programs' sessions and traces have such keys too, but name no model and no role."""
    body = _body_in(row)
    for api in APIS.values():
        items = body.get(api.items_key)
        # Only Gemini's items may all lack a role.
        if any("role" in item or "contents" in body for item in objects(items)):
            return True
        if isinstance(items, list | str) and "model" in body:
            return True
    return False


def read(rows: Rows, api: str | None) -> Iterator[Recording]:
    """With no `api`, each body's is worked out."""
    recordings: list[Recording] = []
    ends: dict[int, tuple[Recording, Request]] = {}  # by the digest of a request's messages
    related: set[int] = set()
    shared: dict[bytes, bytes] = {}
    for row in rows:
        if (url := _url(row.value)) and is_harmless(url):
            continue
        try:
            own_api, request = _request(row, api)
            digests = list(_digests(own_api, request))
        except ContextError as error:
            raise CommandError(f"{row.where}: {error}") from None
        request.items = [shared.setdefault(data, data) for data in request.items]
        request.frame = shared.setdefault(request.frame, request.frame)
        recording, earlier = next((ends[d] for d in reversed(digests) if d in ends), (None, None))
        is_repeat = bool(digests) and digests[-1] in ends
        if recording and earlier and (not is_repeat or id(recording) in related):
            related.add(id(recording))
            if earlier is recording.requests[-1]:
                earlier.answer = request.items[len(earlier.items) :]
                recording.api = own_api  # a longer body has more signs of its API
                recording.requests.append(request)
            else:  # a branch, or another conversation with the same start
                recordings.append(recording := _recording(row, own_api, request))
                related.add(id(recording))
        else:
            recordings.append(recording := _recording(row, own_api, request))
        ends |= dict.fromkeys(digests[-1:], (recording, request))
    for recording in recordings:
        last = recording.requests[-1]
        recording.doubts = _doubts(recording.api, last)
        if id(recording) not in related and not last.usage:
            recording.requests = list(requests_up_to(last, recording.api))
        yield recording


def _recording(row: Row, api: Api, request: Request) -> Recording:
    return Recording(name=row.where, api=api, requests=[request])


def _body_in(row: Json) -> Json:
    body = row.get("body", row)
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):
            body = json.loads(body)
    return body if isinstance(body, dict) else {}


def _url(row: Json) -> str:
    return string_at(row, "url", "path") if "body" in row else ""


def _request(row: Row, api: str | None) -> tuple[Api, Request]:
    wrapper, value = row.value, _body_in(row.value)
    if not recognises(wrapper):
        raise CommandError(f"{row.where}: is not a request body of any API, as the others are")
    path = chat_path(_url(wrapper))
    model = string_at(value, "model", "modelId") or (path.model if path else "")
    model = model or string_at(wrapper, "model")
    named = api or (path.api if path and path.is_certain else string_at(wrapper, "api"))
    likely = [name for name in APIS if APIS[name].items_key in value]
    likely.sort(key=lambda name: not (name == "anthropic_messages" and "claude" in model))
    errors = []
    for name in [named] if named in APIS else likely:
        try:
            own_api, body, layout = read_body(name, as_bytes(value), model)
            for index, data in enumerate(layout.items):
                _check(own_api, data, f"body.{own_api.items_key}[{index}]")
        except ContextError as error:
            errors.append(error)
            continue
        body.set(own_api.items_key, [])
        usage = wrapper.get("usage") or inner(wrapper.get("response"), "usage")
        return own_api, Request(
            model=model,
            frame=body.encoded(),
            items=layout.items,
            usage=Usage.reported(usage),
            output_tokens=output_tokens(usage) or None,
        )
    raise errors[0]


@lru_cache(4096)
def _check(api: Api, data: bytes, path: str) -> None:
    """Raises `ContextError` for an item that PrepareChat would refuse."""
    Outliner(api, NO_CONTROL_TOKENS).outline(data, path)


def _digests(api: Api, request: Request) -> Iterator[int]:
    """Of each start of its messages. Clients move breakpoints, and change system messages."""
    digest = 0
    for data in request.items:
        if own := _digest(api, data):
            yield (digest := hash((digest, own)))


@lru_cache(4096)
def _digest(api: Api, data: bytes) -> int:
    reading = api.read(decode_again(data), "body")
    return 0 if reading.role == "system" else hash((reading.role, *map(str, reading.texts)))


def _doubts(api: Api, request: Request) -> list[str]:
    """If such a message is the assistant's, a request is missed."""
    places = [at for at, data in enumerate(request.items) if api.lacks_role(decode_again(data))]
    more = f" (and {len(places) - 1:,} more)" if len(places) > 1 else ""
    said = "body.{}[{}]{} has no known role, so the figures may be wrong"
    return [said.format(api.items_key, at, more) for at in places[:1]]
