"""Function tools as OpenAI shows them to its models, and so bills them: a TypeScript namespace."""

from collections.abc import Iterable
from typing import Any

from .body import Json, compact


def as_namespace(functions: Iterable[Json]) -> str:
    lines = ["namespace functions {", ""]
    for function in functions:
        schema = function.get("parameters") or function.get("input_schema")
        has_fields = isinstance(schema, dict) and schema.get("properties")
        arguments = f"_: {_type(schema)}" if has_fields else ""
        lines += [*_comment(function), f"type {function.get('name')} = ({arguments}) => any;", ""]
        # A reference is shown in place of its name. Counting each one once keeps the work linear.
        for key in ("$defs", "definitions"):
            if isinstance(schema, dict) and isinstance(schema.get(key), dict):
                lines += map(_type, schema[key].values())
    return "\n".join([*lines, "} // namespace functions"])


def _type(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if isinstance(values := schema.get("enum"), list):
        return " | ".join(f'"{v}"' if isinstance(v, str) else compact(v) for v in values)
    if isinstance(
        options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"), list
    ):
        return " | ".join(map(_type, options))
    if isinstance(properties := schema.get("properties"), dict):
        required = schema.get("required")
        names = set(map(compact, required)) if isinstance(required, list) else set()
        lines = []
        for name, field in properties.items():
            default = isinstance(field, dict) and "default" in field
            note = f" // default: {compact(field['default'])}" if default else ""
            lines += [
                *_comment(field),
                f"{name}{'' if name in names else '?'}: {_type(field)},{note}",
            ]
        return "\n".join(["{", *lines, "}"])
    kind = schema.get("type", "any")
    if kind == "array":
        return f"{_type(schema.get('items'))}[]"
    kinds = kind if isinstance(kind, list) else [kind]
    return " | ".join("number" if one == "integer" else compact(one) for one in kinds)


def _comment(schema: Any) -> list[str]:
    description = schema.get("description") if isinstance(schema, dict) else None
    return [f"// {compact(description)}"] if description else []
