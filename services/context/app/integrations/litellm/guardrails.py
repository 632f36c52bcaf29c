"""Shows a prepared body's memories to the pre-call guardrails, which ran before it had any."""

import asyncio
import html
import logging
import re
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import litellm

from ...apis.api import message_role
from ...apis.body import Json
from ...markup.control_tokens import ControlTokens

log = logging.getLogger(__package__)

_BLOCK = re.compile(r'(<ibex_memory nonce="[^<>]*>\n)([^<]*)(\n</ibex_memory>)')
_BETWEEN = "\n\n[next note]\n\n"


async def with_memories_checked(
    body: Json, key: Any, kwargs: Mapping[str, Any], delimiters: ControlTokens
) -> Json:
    """A memory goes on as the guardrails rewrite it, and not at all if they refuse it or fail."""
    if not any(hasattr(one, "guardrail_name") for one in litellm.callbacks):
        return body
    verdicts: dict[str, str] = {}
    _edited(body, lambda block: verdicts.setdefault(block[2], ""))
    texts = list(map(html.unescape, verdicts))
    if (checked := await _checked(texts, key, kwargs)) is None:  # so find out which
        each = await asyncio.gather(*(_checked([text], key, kwargs) for text in texts))
        checked = [one[0] if one else "" for one in each]
        log.warning("ibex-context left out memories for a guardrail: %d", checked.count(""))
    for old, text, new in zip(list(verdicts), texts, checked, strict=True):
        verdicts[old] = old if new == text else delimiters.escape(html.escape(new, quote=False))
    edited: Json = _edited(body, lambda b: f"{b[1]}{new}{b[3]}" if (new := verdicts[b[2]]) else "")
    return edited


def _edited(value: Any, edit: Callable[[re.Match[str]], str]) -> Any:
    """With each memory's block edited, unless it is the model that quotes it."""
    if isinstance(value, dict) and message_role(value) != "assistant":
        return {key: _edited(field, edit) for key, field in value.items()}
    if isinstance(value, list):
        return [_edited(one, edit) for one in value]
    return _BLOCK.sub(edit, value) if isinstance(value, str) else value


async def _checked(texts: list[str], key: Any, kwargs: Mapping[str, Any]) -> list[str] | None:
    """They are one message, since some guardrails read only the last."""
    from litellm.proxy.proxy_server import proxy_logging_obj  # which imports us

    given = {**(kwargs.get("litellm_metadata") or {}), **(kwargs.get("metadata") or {})}
    # Guardrails note what they find there, and the client's own call is logged with it.
    metadata = {k: copy(v) if isinstance(v, dict | list) else v for k, v in given.items()}
    metadata["guardrails"] = [*(given.get("guardrails") or ()), *(kwargs.get("guardrails") or ())]
    data: Json = {
        "model": kwargs.get("model"),
        "stream": kwargs.get("stream"),
        "metadata": metadata,
    }
    data["messages"] = [{"role": "user", "content": _BETWEEN.join(texts)}]
    try:
        data = await proxy_logging_obj.pre_call_hook(key, data, "acompletion", guardrails_only=True)
        checked: list[str] = data["messages"][-1]["content"].split(_BETWEEN)
    except Exception:
        return None
    return checked if len(checked) == len(texts) else None
