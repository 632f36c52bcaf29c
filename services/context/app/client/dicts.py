"""Providers' message dicts to protobuf and back, for `InjectDirective`, with nothing lost.

Only what the injector looks at moves into protobuf fields: the role, the name and the content. A
value moves only if its field can give it back exactly. All else stays in `extra_json`.
"""

import json
from collections.abc import Mapping

from ibex.context.v1 import context_pb2 as pb

from ..apis.body import Json, as_plain, string_at, type_name, type_of, wrong_type
from ..errors import field_error

_BARE_STRING = "null"  # as a part's `extra_json`: it was a string, and not an object


def to_proto(value: object, path: str) -> pb.Message:
    rest = as_dict(value, path)
    if "parts" in rest and "content" not in rest:
        raise field_error(
            f"{path}.parts", "is Gemini's form, in which no directive can be injected"
        )
    # An item of another type, such as additional_tools, may have a role, but can't take text.
    if type_of(rest) not in ("", "message"):
        return pb.Message(extra_json=_dump(rest))
    implies_null = _implies_null_content(rest)
    message = pb.Message(role=_take(rest, "role"), name=_take(rest, "name"))
    content = rest.get("content")
    if not isinstance(content, str | list | None):
        raise wrong_type(f"{path}.content", content, str, list)
    if isinstance(content, str):
        message.content = rest.pop("content")
    elif content:
        parts = enumerate(rest.pop("content"))
        message.parts.extend(_part_to_proto(part, f"{path}.content[{i}]") for i, part in parts)
    elif content is None and implies_null:
        rest.pop("content", None)
    # In one order, since merging system messages compares their extras as text.
    message.extra_json = _dump(dict(sorted(rest.items())))
    return message


def from_proto(message: pb.Message) -> Json:
    result = _filled(role=message.role, name=message.name) | _load(message.extra_json)
    if message.parts:
        result["content"] = [_part_from_proto(part) for part in message.parts]
    elif message.HasField("content"):
        result["content"] = message.content
    elif _implies_null_content(result):
        result.setdefault("content", None)
    return result


def as_dict(value: object, path: str) -> Json:
    """A copy that holds only JSON's types. An SDK's objects become the dicts that it would send."""
    if isinstance(value, dict) and all(isinstance(field, str) for field in value.values()):
        return dict(value)
    if not (isinstance(value, Mapping) or hasattr(value, "model_dump")):
        raise field_error(path, f"must be a dict or an SDK's message, not {type_name(value)}")
    copy: Json = json.loads(json.dumps(value, default=as_plain))
    return copy


def _implies_null_content(message: Json) -> bool:
    """In a Chat Completions message, absent content means null. Other APIs reject a null."""
    role = message.get("role")
    return bool(role) and isinstance(role, str) and "type" not in message and role != "system"


def _part_to_proto(part: object, path: str) -> pb.ContentPart:
    if isinstance(part, str):
        return pb.ContentPart(type="text", text=part, extra_json=_BARE_STRING)
    if not isinstance(part, dict):
        raise wrong_type(path, part, dict, str)
    kind, text = _take(part, "type"), _take(part, "text")
    return pb.ContentPart(type=kind, text=text, extra_json=_dump(part))


def _part_from_proto(part: pb.ContentPart) -> Json | str:
    if part.extra_json == _BARE_STRING:
        return part.text
    return _filled(type=part.type, text=part.text) | _load(part.extra_json)


def _take(source: Json, key: str) -> str:
    if value := string_at(source, key):
        del source[key]
    return value


def _filled(**fields: str) -> Json:
    return {key: value for key, value in fields.items() if value}


def _dump(rest: Json) -> str:
    return json.dumps(rest, ensure_ascii=False, separators=(",", ":")) if rest else ""


def _load(extra_json: str) -> Json:
    return json.loads(extra_json) if extra_json else {}
