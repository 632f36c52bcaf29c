"""How Claude's own rules are spelt, in its API and in the Chat bodies that gateways translate."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from ..text import is_blank
from .body import Body, Json, inner, type_of
from .common_parts import CLAUDE_MARK

BILLING_HEADER = "x-anthropic-billing-header:"
BINDING_BETA = "thinking-binding-controls-2026-08-01"


class Binding(NamedTuple):
    """What the provider will do with thinking whose history has changed."""

    outcome: Literal["drops", "client wants an error", "cannot ask"]
    headers: Mapping[str, str] = {}


def bind_loosely(body: Body, *, may_edit: bool) -> Binding:
    thinking = body.get("thinking", dict) or {"type": "adaptive"}
    binding = thinking.get("block_binding")
    if chosen := inner(binding, "prefix_mismatch_behavior"):
        return Binding("drops" if chosen == "drop_block" else "client wants an error")
    if not may_edit or type_of(thinking) in ("disabled", "between_tools"):
        return Binding("cannot ask")
    binding = binding if isinstance(binding, dict) else {}
    thinking["block_binding"] = binding | {"prefix_mismatch_behavior": "drop_block"}
    body.set("thinking", thinking)
    return Binding("drops", {"anthropic-beta": BINDING_BETA})


def mark_last(carriers: list[Json], mark: Json | None) -> bool:
    """Of these parts, which can all carry a mark unless they are blank text."""
    for part in reversed(carriers):
        if type_of(part) != "text" or not is_blank(str(part.get("text") or "")):
            part[CLAUDE_MARK] = part.get(CLAUDE_MARK) or mark or {"type": "ephemeral"}
            return True
    return False
