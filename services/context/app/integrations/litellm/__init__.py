"""A LiteLLM proxy callback that sends each chat request through `PrepareChat`.

Name `ibex_context.integrations.litellm.handler` under `litellm_settings.callbacks`.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from hashlib import sha256
from http import HTTPStatus
from inspect import isawaitable
from types import SimpleNamespace
from typing import Any, cast
from uuid import uuid4

from fastapi import HTTPException
from litellm import ContextWindowExceededError
from litellm.integrations.custom_logger import CustomLogger
from litellm.litellm_core_utils.redact_messages import should_redact_message_logging
from msgspec import structs

from ...apis import APIS
from ...apis.body import Json, encode
from ...base.protocol import CREDENTIAL_KEY, VIA_KEY
from ...chat.values import PreparedChat, Via
from ...client import TLS
from ...client.gateways import GatewayClient
from ...errors import ContextError
from ...gateway.options import OPTION_TYPES, GatewayOptions
from ...gateway.outcomes import Refused
from ...gateway.paths import chat_path, is_harmless
from ...gateway.sessions import session_in
from ...memories import ScoredMemory
from .call_types import API_OF_CALL, BY_PATH, COMPACT, HARMLESS, RAW
from .overrides import check_request
from .requests import RECEIPT, ProxyRequest, log

__all__ = ["ContextHandler", "handler"]

# No field of a request can reach this, as it could anything that we kept in the request itself.
_CALL: ContextVar[ProxyRequest | None] = ContextVar("call", default=None)
_HOOKS = (
    "async_pre_call_hook",
    "async_post_call_failure_hook",
    "async_post_call_response_headers_hook",
)


class ContextHandler(CustomLogger):  # type: ignore[misc]
    """Subclass it to supply memories, or make one with other options."""

    def __init__(
        self,
        addr: str | None = None,
        *,
        token: str | None = None,
        tls: TLS | None = None,
        timeout: float | None = None,
        round_robin: bool = False,
        **defaults: Any,
    ) -> None:
        """`defaults` are any options. Metadata under `ibex_context` wins over them."""
        super().__init__()
        self._addr = addr or _setting("GRPC_ADDR") or "127.0.0.1:9092"
        self._token = token or _setting("GRPC_SERVICE_TOKEN").split(",")[0].strip() or None
        self._tls, self._timeout = tls, timeout or float(_setting("LITELLM_TIMEOUT_SECONDS") or 1)
        self._round_robin = round_robin or _is_on("LITELLM_ROUND_ROBIN")
        names = ("directive", "other_routes", "on_failure")
        self._defaults: dict[str, Any] = {
            name: _setting(f"LITELLM_{name.upper()}") or None for name in names
        }
        self._defaults |= {"observe_only": _is_on("LITELLM_OBSERVE_ONLY"), **defaults}
        self._options(None)  # so that a bad one stops start-up
        self._client: GatewayClient | None = None

    def __init_subclass__(cls) -> None:
        # LiteLLM calls only a hook that the handler's own class defines, not one that it inherits.
        for hook in _HOOKS:
            setattr(cls, hook, getattr(cls, hook))

    async def memories(self, key: Any, data: Mapping[str, Any]) -> Sequence[ScoredMemory]:
        """Override this to supply memories. `key` is LiteLLM's `UserAPIKeyAuth`."""
        return ()

    def owner(self, key: Any, data: Mapping[str, Any]) -> str | Awaitable[str | None] | None:
        """Override this, with `def` or `async def`, to say which user a call's memories are for.

        Only then do they stay in the conversation, since a key may serve many people.
        """
        return None

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: dict[str, Any], call_type: str
    ) -> dict[str, Any]:
        """Once for a call, before routing."""
        if call_type not in HARMLESS:
            try:
                await self._begin(user_api_key_dict, data, call_type)
            except Refused as refusal:
                raise HTTPException(refusal.status, refusal.message) from None
        return data

    async def async_pre_call_deployment_hook(
        self, kwargs: dict[str, Any], call_type: Any
    ) -> dict[str, Any]:
        """For each attempt, once its deployment is chosen."""
        name, call = getattr(call_type, "value", ""), _CALL.get()
        try:
            is_a_clients = name in API_OF_CALL and "proxy_server_request" in kwargs
            if not call and (is_a_clients or name == BY_PATH):  # a few routes skip the first hook
                call = await self._begin(_key_of(kwargs, name), kwargs, name)
            if call and call.is_own(kwargs):
                with call.refusing():
                    await call.attempt(kwargs, name)
        except Refused as refusal:
            if call:
                call.refusal = refusal
            if refusal.too_long:  # so that the router tries its fallbacks for that
                raise ContextWindowExceededError(refusal.message, "", "") from None
            # Any other status would be retried, and could put a healthy deployment on cooldown.
            raise HTTPException(HTTPStatus.BAD_REQUEST, refusal.message) from None
        return kwargs

    async def async_post_call_failure_hook(
        self, request_data: Any, original_exception: Any, *_: Any, **__: Any
    ) -> Any:
        """Gives a refusal its own status back. Some routes answer with the original exception."""
        if not ((call := _CALL.get()) and call.refusal):
            return None
        original_exception.status_code = call.refusal.status
        return HTTPException(call.refusal.status, call.refusal.message)

    async def async_post_call_response_headers_hook(self, *_: Any, **__: Any) -> dict[str, str]:
        call = _CALL.get()
        return dict(call.headers) if call and not call.options.observe_only else {}

    async def async_log_success_event(
        self, kwargs: dict[str, Any], response_obj: Any, start_time: Any, end_time: Any
    ) -> None:
        """LiteLLM calls it in the background, once the response has ended."""
        if not (receipt := kwargs.pop(RECEIPT, "")) or kwargs.get("cache_hit") or not self._client:
            return
        logged = kwargs.get("standard_logging_object") or {}
        usage = (logged.get("metadata") or {}).get("usage_object") or {}
        try:
            await self._client.report_usage(receipt, usage if usage.get("prompt_tokens") else None)
        except ContextError as error:
            log.warning("ibex-context did not take a call's usage: %s", error)

    def log_pre_api_call(self, model: str, messages: Any, kwargs: dict[str, Any]) -> None:
        _hide_the_body(kwargs)

    def log_post_api_call(self, kwargs: dict[str, Any], *_: Any, **__: Any) -> None:
        _hide_the_body(kwargs)

    async def _begin(self, key: Any, data: dict[str, Any], call_type: str) -> ProxyRequest:
        try:
            options = self._options(key).for_client(_header(data, "user-agent"))
        except ContextError as error:
            raise Refused(HTTPStatus.SERVICE_UNAVAILABLE, f"ibex_context.{error}") from None
        credential = sha256(str(getattr(key, "api_key", None) or uuid4()).encode()).hexdigest()
        via = Via(is_observed=options.observe_only, is_summary=call_type == COMPACT)
        prepare = partial(self._prepare, credential)
        call = ProxyRequest(call_type, data.get("litellm_call_id"), key, options, via, prepare)
        if call_type not in API_OF_CALL and call_type != BY_PATH:
            if not (call_type == RAW and _may_be_forwarded(key.request_route or "", data)):
                with call.refusing():
                    call.check_other_route()
            _CALL.set(call)
            return call
        if options.expects_directive and call_type != BY_PATH:
            with call.refusing():
                check_request(APIS[API_OF_CALL[call_type]], data)
        memories = await self._from_hook(self.memories, key, data, list)
        owner = await self._from_hook(self.owner, key, data, str)
        if options.fields.get("memories"):
            call.via = structs.replace(via, memories="fixed")
        elif type(self).memories is not ContextHandler.memories:
            call.via = structs.replace(via, memories="owned" if owner else "unowned")
        fields = {"request_id": call.call_id, "memories": memories, **options.fields}
        # No option names the user, since users may write their keys' metadata.
        fields["user_id"] = owner or getattr(key, "user_id", None)
        fields["team"] = getattr(key, "team_id", None) or self._defaults.get("team")
        fields["session_id"] = fields.get("session_id") or session_in(partial(_header, data))
        call.options = replace(options, fields=fields)
        _CALL.set(call)
        return call

    async def _from_hook(
        self, hook: Callable[..., Any], key: Any, data: Mapping[str, Any], kind: type
    ) -> Any:
        try:
            result = hook(key, data)
            if isawaitable(result):
                result = await asyncio.wait_for(result, self._timeout)
            return kind(result) if result else None
        except Exception as error:  # memories fail open, as the stores' do
            log.warning("ibex-context got no %s: %s", hook.__name__, type(error).__name__)
            return None

    async def _prepare(
        self, credential: str, via: Via, body: Json, api: str, **fields: Any
    ) -> PreparedChat[Json]:
        # A gRPC channel belongs to the event loop that it is made in.
        self._client = self._client or GatewayClient(
            self._addr,
            timeout=self._timeout,
            token=self._token,
            tls=self._tls,
            round_robin=self._round_robin,
        )
        metadata = {CREDENTIAL_KEY: credential, VIA_KEY: encode(via).decode()}
        return await self._client.prepare_for(metadata, body, api, cast(Any, fields))

    def _options(self, key: Any) -> GatewayOptions:
        """All from the operator. The request's own `metadata` is the end client's to write."""
        options = dict(self._defaults)
        for metadata in (key.team_metadata, key.metadata) if key else ():
            if isinstance(given := (metadata or {}).get("ibex_context"), Mapping):
                options |= given
        for name in options.keys() - OPTION_TYPES.keys():
            log.warning("ibex-context has no option %r", name)
            del options[name]
        # An empty directive stops a lookup, whose routine misses would fail the call.
        if options.get("directive") or not options.get("directive_version_id"):
            options["directive"] = str(options.get("directive") or "")
        try:
            return GatewayOptions.of(options)
        except ContextError as error:
            if not (key and options["observe_only"] is True):
                raise
            log.warning("ibex-context would have refused a request: %s", error)
            return GatewayOptions.of({"observe_only": True, "directive": ""})


