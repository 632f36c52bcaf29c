"""OpenAI-style message dicts to protobuf and back, with nothing lost.

One rule makes the round trip exact: a value moves into a protobuf field only if that field can
give it back, which a non-empty string can. All else stays in `extra_json`.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from ibex.context.v1 import context_pb2 as pb

from ..errors import field_error

Json = dict[str, Any]

# Marks the tool call that stands for a `function_call`, which itself stays in the extras.
_ONLY_FOR_SHOW = "null"


def to_proto(message: Mapping[str, Any], path: str) -> pb.Message:
    rest = _copy(message, path)
    result = pb.Message(
        role=_take(rest, "role"), tool_call_id=_take(rest, "tool_call_id"), name=_take(rest, "name")
    )
    content = rest.get("content")
    if content is None:
        rest.pop("content", None)
    elif isinstance(content, str):
        result.content = rest.pop("content")
    else:
        result.parts.extend(map(_part_to_proto, _take_dicts(rest, "content", path)))
    if rest.get("tool_calls") is not None:
        result.tool_calls.extend(map(_call_to_proto, _take_dicts(rest, "tool_calls", path)))
    if isinstance(legacy := rest.get("function_call"), dict):
        name, arguments = _words(legacy.get("name")), _words(legacy.get("arguments"))
        result.tool_calls.add(name=name, arguments=arguments, extra_json=_ONLY_FOR_SHOW)
    # In one order, since merging system messages compares their extras as text.
    result.extra_json = _dump_extra(dict(sorted(rest.items())))
    return result


def from_proto(message: pb.Message) -> Json:
    """Content that was absent comes back as None."""
    result = _filled(role=message.role) | {"content": None} | _load_extra(message.extra_json)
    if message.parts:
        result["content"] = [_part_from_proto(part) for part in message.parts]
    elif message.HasField("content"):
        result["content"] = message.content
    if calls := [call for call in message.tool_calls if call.extra_json != _ONLY_FOR_SHOW]:
        result["tool_calls"] = list(map(_call_from_proto, calls))
    return result | _filled(tool_call_id=message.tool_call_id, name=message.name)


def as_text(value: object) -> str:
    """A string as it is, and anything else as compact JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _part_to_proto(part: Json) -> pb.ContentPart:
    kind = _take(part, "type")
    text = _DESCRIBED_PARTS[kind](part) if kind in _DESCRIBED_PARTS else _take(part, "text")
    return pb.ContentPart(type=kind, text=text, extra_json=_dump_extra(part))


def _part_from_proto(part: pb.ContentPart) -> Json:
    text = "" if part.type in _DESCRIBED_PARTS else part.text
    return _filled(type=part.type, text=text) | _load_extra(part.extra_json)


def _describe_tool_use(part: Json) -> str:
    return _words(_bracketed(part.get("id")), part.get("name"), part.get("input"))


def _describe_tool_result(part: Json) -> str:
    content = part.get("content")
    if isinstance(content, dict):
        content = [content]
    if isinstance(content, list):
        content = "\n".join(map(_describe_block, content))
    return _words(_bracketed(part.get("tool_use_id")), content)


def _describe_block(block: object) -> str:
    """A result's own blocks may hold images, whose data must not be shown."""
    if not isinstance(block, dict) or "type" not in block:
        return as_text(block)
    kind = block["type"]
    return _words(None if kind == "text" else _bracketed(kind), block.get("text"))


# Anthropic's parts that have no text of their own. Theirs is made up, so that a prompt shows them.
_DESCRIBED_PARTS: dict[str, Callable[[Json], str]] = {
    "tool_use": _describe_tool_use,
    "tool_result": _describe_tool_result,
}


def _call_to_proto(call: Json) -> pb.ToolCall:
    result = pb.ToolCall(id=_take(call, "id"))
    holder, arguments = _call_keys(call)
    if isinstance(call.get(holder), dict):
        inner = call[holder] = dict(call[holder])
        result.name = _take(inner, "name")
        # Some servers send arguments as an object. That is shown, and stays in the extras too.
        result.arguments = _take(inner, arguments) or _words(inner.get(arguments))
        if not inner and (result.name or result.arguments):
            del call[holder]
    result.extra_json = _dump_extra(call)
    return result


def _call_from_proto(call: pb.ToolCall) -> Json:
    result = _filled(id=call.id) | _load_extra(call.extra_json)
    holder, arguments = _call_keys(result)
    if inner := _filled(**{"name": call.name, arguments: call.arguments}):
        result[holder] = inner | result.get(holder, {})
    return result


def _call_keys(call: Json) -> tuple[str, str]:
    """Where a call keeps its name, and what it calls its arguments."""
    return ("custom", "input") if call.get("type") == "custom" else ("function", "arguments")


def _copy(value: object, path: str) -> Json:
    if not isinstance(value, Mapping):
        raise field_error(path, "must be a dict; for an SDK's object, pass its model_dump()")
    return dict(value)


def _take(source: Json, key: str) -> str:
    value = source.get(key)
    if not (value and isinstance(value, str)):
        return ""
    del source[key]
    return value


def _take_dicts(source: Json, key: str, path: str) -> list[Json]:
    items = source[key]
    if not isinstance(items, list | tuple):
        raise field_error(f"{path}.{key}", "must be a list of dicts")
    if items:
        del source[key]
    return [_copy(item, f"{path}.{key}[{index}]") for index, item in enumerate(items)]


def _filled(**fields: str) -> Json:
    return {key: value for key, value in fields.items() if value}


def _bracketed(value: object) -> str:
    return f"[{value}]" if value else ""


def _words(*values: object) -> str:
    return " ".join(as_text(value) for value in values if value not in (None, ""))


def _dump_extra(rest: Json) -> str:
    return as_text(rest) if rest else ""


def _load_extra(extra_json: str) -> Json:
    return json.loads(extra_json) if extra_json else {}
