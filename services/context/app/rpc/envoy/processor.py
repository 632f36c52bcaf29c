"""Where Envoy's stream for an HTTP request arrives: choose its route, and decide what it is."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from hashlib import sha256
from http import HTTPStatus
from typing import Any, cast
from urllib.parse import parse_qs, unquote

import grpc

from ibex.extproc.v1 import ext_proc_pb2 as envoy

from ...base.limits import seconds_for
from ...base.text import as_id
from ...chat.values import Via
from ...errors import ContextError
from ...gateway.compression import ENCODINGS, decompressed
from ...gateway.counting import counts_tokens
from ...gateway.outcomes import Refused, refusal_for
from ...gateway.paths import ChatPath, chat_path, is_harmless
from ...gateway.sessions import session_in
from ...service.calls import Call, Parcel
from ...service.service import Service
from ...telemetry.logs import log
from ...telemetry.record import CallRecord
from ..intake import Context, Intake, note_failure
from ..status import refuse
from .access_log import AccessLogCodec
from .preparing import SECONDS, Preparation
from .reloading import RoutesFile
from .stream import AnsweredByEnvoy, Stream

SERVICE, METHOD = "envoy.service.ext_proc.v3.ExternalProcessor", "Process"

_ACCESS_LOG = "/envoy.service.accesslog.v3.AccessLogService/StreamAccessLogs"
_UPLOAD_SECONDS = 120
_READS = ("GET", "HEAD", "OPTIONS", "DELETE")
_NOT_ONLY_A_READ = ("upgrade", ":protocol", "x-http-method-override")
_IDS = {
    "org_id": "x-ibex-context-org-id",
    "agent_id": "x-ibex-context-agent-id",
    "user_id": "x-ibex-context-user-id",
    "team": "x-ibex-context-team",
}
_CREDENTIALS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")

_Rest = Callable[[], Awaitable[None]]
"""What remains to do for a stream once its request has been dealt with."""


class Processor(grpc.GenericRpcHandler):
    def __init__(self, service: Service, intake: Intake, file: RoutesFile) -> None:
        self._service, self._intake, self._file = service, intake, file
        self._handlers = {
            f"/{SERVICE}/{METHOD}": grpc.stream_stream_rpc_method_handler(
                self._handle,
                envoy.ProcessingRequest.FromString,
                envoy.ProcessingResponse.SerializeToString,
            ),
            _ACCESS_LOG: grpc.stream_unary_rpc_method_handler(self._read_access_log),
        }

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        return self._handlers.get(details.method)

    async def _read_access_log(self, _: object, context: Context) -> bytes:
        """The stream lasts for as long as Envoy does, so each batch is a call of its own."""
        try:
            self._intake.check_token(context)
        except ContextError as error:
            log.warning("some responses' usage was lost", reason=error.reason)
            await refuse(context, error)
        while isinstance(batch := await context.read(), bytes):
            call = Call(CallRecord(METHOD), size=len(batch))
            try:
                await self._service.work(call, AccessLogCodec, Parcel(b"", batch))
                self._intake.reporter.add_usage(call.record.facts.billed)
            except ContextError as error:
                log.warning("some responses' usage was lost", reason=error.reason)
            finally:
                self._service.release(call)
        return b""

    async def _handle(self, _: object, context: Context) -> None:
        call = await self._intake.begin(CallRecord(METHOD, service=SERVICE), context)
        call.peer = ""
        try:
            with self._intake.reporting(call, context):
                rest = await self._answer(call, context)
        except ContextError as error:
            await refuse(context, error.with_traceback(None))
        # The stream stays open while the model answers, and holds nothing.
        self._service.release(call)
        if rest:
            await rest()

    async def _answer(self, call: Call, context: Context) -> _Rest | None:
        stream, metadata = Stream(context), cast(Any, context.invocation_metadata())
        try:
            await stream.open()
            if request_id := stream.header("x-request-id"):
                call.record.header_ids.setdefault("request_id", as_id(request_id))
            rest: _Rest | None = await self._forward(call, stream, dict(metadata))
        except Refused as refusal:
            call.record.gateway |= {"outcome": "refused", "http_status": int(refusal.status)}
            await stream.refuse(refusal)
            rest = None
        except AnsweredByEnvoy:
            call.record.gateway["outcome"] = "answered_by_envoy"
            rest = stream.leave_alone
        except (asyncio.CancelledError, GeneratorExit):
            if call.record.gateway.get("outcome") == "passed":
                call.record.gateway["outcome"] = "abandoned"
            raise
        return stream.leave_alone if stream.is_observed else rest

    async def _forward(self, call: Call, stream: Stream, metadata: Mapping[str, str]) -> _Rest:
        name = metadata.get("x-ibex-context-route")
        listed = self._file.find(name or stream.route_name)
        route = listed or self._file.default_for(stream.route_name)
        call.record.gateway |= {"route": route.name, "outcome": "passed"}
        if route.options.observe_only:
            stream.is_observed = call.record.gateway["observe_only"] = True
        call.via = Via(
            route=route.name,
            credential=_credential(stream),
            is_observed=stream.is_observed,
            memories="fixed" if route.template.memories else "",
        )
        if name and not listed:
            raise Refused(HTTPStatus.INTERNAL_SERVER_ERROR, "the gateway named an unknown route")
        ids = {field: metadata[key] for field, key in _IDS.items() if metadata.get(key)}
        ids["session_id"] = route.template.session_id or session_in(stream.header)
        stream.withhold(ids.get("user_id", ""))
        preparation = Preparation(self._service, call, route, ids, stream.header("user-agent"))
        path, is_post = stream.header(":path"), stream.header(":method") == "POST"
        if is_post and is_harmless(path) and counts_tokens(path) and stream.has_readable_body:
            body = await self._read_body(call, stream)
            counted, headers = await preparation.run_for_count(path, body)
            await stream.send_body(counted, headers, is_same=counted == body)
            return partial(stream.follow, {}, self._intake.closing)
        if stream.header("upgrade") and chat_path(path):  # told so, an agent falls back at once
            raise Refused(HTTPStatus.UPGRADE_REQUIRED, "this gateway takes HTTP, and no WebSocket")
        if _is_read(stream) or is_harmless(path):
            return stream.leave_alone
        if not (is_post and (chat := chat_path(path))):
            preparation.check_other_route()
            return stream.leave_alone
        chat = chat._replace(is_chatgpts=bool(stream.header("chatgpt-account-id")))
        headers = await self._send_prepared(call, stream, chat, preparation)
        return partial(stream.follow, headers, self._intake.closing)

    async def _send_prepared(
        self, call: Call, stream: Stream, chat: ChatPath, preparation: Preparation
    ) -> Mapping[str, str]:
        """Returns the headers for the response."""
        if stream.encoding not in ("", *ENCODINGS):
            message = f"the body is compressed, and not with {' or '.join(ENCODINGS)}"
            raise Refused(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
        body = await self._read_body(call, stream)
        if not chat.takes(body):
            preparation.check_other_route()
            await stream.send_body(body, {}, is_same=True)
            return {}
        prepared = await preparation.run(chat, body)
        is_observed, is_same = stream.is_observed, prepared.body == body
        stream.receipt = prepared.receipt
        del body  # the reply has taken its place in the bound on memory
        await stream.send_body(prepared.body, prepared.headers, is_same=is_same)
        return {} if is_observed else prepared.response_headers

    async def _read_body(self, call: Call, stream: Stream) -> bytes:
        service, body, size = self._service, b"", stream.body_size
        call.deadline = time.monotonic() + SECONDS + seconds_for(size)  # to find room for it
        try:
            if stream.has_body:
                async with (
                    service.expecting(call, size),
                    asyncio.timeout(_UPLOAD_SECONDS),
                ):
                    body = await stream.read_body(partial(service.note_arrived, call))
            if stream.encoding:
                body = await self._decompress(call, body, stream.encoding)
        except TimeoutError:
            raise Refused(HTTPStatus.REQUEST_TIMEOUT, "the body was sent too slowly") from None
        except ContextError as error:
            raise refusal_for(note_failure(error, call.record)) from None
        finally:
            call.deadline = math.inf
        if not body:
            raise Refused(HTTPStatus.BAD_REQUEST, "the body is empty")
        return body

    async def _decompress(self, call: Call, body: bytes, encoding: str) -> bytes:
        chunks, size = [], 0
        async for chunk in decompressed(body, encoding):
            chunks.append(chunk)
            self._service.note_arrived(call, size := size + len(chunk))
        return b"".join(chunks)


def _credential(stream: Stream) -> str:
    """A digest of all that could be one."""
    query = parse_qs(stream.header(":path").partition("?")[2])
    # AWS signs each request anew, and names the key ahead of the signature.
    values = [stream.header(name).partition(", SignedHeaders=")[0] for name in _CREDENTIALS]
    return sha256(repr([values, query.get("key"), query.get("access_token")]).encode()).hexdigest()


def _is_read(stream: Stream) -> bool:
    """Google's servers also take the method from a header, or from the query."""
    query = stream.header(":path").partition("?")[2]
    says_more = "httpmethod" in unquote(query).lower() or any(map(stream.header, _NOT_ONLY_A_READ))
    return stream.header(":method") in _READS and not says_more
