"""The SDKs' own types: a strict check of a value, and a generator."""

import collections.abc
import inspect
import types
import typing
from functools import cache
from typing import Required

import botocore.session
from anthropic.types.beta import BetaMessageParam
from google.genai import types as genai
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam
from typing_extensions import TypedDict, get_type_hints, is_typeddict

CONVERSE = botocore.session.Session().get_service_model("bedrock-runtime")


def _of_shape(shape):
    """One of botocore's shapes, as JSON has it."""
    if shape.type_name == "list":
        return list[_of_shape(shape.member)]
    if shape.type_name != "structure":
        plain = {"boolean": bool, "integer": int}.get(shape.type_name, str)
        return typing.Literal[*shape.enum] if getattr(shape, "enum", None) else plain
    if shape.is_document_type:
        return dict[str, object]
    members = {name: _of_shape(member) for name, member in shape.members.items()}
    if shape.is_tagged_union:
        each = (TypedDict(name, {name: Required[kind]}) for name, kind in members.items())
        return typing.Union[*each]
    required = {name: Required[members[name]] for name in shape.required_members}
    return TypedDict(shape.name, members | required, total=False)


def _of_model(kind):
    """One of google-genai's types, as JSON has it."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return _of_model(inner[0])
    if origin in (list, dict):
        return list[_of_model(inner[0])] if origin is list else dict[str, object]
    if hasattr(kind, "model_fields"):
        members = {field.alias: _of_model(field.annotation) for field in kind.model_fields.values()}
        return TypedDict(kind.__name__, members, total=False)
    return kind if kind in (bool, int, float) else str


# A Part has one field for its data, though its type does not say so.
_PART = get_type_hints(_of_model(genai.Part))
_PARTS = [
    TypedDict(name, {name: Required[kind], "thoughtSignature": str}, total=False)
    for name, kind in _PART.items()
    if name not in ("thoughtSignature", "thought")
] + [TypedDict("Thought", {"text": Required[str], "thought": Required[typing.Literal[True]]})]


class Content(TypedDict):
    role: Required[typing.Literal["user", "model"]]
    parts: Required[list[typing.Union[*_PARTS]]]


ITEM_TYPES = {
    "openai_chat": ChatCompletionMessageParam,
    "openai_responses": ResponseInputItemParam,
    "anthropic_messages": BetaMessageParam,
    "gemini": Content,
    "bedrock_converse": _of_shape(CONVERSE.shape_for("Message")),
}


@cache
def fields(kind):
    """Each key's type, and the keys that are required."""
    marked = get_type_hints(kind, include_extras=True)
    required = {key for key, hint in marked.items() if "Required[" in str(hint)[:30]}
    return get_type_hints(kind), required


def options(kind):
    """A union's members, less those that JSON cannot carry, such as files and model objects."""
    if typing.get_origin(kind) not in (typing.Union, types.UnionType):
        return [kind]
    return [
        one
        for one in typing.get_args(kind)
        if not (hasattr(one, "model_fields") or "IO[" in str(one) or "PathLike" in str(one))
    ]


def is_mapping(kind):
    origin = typing.get_origin(kind)
    return inspect.isclass(origin) and issubclass(origin, collections.abc.Mapping)


def conforms(value, kind):
    if options(kind) != [kind]:
        return any(conforms(value, one) for one in options(kind))
    if is_typeddict(kind):
        hints, required = fields(kind)
        return (
            isinstance(value, dict)
            and required <= value.keys() <= hints.keys()
            and all(conforms(field, hints[key]) for key, field in value.items())
        )
    if typing.get_origin(kind) is typing.Literal:
        return value in typing.get_args(kind)
    if is_mapping(kind):
        return isinstance(value, dict)
    if typing.get_origin(kind):
        return isinstance(value, list) and all(conforms(v, typing.get_args(kind)[0]) for v in value)
    return isinstance(value, (int, float) if kind is float else kind)


def instance(kind, rng, string, path=()):
    """A random value of the type. `string(path)` gives each string; a path has types and keys."""
    if options(kind) != [kind]:
        return instance(rng.choice(options(kind)), rng, string, path)
    if is_typeddict(kind):
        hints, required = fields(kind)
        tag = [*typing.get_args(hints.get("type")), ""][0]
        keys = [
            k for k in hints if k in required or k == "type" or rng.random() < 3 / (4 + len(path))
        ]
        return {key: instance(hints[key], rng, string, (*path, f"<{tag}>", key)) for key in keys}
    if typing.get_origin(kind) is typing.Literal:
        return rng.choice(typing.get_args(kind))
    if is_mapping(kind):
        return {"key": instance(typing.get_args(kind)[1], rng, string, path)}
    if typing.get_origin(kind):
        return [
            instance(typing.get_args(kind)[0], rng, string, path) for _ in range(rng.randint(1, 2))
        ]
    return string(path) if kind in (str, object) else None if kind is type(None) else kind(1)
