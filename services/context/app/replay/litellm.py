"""Reads LiteLLM's standard logging payload, which its callbacks write to S3, GCS and the like."""

from collections.abc import Iterator

from ..apis.body import Json, inner, string_at
from ..errors import CommandError
from .recordings import Row, Rows

_CHAT_CALLS = ("completion", "responses", "anthropic_messages", "generate_content")
_BODY_KEYS = ("tools", "system", "instructions", "cache_control", "context_management", "thinking")


def recognises(row: Json) -> bool:
    return "call_type" in row and "messages" in row


def as_bodies(rows: Rows) -> Iterator[Row]:
    """Each billed chat call, in the wrapper that `bodies` reads."""
    for where, row in rows:
        if not recognises(row):
            raise CommandError(f"{where}: is not LiteLLM's logging payload, as the others are")
        call, messages = string_at(row, "call_type"), row["messages"]
        is_chat = any(kind in call for kind in _CHAT_CALLS) and "text_completion" not in call
        if not is_chat or row.get("status") == "failure" or row.get("cache_hit"):
            continue
        if "redacted-by-litellm" in str(messages)[:100]:
            raise CommandError(f"{where}: has no messages, since turn_off_message_logging is set")
        model, provider = string_at(row, "model"), string_at(row, "custom_llm_provider")
        fields = {key: inner(row.get("model_parameters"), key) for key in _BODY_KEYS}
        body = {key: value for key, value in fields.items() if value}
        body["input" if "responses" in call else "messages"] = messages
        body["model"] = f"{provider}/{model.removeprefix(f'{provider}/')}".lstrip("/")
        usage = inner(row.get("metadata"), "usage_object") or inner(row.get("response"), "usage")
        yield Row(where, {"body": body, "usage": usage or row, "time": row.get("startTime")})
