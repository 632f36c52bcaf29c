"""The fields with which a client could remove or replace the prompt after we have prepared it."""

import re
from collections.abc import Iterator
from typing import Any

from ...apis import APIS
from ...apis.api import Api
from ...gateway.outcomes import no_directive

_PROMPT_KEYS = {key for api in APIS.values() for key in api.prompt_keys}
# Each of these renders the prompt anew, and can leave the system's part out.
_TEMPLATES = {"chat_template", "custom_prompt_dict"}
# By these we tell the client's own call from those that LiteLLM makes beside it.
_IDENTITY = {"litellm_call_id", "litellm_logging_obj", "proxy_server_request"}
# LiteLLM lays what is under these over the request, or over the body that it sends.
_LAID_OVER = (
    *("fallbacks", "context_window_fallbacks", "content_policy_fallbacks"),
    *("extra_body", "router_settings_override", "user_config", "config", "generationConfig"),
)
_NOT_FIELDS = re.compile("schema|format|kwargs|metadata", re.IGNORECASE)
_LOWER_CASE = {key.casefold(): key for key in _PROMPT_KEYS | _TEMPLATES}


def check_request(api: Api, data: dict[str, Any]) -> None:
    """Raises `Refused` for what no honest client needs: another API's prompt, or a template."""
    nested = list(_objects_in([data.get(key) for key in _LAID_OVER], api))
    for fields in (data, *nested):
        for key in fields.keys() - set(api.prompt_keys):
            if known := _LOWER_CASE.get(str(key).casefold()):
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
    """As `system`, `messages[0]` and `*.text` do."""
    first = re.match(r"\W*(\w*)", str(path))
    return not str(path)[:1].isalnum() or bool(first and first[1] in _PROMPT_KEYS)


def _objects_in(values: list[Any], api: Api) -> Iterator[dict[str, Any]]:
    """At any depth, but not inside a prompt or a schema, whose keys are the client's own."""
    while values:
        if isinstance(value := values.pop(), list):
            values += value
        elif isinstance(value, dict):
            yield value
            keys = (key for key in value if key not in api.keys and not _NOT_FIELDS.search(key))
            values += (value[key] for key in keys)
