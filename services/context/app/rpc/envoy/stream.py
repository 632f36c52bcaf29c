"""One HTTP request's events, in either of the body modes that give us a whole body.

Buffered, Envoy sends the body once we have answered the headers, and sends the original on if we
leave. In full duplex it sends on only what we give back, so leaving early would cut a body short.
"""

import asyncio
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from typing import Any

from ibex.extproc.v1 import ext_proc_pb2 as envoy

from ...apis.body import encode
from ...gateway.compression import ENCODINGS
from ...gateway.error_formats import error_reply
from ...gateway.outcomes import Refused, joined
from ..intake import Context
from ..wire import malformed
from .access_log import NAMESPACE

_BUFFERED, _DUPLEX = envoy.BODY_MODE_BUFFERED, envoy.BODY_MODE_FULL_DUPLEX_STREAMED
_FILTER, _OVERWRITE = "envoy.filters.http.ext_proc", 2
_ENCODED = ("content-encoding",)
# HTTP's and the providers' own, which may have a user's id as their value by chance, or as a key.
_NEEDED = re.compile(
    r":|content-|accept|user-agent|authorization|(x-|x-goog-)?api-key|x-goog-user-project"
    r"|x-amz-|x-stainless-|x-codex-|anthropic-|openai-|chatgpt-"
)
_CHUNK_BYTES = 64 * 1024


class AnsweredByEnvoy(Exception):  # noqa: N818
    """Envoy, or a filter ahead of ours, has made a reply of its own, such as a 401 or a 413."""


