"""One client's call, through all of its attempts.

LiteLLM hooks each attempt once a deployment is chosen, and again for each translation into another
API. The last form that we can foresee is prepared, since that is the one whose breakpoints reach
the provider.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from msgspec import structs

from ...apis import APIS, read_body
from ...apis.body import Json
from ...apis.claude import BINDING_BETA
from ...chat.directive_only import DirectiveOnly
from ...chat.options import refuses_overflow
from ...chat.values import PreparedChat, PrepareRequest, Via, body_as_text, body_like
from ...errors import ContextError
from ...gateway.error_formats import in_words_of
from ...gateway.fallback import Fallback
from ...gateway.options import GatewayOptions
from ...gateway.outcomes import (
    Refused,
    check_directive_arrives,
    other_route,
    response_headers,
)
from ...gateway.paths import chat_path, is_harmless
from .attempts import Attempt
from .call_types import API_OF_CALL, BY_PATH
from .deployments import Deployment
from .guardrails import with_memories_checked
from .overrides import disarm

log = logging.getLogger(__package__)

Prepare = Callable[..., Awaitable[PreparedChat[Json]]]

RECEIPT = "ibex_context_receipt"
"""Its key in the details that LiteLLM keeps of a call, and later gives its loggers."""

_TRANSLATING: ContextVar[Deployment | None] = ContextVar("translating", default=None)
"""The deployment of an attempt that is yet to be prepared. Attempts may run side by side."""


@dataclass(slots=True)
class ProxyRequest:
    call_type: str
    call_id: object
    key: Any
    options: GatewayOptions
    via: Via
    prepare: Prepare
    headers: Mapping[str, str] = field(default_factory=dict)
    """For the response."""
    refusal: Refused | None = None
    _prepared: list[tuple[str, Json]] = field(default_factory=list)
    """Each deployment's name, and the body that it was given."""

    def is_own(self, kwargs: Mapping[str, Any]) -> bool:
        """A guardrail's call to a model, for one, is not."""
        return kwargs.get("litellm_call_id") == self.call_id or "proxy_server_request" in kwargs

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """Surrounds what may raise `Refused`, which is only logged if the call is observed."""
        try:
            yield
        except Refused as refusal:
            if not self.options.observe_only:
                raise
            log.warning("ibex-context would have refused a request: %s", refusal.message)

    def check_other_route(self) -> None:
        if self.options.refuses_other_routes():
            raise other_route()
        log.warning("ibex-context cannot prepare this call type: %s", self.call_type)

    async def attempt(self, kwargs: dict[str, Any], call_type: str) -> None:
        """Edits `kwargs`, or raises `Refused`."""
        if self.refusal and self.refusal.status == HTTPStatus.SERVICE_UNAVAILABLE:
            raise self.refusal  # any other may not hold for this deployment
        self.refusal = None
        to_send = kwargs
        if self.options.observe_only:
            kwargs = dict(kwargs)  # every edit replaces a keyword, and changes no value in place
        attempt, deployment = (
            (self._by_path(kwargs), Deployment.of(kwargs))
            if call_type == BY_PATH
            else self._by_keywords(kwargs, API_OF_CALL.get(call_type))
        )
        if not (attempt and deployment):
            return
        # LiteLLM's own tool loops call again with what we have prepared.
        earlier = (body for name, body in self._prepared if name == deployment.name)
        if not any(map(attempt.extends, earlier)):
            await self._prepare(attempt, deployment, to_send)

    def _by_keywords(
        self, kwargs: dict[str, Any], api: str | None
    ) -> tuple[Attempt | None, Deployment | None]:
        is_clients_form = api == API_OF_CALL.get(self.call_type)
        deployment = Deployment.of(kwargs) if is_clients_form else _TRANSLATING.get()
        if not (api and deployment):
            return None, None
        if self.options.expects_directive:
            disarm(APIS[api], kwargs)
        if is_clients_form and deployment.translates(api):
            _TRANSLATING.set(deployment)
            # Its cache of responses would be keyed by a prompt with no directive or memories.
            kwargs["cache"] = {"no-cache": True, "no-store": True}
            return None, None
        _TRANSLATING.set(None)
        return Attempt(APIS[api], kwargs, None), deployment

    def _by_path(self, kwargs: dict[str, Any]) -> Attempt | None:
        path, holder = str(kwargs.get("endpoint")), "data" if kwargs.get("data") else "json"
        chat = chat_path(path) if isinstance(kwargs.get(holder), dict) else None
        if chat and chat.takes(body_as_text(kwargs[holder]).encode(errors="replace")):
            return Attempt(APIS[chat.api], kwargs, holder)
        if kwargs.get("method") != "GET" and not is_harmless(path):
            self.check_other_route()
        return None

    async def _prepare(
        self, attempt: Attempt, deployment: Deployment, to_send: dict[str, Any]
    ) -> None:
        if not self.options.observe_only:
            attempt.take_trailing_points(deployment)
        via = structs.replace(self.via, strips_betas=not deployment.passes_on(BINDING_BETA))
        api, has_memories = attempt.api.name, False
        fields = {"model": deployment.name, **self.options.fields, **attempt.hints(deployment)}
        details = getattr(to_send.get("litellm_logging_obj"), "model_call_details", {})
        details.pop(RECEIPT, None)  # an earlier attempt's
        try:
            # That is the model's own window, at which a client that compacts hears the provider.
            if not refuses_overflow(fields) and (limit := _own_limit(attempt, deployment)):
                fields["max_input_tokens"] = min(limit, fields.get("max_input_tokens") or limit)
            result = await self.prepare(via, attempt.body, api=api, **fields)
            body, headers, present = result.body, result.headers, result.directive_present
            self.headers, has_memories = response_headers(result), bool(result.memory_tokens)
            details[RECEIPT] = result.receipt
        except ContextError as error:
            log.warning("ibex-context did not prepare a request: %s", error)
            if not (fallback := self._fall_back(error, attempt, fields, via)):
                return
            sent, headers, present, details[RECEIPT] = fallback
            body = body_like(attempt.body, sent.decode())
        if self.options.expects_directive and not present:
            model: Any = {"model": fields["model"]}
            check_directive_arrives(PrepareRequest(api=api, body=body_as_text(body), options=model))
        if self.options.observe_only:
            if body != attempt.body:  # its thinking was made beside our edits
                attempt.kwargs = to_send
                attempt.write(body, headers)
            return
        if has_memories:
            delimiters = deployment.model.delimiters
            body = await with_memories_checked(body, self.key, attempt.kwargs, delimiters)
        attempt.write(body, headers)
        self._prepared.append((deployment.name, body))

    def _fall_back(
        self, failure: ContextError, attempt: Attempt, fields: Mapping[str, Any], via: Via
    ) -> DirectiveOnly | None:
        fallback = Fallback(self.options)
        try:
            fallback.check_allowed(failure)
        except Refused as refusal:  # a prompt that is too long, in the words of the client's API
            api = APIS.get(API_OF_CALL.get(self.call_type, ""))
            refusal.message = in_words_of(api.vendor if api else "amazon", refusal)
            raise
        try:
            text = body_as_text(attempt.body)
        except ContextError as error:
            fallback.check_may_go_as_it_came(error)
            return None
        options: Any = {name: value for name, value in fields.items() if value}
        team, may_have_store = options.get("team", ""), options.keys() & {"user_id", "agent_id"}
        request = PrepareRequest(
            api=attempt.api.name, body=text, options=options, via=via, team=team
        )
        return fallback.run(request, was_edited=bool(may_have_store) and not via.is_observed)


def _own_limit(attempt: Attempt, deployment: Deployment) -> int:
    if not deployment.limit(0):
        return 0
    layout = read_body(attempt.api.name, body_as_text(attempt.body), deployment.name)[2]
    return deployment.limit(layout.reply.tokens)
