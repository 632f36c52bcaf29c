"""Keeps history and tool text from posing as structure, and otherwise leaves it alone."""

import re
from collections.abc import Sequence

from ..base.messages import ROLES
from .control_tokens import BARRED_TOKEN, escape_matches

_STRUCTURAL_BRACKET = re.compile(f"<(?=(?i:/?ibex_memory)|(?:start|end)_of_turn>|{BARRED_TOKEN})")

TAG_START = "<"
_MEMORY_TAG = re.compile(f"{TAG_START}(?=/?ibex_memory)", re.IGNORECASE)

_LABELS = (*ROLES, "tool_call", "tools")
_LINE_BREAKS = r"\n\r\v\f\x1c-\x1e\x85\u2028\u2029"  # those of str.splitlines
_LEADING_LABEL = re.compile(f"(?i:{'|'.join(_LABELS)}):")
# Finds colons and looks back from them: a scan for one character is several times faster than a
# scan for any line break.
_LATER_LABEL = re.compile(
    ":(?i:" + "|".join(f"(?<=[{_LINE_BREAKS}]{label}:)" for label in _LABELS) + ")"
)
_INDENT = "  "


def defuse_line(text: str) -> str:
    """Defuse a rendered message or tool call, whose first line has a genuine label."""
    text = _escape_brackets(text)
    return _indent_later_lines(text) if _LATER_LABEL.search(text) else text


def defuse_schema(text: str) -> str:
    """Defuse a tool schema, in which no label is genuine."""
    text = _escape_brackets(text)
    if _LEADING_LABEL.match(text) or _LATER_LABEL.search(text):
        return _INDENT + _indent_later_lines(text)
    return text


def has_memory_tag(text: str) -> bool:
    return bool(_MEMORY_TAG.search(text))


def escape_memory_tags(texts: Sequence[str]) -> list[str]:
    """For the texts of a provider's message, which the model reads one after another."""
    return escape_matches(texts, _MEMORY_TAG)


def _escape_brackets(text: str) -> str:
    # Escaping the inner token of `<|a<|b|>` makes a token of the outer one, so repeat. Each pass
    # lengthens that outer token, and a token has at most 64 characters: the passes are bounded.
    changed = "<" in text
    while changed:
        text, count = _STRUCTURAL_BRACKET.subn("&lt;", text)
        changed = count > 0
    return text


def _indent_later_lines(text: str) -> str:
    return _INDENT.join(text.splitlines(keepends=True))