class Stream:
    def __init__(self, context: Context) -> None:
        self._context, self._has_trailers = context, False
        self.is_observed = False
        """If so, nothing is changed or refused, and `leave_alone` must follow whatever happens."""
        self._unanswered: deque[envoy.ProcessingRequest] = deque()
        self._withheld: list[str] = []
        self.receipt = ""
        """It goes with the next answer, and comes back in the access log."""

    async def open(self) -> None:
        """Reads the request's headers."""
        first = await self._read_event()
        # Older versions don't say. A part of a body is then refused, since it is not valid JSON.
        config = first.protocol_config
        self._mode = config.request_body_mode if first.HasField("protocol_config") else _BUFFERED
        self._echoes_response = config.response_body_mode == _DUPLEX
        self._unanswered.append(first)
        self._check_not_answered(first)
        if not first.HasField("request_headers"):
            raise malformed("must start with the request's headers")
        self._headers = first.request_headers
        self.has_body = not first.request_headers.end_of_stream
        self.route_name = first.attributes[_FILTER].fields["xds.route_name"].string_value

    @property
    def encoding(self) -> str:
        """How its body is compressed, if it is."""
        return self.header("content-encoding").strip().lower().replace("identity", "")

    @property
    def has_readable_body(self) -> bool:
        is_whole = self.has_body and self._mode in (_BUFFERED, _DUPLEX)
        return is_whole and self.encoding in ("", *ENCODINGS)

    def header(self, name: str) -> str:
        return _header(self._headers, name)

    def withhold(self, user_id: str) -> None:
        """Keeps from the provider any header by which the gateway has named this user."""
        names = {one.key.lower() for one in self._headers.headers.headers} if user_id else ()
        self._withheld = [n for n in names if not _NEEDED.match(n) and self.header(n) == user_id]

    @property
    def body_size(self) -> int:
        """0 if the client has not said."""
        length = self.header("content-length")
        return int(length[:9]) if length.isdecimal() else 0

    async def read_body(self, note_arrived: Callable[[int], None]) -> bytes:
        """`note_arrived` is told how many bytes we hold, and may raise."""
        if self._mode not in (_BUFFERED, _DUPLEX):
            rule = "request_body_mode must be BUFFERED or FULL_DUPLEX_STREAMED"
            raise Refused(HTTPStatus.INTERNAL_SERVER_ERROR, f"the gateway's {rule}")
        if self._mode == _BUFFERED:
            await self._answer(self._unanswered.pop(), {})
        chunks, size = list[bytes](), 0
        while True:
            event = await self._read_event()
            if self.is_observed:
                self._unanswered.append(event)
            elif _header(event.response_headers, ":status") == "413":  # Envoy's own is plain text
                message = "the body is over the gateway's limit"
                raise Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
            self._check_not_answered(event)
            self._has_trailers = event.HasField("request_trailers")
            if not (self._has_trailers or event.HasField("request_body")):
                raise malformed("must send the request's body")
            chunks.append(event.request_body.body)
            note_arrived(size := size + len(chunks[-1]))
            if self._mode == _BUFFERED or self._has_trailers or event.request_body.end_of_stream:
                return b"".join(chunks)

    async def send_body(self, body: bytes, headers: Mapping[str, str], *, is_same: bool) -> None:
        """It is not compressed. `headers` are joined to the request's own.

        An observed body differs only if its thinking was made beside our edits, and needs that.
        """
        if self.is_observed and is_same:
            return
        self.is_observed = False
        whole = {name: joined(self.header(name), value) for name, value in headers.items()}
        if self._mode == _BUFFERED:
            edits = _setting(whole | {"content-length": str(len(body))}, but=_ENCODED)
            await self._write(request_body={"response": edits | {"body_mutation": {"body": body}}})
            return
        edits = _setting(whole, but=[*_ENCODED, *self._withheld])
        await self._write(request_headers={"response": edits})
        for start in range(0, len(body), _CHUNK_BYTES):
            is_end = start + _CHUNK_BYTES >= len(body) and not self._has_trailers
            await self._write(request_body=_chunk(body[start : start + _CHUNK_BYTES], is_end))
        if self._has_trailers:
            await self._write(request_trailers={})

    async def refuse(self, refusal: Refused) -> None:
        if self.is_observed:
            return
        headers, body = error_reply(self.header(":path"), self.header("anthropic-version"), refusal)
        edits = _setting(headers)["header_mutation"]
        status = {"code": int(refusal.status)}
        await self._write(
            immediate_response={"status": status, "headers": edits, "body": encode(body)}
        )

    async def leave_alone(self) -> None:
        """Lets the request and its response through as they are."""
        while self._unanswered:
            await self._answer(self._unanswered.popleft(), {})
        if self._mode == _DUPLEX or self._echoes_response:
            await self._echo({})

    async def follow(self, headers: Mapping[str, str], closing: asyncio.Event) -> None:
        """Adds `headers` to the response, unless the server stops before the model answers."""
        if self._echoes_response:
            await self._echo(headers)
            return
        tasks = [asyncio.create_task(one) for one in (self._echo(headers), closing.wait())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()

    async def _echo(self, headers: Mapping[str, str]) -> None:
        """Until Envoy ends the stream, or needs us no more."""
        while isinstance(event := await self._context.read(), envoy.ProcessingRequest):
            await self._answer(event, headers)
            if event.HasField("response_headers") and not self._echoes_response:
                return

    async def _answer(self, event: envoy.ProcessingRequest, headers: Mapping[str, str]) -> None:
        """The response gains `headers`, and the request loses those that are withheld."""
        kind = str(event.WhichOneof("request"))
        if kind == "response_headers":
            await self._write(response_headers={"response": _setting(headers)})
        elif kind == "request_headers":
            await self._write(request_headers={"response": _setting({}, but=self._withheld)})
        elif kind == "request_body" and self._mode == _DUPLEX:
            chunk = event.request_body
            await self._write(request_body=_chunk(chunk.body, chunk.end_of_stream))
        elif kind == "response_body" and self._echoes_response:
            chunk = event.response_body
            await self._write(response_body=_chunk(chunk.body, chunk.end_of_stream))
        else:
            await self._write(**{kind: {}})

    def _check_not_answered(self, event: envoy.ProcessingRequest) -> None:
        if event.HasField("response_headers"):
            self._unanswered = deque([event])  # the request goes no further
            raise AnsweredByEnvoy

    async def _read_event(self) -> envoy.ProcessingRequest:
        if not isinstance(event := await self._context.read(), envoy.ProcessingRequest):
            raise asyncio.CancelledError  # the client has gone
        return event

    async def _write(self, **answer: Any) -> None:
        if self.receipt:
            answer["dynamic_metadata"], self.receipt = {NAMESPACE: {"receipt": self.receipt}}, ""
        await self._context.write(envoy.ProcessingResponse(**answer))


def _header(event: envoy.HttpHeaders, name: str) -> str:
    found = (one for one in event.headers.headers if one.key.lower() == name)
    return ",".join(one.raw_value.decode("latin-1") or one.value for one in found)


def _setting(headers: Mapping[str, str], but: Sequence[str] = ()) -> dict[str, Any]:
    values = (
        {"key": name, "raw_value": value.encode("latin-1")} for name, value in headers.items()
    )
    options = [{"header": value, "append_action": _OVERWRITE} for value in values]
    return {"header_mutation": {"set_headers": options, "remove_headers": but}}


def _chunk(data: bytes, is_end: bool) -> dict[str, Any]:
    streamed = {"streamed_response": {"body": data, "end_of_stream": is_end}}
    return {"response": {"body_mutation": streamed}}
