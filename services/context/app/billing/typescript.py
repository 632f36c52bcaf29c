"""Function tools as OpenAI shows them to its models, and so bills them: a TypeScript namespace."""

from collections.abc import Iterable
from typing import Any

from ..apis.body import Json, compact, inner
from ..apis.parts import Tool


def as_namespace(functions: Iterable[Tool]) -> str:
    out = ["namespace functions {\n\n"]  # one list for all levels, so that depth costs nothing
    for function in functions:
        schema = function.schema if isinstance(function.schema, dict) else {}
        out.append(f"{_comment(function.description)}type {compact(function.name)} = (")
        if schema.get("properties"):
            out.append("_: ")
            _write_type(schema, out)
        out.append(") => any;\n\n")
        # A reference is shown in place of its name. Counting each one once keeps the work linear.
        for definitions in (schema.get("$defs"), schema.get("definitions")):
            for definition in definitions.values() if isinstance(definitions, dict) else ():
                _write_type(definition, out)
                out.append("\n")
    return "".join(out) + "} // namespace functions"


def _write_type(schema: Any, out: list[str]) -> None:
    schema = schema if isinstance(schema, dict) else {}
    options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    kind = schema.get("type", "any")
    if isinstance(values := schema.get("enum"), list):
        out.append(" | ".join(f'"{v}"' if isinstance(v, str) else compact(v) for v in values))
    elif isinstance(options, list):
        for number, option in enumerate(options):
            out.append(" | " if number else "")
            _write_type(option, out)
    elif isinstance(schema.get("properties"), dict):
        _write_object(schema, out)
    elif kind == "array":
        _write_type(schema.get("items"), out)
        out.append("[]")
    else:
        out.append(" | ".join(map(_name, kind)) if isinstance(kind, list) else _name(kind))


def _name(kind: object) -> str:
    return "number" if kind == "integer" else compact(kind)


def _write_object(schema: Json, out: list[str]) -> None:
    required = schema.get("required")
    names = set(map(compact, required)) if isinstance(required, list) else set()
    out.append("{\n")
    for name, field in schema["properties"].items():
        out.append(f"{_comment(inner(field, 'description'))}{name}{'' if name in names else '?'}: ")
        _write_type(field, out)
        has_default = isinstance(field, dict) and "default" in field
        out.append(f", // default: {compact(field['default'])}\n" if has_default else ",\n")
    out.append("}")


def _comment(description: object) -> str:
    return f"// {compact(description)}\n" if description else ""
