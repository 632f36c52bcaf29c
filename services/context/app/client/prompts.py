"""Providers' message dicts as messages for `AssembleContext`, showing all that a person would read.

A part that is not plain text goes along in `extra_json`, so that the server can work out its cost.
"""

from ibex.context.v1 import context_pb2 as pb

from ..apis import APIS, any_reader
from ..apis.body import Json, compact, inner, objects, string_at, type_of, wrong_type
from ..apis.common_parts import TEXT_TYPES
from ..apis.parts import Text, find
from ..base.messages import ROLES
from ..errors import field_error
from .describing import describe, words
from .dicts import as_dict

_TEXT_KEYS = {"text", "message", "value", "body"}
_SHOWN_KEYS = {"role", "content", "parts", "refusal", "tool_calls", "function_call", "name"}


def to_prompt_message(value: object, path: str) -> pb.Message:
    item = as_dict(value, path)
    kind = type_of(item)
    if kind in ROLES:  # LangChain's word for the role
        item["role"] = item.get("role") or kind
    elif kind not in ("", "message") and not (item.get("role") and "content" in item):
        return _from_item(item, path)

    rest = {key: field for key, field in item.items() if key not in _SHOWN_KEYS}
    message = pb.Message(
        role=string_at(item, "role"),
        name=string_at(item, "name"),
        tool_call_id=string_at(item, "tool_call_id"),
        tool_calls=[_call(call, f"{path}.tool_calls[]") for call in _calls(item, path)],
        extra_json=compact(rest) if rest else "",
    )
    content, parts = item.get("content"), item.get("parts")
    if content and content in map(describe, objects(parts)):  # the AI SDK gives its text twice
        content = None
    also = [item.get("refusal"), inner(item.get("audio"), "transcript")]
    _set_content(message, [content, parts, *also], f"{path}.content")
    if not (message.content or message.parts or message.tool_calls):
        # Beside empty content, other keys are notes such as a time, unless they are named as text.
        keys = {text.key for text in find(Text, any_reader().part(rest))}
        if keys & _TEXT_KEYS if "content" in item else keys:
            raise field_error(path, "has text, but not under `content`, so it cannot be shown")
    return message


def _from_item(item: Json, path: str) -> pb.Message:
    """One of the Responses API's calls, results or other items."""
    if type_of(item) in (*TEXT_TYPES, "tool_result") and not item.get("role"):
        raise field_error(path, "is a part, which must be in the `content` of a message")
    reading = APIS["openai_responses"].read(item, path)
    if type_of(item).endswith(("_output", "_response")):
        result = pb.Message(role="tool", tool_call_id=reading.results[0].call)
        if type_of(item) in ("function_call_output", "custom_tool_call_output"):
            _set_content(result, [item.get("output")], f"{path}.output")
        else:
            result.parts.append(_part(item, path))
        return result
    if type_of(item) in ("function_call", "custom_tool_call"):
        call = _call({"id": item.get("call_id"), "function": item}, path)
        return pb.Message(role="assistant", tool_calls=[call])
    if reading.calls:
        call = pb.ToolCall(id=reading.calls[0].id, name=type_of(item), arguments=describe(item))
        return pb.Message(role="assistant", tool_calls=[call])
    if type_of(item) == "reasoning":
        return pb.Message(role="assistant", extra_json=compact(item))
    return pb.Message(role="assistant", parts=[_part(item, path)])


def _set_content(message: pb.Message, contents: list[object], path: str) -> None:
    parts: list[object] = []
    for content in contents:
        if not isinstance(content, str | list | None):
            raise wrong_type(path, content, str, list)
        parts += content if isinstance(content, list) else [content] if content else []
    if len(parts) == 1 and isinstance(parts[0], str):
        message.content = parts[0]
    else:
        message.parts.extend(_part(part, f"{path}[{index}]") for index, part in enumerate(parts))


def _part(part: object, path: str) -> pb.ContentPart:
    if isinstance(part, str):
        return pb.ContentPart(type="text", text=part)
    if not isinstance(part, dict):
        raise wrong_type(path, part, dict, str)
    kind, text = type_of(part), describe(part)
    is_only_text = kind in TEXT_TYPES and text == part.get("text")
    return pb.ContentPart(type=kind, text=text, extra_json="" if is_only_text else compact(part))


def _calls(item: Json, path: str) -> list[object]:
    calls = item.get("tool_calls")
    if not isinstance(calls, list | None):
        raise wrong_type(f"{path}.tool_calls", calls, list)
    legacy = item.get("function_call")
    return [*(calls or ()), *([{"function": legacy}] if legacy else ())]


def _call(call: object, path: str) -> pb.ToolCall:
    if not isinstance(call, dict):
        raise wrong_type(path, call, dict)
    function = call.get("custom" if type_of(call) == "custom" else "function")
    if not isinstance(function, dict):
        return pb.ToolCall(id=string_at(call, "id"), arguments=describe(call | {"type": "call"}))
    arguments = words(function.get("arguments"), function.get("input"))
    return pb.ToolCall(
        id=string_at(call, "id"), name=words(function.get("name")), arguments=arguments
    )
