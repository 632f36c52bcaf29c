"""A provider's part or item as the text that a person would read: no thinking or binary data."""

from ..apis import any_reader
from ..apis.body import Json, compact, type_of
from ..apis.common_parts import TEXT_TYPES
from ..apis.parts import Media, Part, Text, leaves

# A value under any other key is shown with that key, which says what it is.
_BARE_KEYS = {"text", "content", "output", "refusal", "data", "value", "input", "arguments"}


def describe(part: Json) -> str:
    """Without its type, which the formatter shows."""
    kind, text = type_of(part), part.get("text")
    if kind in TEXT_TYPES and text and isinstance(text, str):
        return text
    if kind.endswith("tool_use"):
        return words(_bracketed(part.get("id")), part.get("name"), part.get("input"))
    if kind.endswith("tool_result") and "content" in part:
        text = _describe_result(part)
    else:
        found = [one for leaf in leaves(any_reader().part(part)) for one in _less_binary(leaf)]
        # A part's own type already says that it is an image or a file.
        text = _lines([leaf for leaf in found if not (kind and isinstance(leaf, Media))])
    error = "[error]" if part.get("is_error") else None
    return words(_bracketed(part.get("tool_use_id")), error, text)


def words(*values: object) -> str:
    return " ".join(compact(value) for value in values if value not in (None, ""))


def _describe_result(part: Json) -> str:
    content = part["content"]
    blocks = content if isinstance(content, list) else [content]
    return "\n".join(
        words(None if type_of(block) == "text" else _bracketed(type_of(block)), describe(block))
        if type_of(block)
        else _lines(leaves(any_reader().value({"content": block}, "content", ())))
        for block in blocks
    )


def _less_binary(leaf: Part) -> list[Part]:
    """A model reads a tool's JSON whole, but a person would skip any base64 in it."""
    if isinstance(leaf, Text) and isinstance(leaf.value, dict):
        return leaves(any_reader().value(leaf.holder, leaf.key, ()))
    return [leaf]


def _lines(content: list[Part]) -> str:
    return "\n".join(_line(leaf) for leaf in content if isinstance(leaf, Text | Media))


def _line(leaf: Text | Media) -> str:
    if isinstance(leaf, Media):
        return leaf.label or f"[{leaf.kind}]"
    named = isinstance(leaf.key, str) and leaf.key not in _BARE_KEYS
    return f"{leaf.key}: {leaf}" if named else str(leaf)


def _bracketed(value: object) -> str:
    return f"[{value}]" if value else ""
