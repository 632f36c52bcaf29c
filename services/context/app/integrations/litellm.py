"""A LiteLLM proxy callback that sends each chat request through `PrepareChat`.

Name `ibex_context.integrations.litellm.handler` under `litellm_settings.callbacks`.
"""

import asyncio
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import HTTPException
from litellm.integrations.custom_logger import CustomLogger

from ..apis import APIS
from ..chat.uncounted import inject_only
from ..chat.values import PreparedChat, PrepareRequest, body_as_text, body_like
from ..client import TLS, AsyncClient
from ..client.requests import PrepareFields
from ..errors import ContextError
from ..memories import ScoredMemory
from ..tokens.models import ModelTable

__all__ = ["ContextHandler", "handler"]

_log = logging.getLogger(__name__)

_API_OF_CALL = {
    "acompletion": "openai_chat",
    "completion": "openai_chat",
    "aresponses": "openai_responses",
    "responses": "openai_responses",
    "anthropic_messages": "anthropic_messages",
}


class ContextHandler(CustomLogger):  # type: ignore[misc]
    """Subclass it to supply memories, or make one with other options."""

    def __init__(
        self,
        addr: str | None = None,
        *,
        token: str | None = None,
        tls: TLS | None = None,
        timeout: float | None = None,
        **defaults: Any,
    ) -> None:
        """`defaults` are `AsyncClient.prepare`'s options. Metadata under `ibex_context` wins."""
        super().__init__()
        self._addr = addr or _setting("GRPC_ADDR") or "127.0.0.1:9092"
        self._token = token or _setting("GRPC_SERVICE_TOKEN").split(",")[0].strip() or None
        self._tls, self._timeout = tls, timeout or float(_setting("LITELLM_TIMEOUT_SECONDS") or 1)
        self._defaults = {"directive": _setting("LITELLM_DIRECTIVE") or None, **defaults}
        self._models = ModelTable(encodings=())
        self._client: AsyncClient | None = None

    def __init_subclass__(cls) -> None:
        # LiteLLM calls only a hook that the handler's own class defines, not one that it inherits.
        cls.async_pre_call_hook = cls.async_pre_call_hook  # type: ignore[method-assign]

    async def memories(self, key: Any, data: Mapping[str, Any]) -> Sequence[ScoredMemory]:
        """Override this to supply memories. `key` is LiteLLM's `UserAPIKeyAuth`."""
        return ()

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: dict[str, Any], call_type: str
    ) -> dict[str, Any]:
        if call_type not in _API_OF_CALL:
            return data
        api, key = _API_OF_CALL[call_type], user_api_key_dict
        body = _provider_body(api, data)
        options = {"model": self._real_model(data.get("model"), key), **self._options(key)}
        try:
            prepared = await self._prepare(body, api, options, key, data)
        except ContextError as error:
            _log.warning("ibex-context did not prepare a request: %s", error)
            if options.get("directive_version_id") and not options["directive"]:
                raise HTTPException(503, "the directive for this key is not available") from None
            if not options["directive"]:
                return data
            new_body, headers = _with_directive_alone(body, api, options)
        else:
            new_body, headers = prepared.body, prepared.headers
        for name in body.keys() - new_body.keys():
            del data[name]
        data.update(new_body)
        _add_headers(data, headers)
        return data

    async def _prepare(
        self, body: dict[str, Any], api: str, options: Any, key: Any, data: Mapping[str, Any]
    ) -> PreparedChat[dict[str, Any]]:
        try:
            memories = await asyncio.wait_for(self.memories(key, data), self._timeout)
        except Exception as error:  # memories fail open, as the stores' do
            _log.warning("ibex-context got no memories: %s", type(error).__name__)
            memories = ()
        # A gRPC channel belongs to the event loop that it is made in.
        self._client = self._client or AsyncClient(
            self._addr, timeout=self._timeout, token=self._token, tls=self._tls
        )
        fields = {"request_id": data.get("litellm_call_id"), "memories": memories, **options}
        return await self._client.prepare(body, api=api, **fields)

    def _options(self, key: Any) -> dict[str, Any]:
        """All from the operator. The request's own `metadata` is the end client's to write."""
        options = dict(self._defaults)
        for metadata in (key.team_metadata, key.metadata):
            if isinstance(given := (metadata or {}).get("ibex_context"), Mapping):
                options |= given
        for name in options.keys() - PrepareFields.__annotations__.keys():
            _log.warning("ibex-context has no option %r", name)
            del options[name]
        # An empty directive stops a lookup, whose routine misses would fail the call.
        if options.get("directive") or not options.get("directive_version_id"):
            options["directive"] = str(options.get("directive") or "")
        return options

    def _real_model(self, alias: object, key: Any) -> str:
        """Of the deployments that the router may choose, the one with the smallest window."""
        from litellm.proxy.proxy_server import llm_router  # it changes when the config is reloaded

        name = alias if isinstance(alias, str) else ""
        found = llm_router.get_model_list(name, key.team_id) if llm_router else None
        names = [
            (one.get("model_info") or {}).get("base_model") or one["litellm_params"]["model"]
            for one in found or ()
        ]
        return min(names, key=lambda one: self._models.resolve(one).window or 2**31, default=name)


def _setting(name: str) -> str:
    return os.environ.get(f"IBEX_CONTEXT_{name}", "")


def _provider_body(api: str, data: dict[str, Any]) -> dict[str, Any]:
    adapter = APIS[api]
    prompt_keys = [key for key in (adapter.items_key, adapter.system_key) if key]
    # LiteLLM lays `extra_body` over the request later, which would let a client undo the directive.
    if isinstance(extra := data.get("extra_body"), dict):
        data.update({key: extra.pop(key) for key in prompt_keys if key in extra})
    return {key: data[key] for key in adapter.keys if key in data}


def _with_directive_alone(
    body: dict[str, Any], api: str, options: Any
) -> tuple[dict[str, Any], Mapping[str, str]]:
    given: Any = {name: value for name, value in options.items() if value}
    try:
        text, headers = inject_only(PrepareRequest(api=api, body=body_as_text(body), options=given))
        return body_like(body, text), headers
    except ContextError as error:
        raise HTTPException(
            400, f"the directive cannot be added to this request: {error}"
        ) from None


def _add_headers(data: dict[str, Any], headers: Mapping[str, str]) -> None:
    """LiteLLM keeps headers in three places, and a later one replaces an earlier one's value."""
    if not headers:
        return
    scoped = data.get("provider_specific_header") or []
    data["extra_headers"] = dict(data.get("extra_headers") or {})
    places = [data.get("headers") or {}, data["extra_headers"]]
    places += [one["extra_headers"] for one in (scoped if isinstance(scoped, list) else [scoped])]
    for name, value in headers.items():
        holders = [(place, key) for place in places for key in place if key.lower() == name]
        values = [one.strip() for place, key in holders for one in place[key].split(",")]
        for place, key in holders or [(data["extra_headers"], name)]:
            place[key] = ",".join(dict.fromkeys([*values, value]))


handler = ContextHandler()
