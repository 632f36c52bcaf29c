"""Has the service prepare an HTTP request's body, or else add the directive alone."""

import asyncio
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from msgspec.structs import replace

from ibex.context.v1 import context_pb2 as pb

from ...base.limits import seconds_for
from ...base.text import is_blank
from ...errors import ContextError, Reason
from ...gateway.counting import request_to_count
from ...gateway.fallback import Fallback
from ...gateway.outcomes import (
    Refused,
    check_directive_arrives,
    directive_unavailable,
    other_route,
    response_headers,
)
from ...gateway.paths import ChatPath
from ...service.calls import Call, Codec, Parcel
from ...service.service import Service
from ...service.waiting import overloaded
from ...sources.lookups import combine
from ...telemetry.logs import log
from ..intake import note_failure
from ..mapping import DirectiveOnlyCodec, GatewayCodec, read_lookup_options, read_prepare_request
from .routes import Route

# Envoy has no deadline of its own in full duplex. Both of these grow with the body.
SECONDS, _FALLBACK_SECONDS = 8, 4
# For the fallback, when no worker can take it. With two threads, one slow body holds up no other.
_FALLBACKS = ThreadPoolExecutor(2)


class Prepared(NamedTuple):
    body: bytes
    headers: Mapping[str, str]
    directive_present: bool
    receipt: str = ""
    response_headers: Mapping[str, str] = {}


class Preparation:
    def __init__(
        self, service: Service, call: Call, route: Route, ids: Mapping[str, str], user_agent: str
    ) -> None:
        self._service, self._call = service, call
        self._options = route.options.for_client(user_agent)
        self._template, self._ids, self._route_name = route.template, ids, route.name

    @property
    def has_stored_directive(self) -> bool:
        is_named = self._ids.get("agent_id") or self._template.agent_id
        is_given = self._template.HasField("directive")
        return bool(is_named and not is_given and "directive" in self._service.sources)

    def check_other_route(self) -> None:
        """For a call that may generate text, and that we can't prepare. Raises `Refused`."""
        if self._options.refuses_other_routes(is_stored=self.has_stored_directive):
            raise other_route()
        if self._options.expects_directive or self.has_stored_directive:
            self._call.record.facts.directive = "absent"
        log.warning("a call that we cannot prepare was passed on", route=self._route_name)

    async def run(self, path: ChatPath, body: bytes) -> Prepared:
        """Raises `Refused`."""
        request = self._request(path.api, path.model_for(body))
        if request.agent_id and not request.org_id:  # or its directive would not be looked up
            raise Refused(HTTPStatus.INTERNAL_SERVER_ERROR, "the gateway gave an agent, but no org")
        record = self._call.record
        self._allow(SECONDS, body)
        self._call.via = replace(self._call.via, is_summary=path.is_summary)
        try:
            prepared = await self._ask(GatewayCodec, request, body)
            record.gateway["outcome"] = "prepared"
        except ContextError as error:
            note_failure(error, record)
            prepared = await self._add_directive(request, body, error)
            record.gateway["outcome"] = "directive_only"
        stored = combine(record.lookups).directive
        if self.has_stored_directive and stored is None:  # no reply could tell the client
            raise directive_unavailable()
        directive = stored or request.directive
        if not (is_blank(directive) or prepared.directive_present):
            check_directive_arrives(replace(read_prepare_request(request), body=body))
            directive = ""  # the provider has it, or the model takes none
        record.facts.note_directive(directive, is_present=prepared.directive_present)
        return prepared

    async def run_for_count(self, path: str, body: bytes) -> tuple[bytes, Mapping[str, str]]:
        """The body and headers to send. No model answers it, so on failure it goes as it came."""
        try:
            counted = request_to_count(path, body)
            request = self._request(counted.api, counted.model)
            self._allow(SECONDS, body)
            prepared = await self._ask(DirectiveOnlyCodec, request, counted.body)
        except (ContextError, ValueError):
            return body, {}
        self._call.record.gateway["outcome"] = "counted"
        is_same = prepared.body == counted.body
        return body if is_same else counted.wrap(prepared.body), prepared.headers

    def _request(self, api: str, model: str) -> pb.PrepareChatRequest:
        request = pb.PrepareChatRequest(model=model)
        request.MergeFrom(self._template)
        for name, value in self._ids.items():
            setattr(request, name, value)
        request.api, request.on_overflow = api, self._options.fields.get("on_overflow", "")
        return request

    async def _ask(
        self, codec: type[Codec], request: pb.PrepareChatRequest, body: bytes
    ) -> Prepared:
        try:
            async with asyncio.timeout(self._call.time_left()):
                sent = Parcel(request.SerializeToString(), body)
                answer = await self._service.work(self._call, codec, sent)
        except TimeoutError:
            raise overloaded("the request was not prepared in time") from None
        reply = pb.PrepareChatResponse.FromString(answer.message)
        headers = response_headers(reply) if reply.tokens_used else {}
        return Prepared(
            answer.body, dict(reply.headers), reply.directive_present, reply.receipt, headers
        )

    def _allow(self, seconds: float, body: bytes) -> None:
        self._call.deadline = time.monotonic() + seconds + seconds_for(len(body))

    async def _add_directive(
        self, request: pb.PrepareChatRequest, body: bytes, failure: ContextError
    ) -> Prepared:
        """The server's own process does it only for want of a worker: it slows every other call."""
        fallback = Fallback(self._options)
        fallback.check_allowed(failure, is_stored=self.has_stored_directive)
        looked_up = read_lookup_options(request).uses_stored_memories(
            request.org_id, request.agent_id, self._service.sources
        )
        plain = replace(read_prepare_request(request), body=body, via=self._call.via)
        plain = replace(plain, memories_looked_up=looked_up, team=request.team)
        self._allow(_FALLBACK_SECONDS, body)
        facts = self._call.record.facts  # of the failure, which is what the log should show
        try:
            if failure.reason != Reason.OVERLOADED:
                return await self._ask(DirectiveOnlyCodec, request, body)
            if fallback.is_needed(plain):
                in_a_thread = partial(asyncio.get_running_loop().run_in_executor, _FALLBACKS)
                async with asyncio.timeout(self._call.time_left()):
                    if done := await in_a_thread(fallback.run, plain):
                        return Prepared(*done)
        except TimeoutError:
            fallback.check_may_go_as_it_came(failure)
        except ContextError as error:
            fallback.check_may_go_as_it_came(error)
        finally:
            self._call.record.facts = facts
        return Prepared(body, {}, directive_present=False)