def _hide_the_body(for_loggers: dict[str, Any]) -> None:
    """With messages turned off, LiteLLM still logs the body that it sent, memories and all."""
    if (more := for_loggers.get("additional_args")) and should_redact_message_logging(for_loggers):
        for_loggers["additional_args"] = more | {"complete_input_dict": {}}


def _header(data: Mapping[str, Any], name: str) -> str:
    headers = (data.get("proxy_server_request") or {}).get("headers") or {}
    return str(headers.get(name) or "")


def _setting(name: str) -> str:
    return os.environ.get(f"IBEX_CONTEXT_{name}", "")


def _is_on(name: str) -> bool:
    return _setting(name).lower() in ("1", "true")


def _key_of(kwargs: Mapping[str, Any], call_type: str) -> Any:
    """From only those fields that the proxy overwrites on such a route."""
    if call_type == BY_PATH:
        metadata = kwargs.get("litellm_metadata") or kwargs.get("metadata") or {}
        return metadata.get("user_api_key_auth")
    given = kwargs.get("metadata") or {}
    own = {name: given.get(f"user_api_key_{name}") for name in ("metadata", "user_id", "team_id")}
    return SimpleNamespace(**own, team_metadata=None, api_key=given.get("user_api_key"))


def _may_be_forwarded(path: str, data: Mapping[str, Any]) -> bool:
    """We are not told a forwarded call's method. A read has no body, but nor does a socket."""
    has_body = any(not key.startswith(("litellm_", "_", "metadata")) for key in data)
    is_socket = any(word in path.lower() for word in ("realtime", "live", "bidi"))
    return is_harmless(path) or not (has_body or is_socket or chat_path(path))


handler = ContextHandler()
