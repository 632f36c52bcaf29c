"""The fields with which a client could remove or replace the prompt after we have prepared it."""

import re
from collections.abc import Iterator
from typing import Any

from ...apis import APIS
from ...apis.api import Api
from ...apis.body import objects
from ...gateway.outcomes import no_directive

_PROMPT_KEYS = {key for api in APIS.values() for key in api.prompt_keys}
# Each of these renders the prompt anew, and can leave the system's part out.
_TEMPLATES = {"chat_template", "custom_prompt_dict"}
# By these we tell the client's own call from those that LiteLLM makes beside it.
_IDENTITY = {"litellm_call_id", "litellm_logging_obj", "proxy_server_request"}
# LiteLLM lays the fields of these over the body that it sends,
_OVER_THE_BODY = ("extra_body", "config", "generationConfig")
# and those of objects at various depths in these over the request.
_OVER_THE_REQUEST = (
    *("fallbacks", "context_window_fallbacks", "content_policy_fallbacks"),
    *("router_settings_override", "user_config"),
)
_IN_A_PROMPT = {"", "role", "type", "content", "parts", "text", *_PROMPT_KEYS}
_LOWER_CASE = {key.casefold(): key for key in _PROMPT_KEYS | _TEMPLATES}


def check_request(api: Api, data: dict[str, Any]) -> None:
    """Raises `Refused` for another API's prompt, a template, or a call's identity."""
    nested = list(_laid_over(data, api))
    for fields in (data, *nested):
        for key in fields.keys() - set(api.prompt_keys):
            if fields[key] is not None and (known := _LOWER_CASE.get(str(key).casefold())):
                raise no_directive(f"`{known}` could take its place")
    for key in (key for fields in nested for key in _IDENTITY & fields.keys()):
        raise no_directive(f"`{key}` is not the client's to set")


def disarm(api: Api, kwargs: dict[str, Any]) -> None:
    """Makes what we prepare the last word on the prompt. Nothing that was passed in is changed."""
    if isinstance(extra := kwargs.get("extra_body"), dict):
        kwargs.update({key: extra[key] for key in api.prompt_keys if key in extra})
        left_out = (*api.prompt_keys, "extra_body")
        kwargs["extra_body"] = {key: value for key, value in extra.items() if key not in left_out}
    if paths := kwargs.get("additional_drop_params"):
        paths = paths if isinstance(paths, list) else [paths]
        kwargs["additional_drop_params"] = [path for path in paths if not _reaches_prompt(path)]


def _reaches_prompt(path: object) -> bool:
    """As `system`, `messages[0]` and `*.text` do, and `system[*].cache_control` does not."""
    names = re.findall(r"[A-Za-z_]\w*", str(path)) or [""]
    starts_there = names[0] in _PROMPT_KEYS or not str(path)[:1].isalpha()
    return starts_there and names[-1] in _IN_A_PROMPT


def _laid_over(data: dict[str, Any], api: Api) -> Iterator[dict[str, Any]]:
    requests, pending = [data], [data.get(key) for key in _OVER_THE_REQUEST]
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += value
        elif isinstance(value, dict):
            requests.append(value)
            pending += (value[key] for key in value.keys() - {*api.keys, *_OVER_THE_BODY})
    yield from requests[1:]
    yield from objects([request.get(key) for request in requests for key in _OVER_THE_BODY])
