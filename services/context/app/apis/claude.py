"""How Claude's own rules are spelt, in its own API and in the others that carry it."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from ..base.text import is_blank
from .body import Json, inner, objects, type_of
from .common_parts import CLAUDE_BREAKPOINT

BILLING_HEADER = "x-anthropic-billing-header:"
BINDING_BETA = "thinking-binding-controls-2026-08-01"
THINKING, BETAS = "thinking", "anthropic_beta"

Upkeep = Literal["", "clears", "shortens"]
"""How the provider is asked to make room: by clearing results, or else in some other way."""


class Mismatch(NamedTuple):
    """What the provider will do with thinking whose history has changed."""

    outcome: Literal["drops", "client wants an error", "cannot ask"]
    headers: Mapping[str, str] = {}
    fields: Mapping[str, object] = {}
    """To set in the body."""


def bind_loosely(
    field: Callable[[str], object], *, may_edit: bool, betas_in_body: bool = False
) -> Mismatch:
    """`field` gives one of Claude's own request fields. Bedrock has its betas among them."""
    thinking = field(THINKING) or {"type": "adaptive"}
    binding = inner(thinking, "block_binding")
    if chosen := inner(binding, "prefix_mismatch_behavior"):
        return Mismatch("drops" if chosen == "drop_block" else "client wants an error")
    is_off = type_of(thinking) in ("disabled", "between_tools")
    if is_off or not (may_edit and isinstance(thinking, dict)):
        return Mismatch("cannot ask")
    binding = binding if isinstance(binding, dict) else {}
    loose = thinking | {"block_binding": binding | {"prefix_mismatch_behavior": "drop_block"}}
    if not betas_in_body:
        return Mismatch("drops", {"anthropic-beta": BINDING_BETA}, {THINKING: loose})
    betas = sent if isinstance(sent := field(BETAS) or [], list) else [sent]
    others = [beta for beta in betas if beta != BINDING_BETA]
    return Mismatch("drops", fields={THINKING: loose, BETAS: [*others, BINDING_BETA]})


def most_breakpoints_in(body: str) -> int:
    """Too many rather than too few, and also in a body that no adapter can read."""
    return body.count(f'"{CLAUDE_BREAKPOINT}"')


def upkeep(field: Callable[[str], object]) -> Upkeep:
    kinds = [type_of(edit) for edit in objects(inner(field("context_management"), "edits"))]
    if any(kind.startswith("clear_tool_uses") for kind in kinds):
        return "clears"
    return "shortens" if any(kind.startswith("compact") for kind in kinds) else ""


def put_breakpoint_on_last(carriers: list[Json], point: Json | None) -> bool:
    """Any of `carriers` can take one, unless it is blank text. Says whether one did."""
    for part in reversed(carriers):
        if type_of(part) != "text" or not is_blank(str(part.get("text") or "")):
            part[CLAUDE_BREAKPOINT] = part.get(CLAUDE_BREAKPOINT) or point or {"type": "ephemeral"}
            return True
    return False
