"""Has the service prepare an HTTP request's body, or else add the directive alone."""

import asyncio
import time
from collections.abc import Mapping
from http import HTTPStatus

from ibex.context.v1 import context_pb2 as pb

from ...chat.values import PrepareRequest
from ...errors import ContextError, Reason
from ...gateway.counting import request_to_count
from ...gateway.outcomes import (
    Refused,
    check_directive_arrives,
    check_fallback,
    no_directive,
    other_route,
    refusal_for,
)
from ...gateway.paths import ChatPath
from ...service.calls import Call, Codec
from ...service.service import Service
from ...service.waiting import overloaded
from ...sources.lookups import combine
from ...telemetry.logs import log
from ...text import is_blank
from ..calls import note_failure
from ..mapping import DirectiveOnlyCodec, PrepareCodec
from .routes import Route

# Envoy has no deadline of its own in full duplex. Adding the directive alone gets as long again.
_SECONDS = 5


class Preparation:
    def __init__(self, service: Service, call: Call, route: Route, ids: Mapping[str, str]) -> None:
        self._service, self._call, self._options = service, call, route.options
        self._template, self._ids = route.template, ids
        self._route_name = route.name

    @property
    def has_stored_directive(self) -> bool:
        is_named = self._ids.get("agent_id") or self._template.agent_id
        is_given = self._template.HasField("directive")
        return bool(is_named and not is_given and self._service.has_directives)

    def check_other_route(self) -> None:
        """For a call that may generate text, and that we can't prepare. Raises `Refused`."""
        if self._options.refuses_other_routes(is_stored=self.has_stored_directive):
            raise other_route()
        log.warning("a call that we cannot prepare was passed on", route=self._route_name)

    async def run(self, path: ChatPath, body: str) -> pb.PrepareChatResponse:
        """Raises `Refused`."""
        request = self._request(path.api, path.model_for(body), body)
        if request.agent_id and not request.org_id:  # or its directive would not be looked up
            raise Refused(HTTPStatus.INTERNAL_SERVER_ERROR, "the gateway gave an agent, but no org")
        record = self._call.record
        try:
            reply = await self._prepare(request)
            record.gateway["outcome"] = "prepared"
        except ContextError as error:
            note_failure(error, record)
            is_stored = self.has_stored_directive and not request.HasField("directive")
            check_fallback(self._options, error, is_stored=is_stored)
            reply = await self._add_directive(request)
            record.gateway["outcome"] = "directive_only"
        directive = combine(record.lookups).directive or request.directive
        if not (is_blank(directive) or reply.directive_present):
            check_directive_arrives(PrepareRequest(api=path.api, body=body))
        return reply

    async def run_for_count(self, path: str, body: bytes) -> tuple[bytes, Mapping[str, str]]:
        """The body and headers to send. No model answers it, so on failure it goes as it came."""
        try:
            counted = request_to_count(path, body.decode())
            request = self._request(counted.api, counted.model, counted.body)
            reply = await self._ask(DirectiveOnlyCodec, request)
        except (ContextError, ValueError):
            return body, {}
        self._call.record.gateway["outcome"] = "directive_only"
        is_same = reply.body == counted.body
        return body if is_same else counted.wrap(reply.body).encode(), reply.headers

    def _request(self, api: str, model: str, body: str) -> pb.PrepareChatRequest:
        request = pb.PrepareChatRequest(model=model)
        request.MergeFrom(self._template)
        for name, value in self._ids.items():
            setattr(request, name, value)
        request.api, request.body = api, body
        return request

    async def _prepare(self, request: pb.PrepareChatRequest) -> pb.PrepareChatResponse:
        """An agent with no directive in the store is routine. `request` then gets an empty one."""
        lookups = self._call.record.lookups
        try:
            return await self._ask(PrepareCodec, request)
        except ContextError:
            outcomes = [one.outcome for one in lookups if one.source == "directive"]
            if outcomes != ["miss"] or request.directive_version_id:
                raise
        request.directive = ""
        lookups.clear()
        return await self._ask(PrepareCodec, request)

    async def _add_directive(self, request: pb.PrepareChatRequest) -> pb.PrepareChatResponse:
        if not request.directive:
            return pb.PrepareChatResponse(body=request.body)
        facts = self._call.record.facts  # of the failure, which is what the log should show
        try:
            return await self._ask(DirectiveOnlyCodec, request)
        except ContextError as error:
            is_bad_body = error.reason == Reason.INVALID_FIELD
            raise (no_directive(error) if is_bad_body else refusal_for(error)) from None
        finally:
            self._call.record.facts = facts

    async def _ask(
        self, codec: type[Codec], request: pb.PrepareChatRequest
    ) -> pb.PrepareChatResponse:
        self._call.deadline = time.monotonic() + _SECONDS
        try:
            async with asyncio.timeout(_SECONDS):
                reply = await self._service.work(self._call, codec, request.SerializeToString())
        except TimeoutError:
            raise overloaded("the request was not prepared in time") from None
        return pb.PrepareChatResponse.FromString(reply)
