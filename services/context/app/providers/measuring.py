"""Reads one item of a body, and sums it up in numbers: all that trimming needs to know of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..markup.defusing import has_memory_tag
from ..messages import Role
from .api import Api, objects
from .billing import Billing
from .body import decode, wrong_type
from .content import Text, leaves, leaves_at
from .shortening import CLEARED, join_text_parts

LimitCheck = Callable[[str, str, int], None]
"""Given a path, the name of a limit and an amount, raises `ContextError` if that is too much."""


def no_limits(_path: str, _limit: str, _amount: int) -> None:
    """For callers in their own process."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Measure:
    """It holds no text. The fields shared with `Entry`, `Shape` and `Cost` mean the same."""

    role: Role
    tokens: int
    unclippable: int
    cleared: int
    reasoning: int
    results: int
    calls: Sequence[int]
    answers: Sequence[int]
    is_summary: bool
    estimated: bool
    unseen_media: bool
    has_reasoning: bool
    has_memory_tag: bool
    breakpoints: int
    parts: int
    text_bytes: int


def measure(data: bytes, path: str, api: Api, billing: Billing, check: LimitCheck) -> Measure:
    item = decode(data, path)
    if not isinstance(item, dict):
        raise wrong_type(path, item, dict)
    shape = api.shape(item, path)
    parts = objects(item.get("content")) + objects(item.get("output"))
    part_count = len(parts) + len(objects(item.get("tool_calls")))
    check("body parts and tool calls", "max_parts", part_count)
    join_text_parts(item)  # as clipping would
    content = leaves(item)
    texts = [str(leaf) for leaf in content if isinstance(leaf, Text)]
    text_bytes = sum(len(text.encode()) for text in texts)
    check("request text", "max_text_bytes", text_bytes)

    # The results are counted apart from the rest, which then gives the cost after clearing too.
    slots = shape.filled_results
    results = billing.content([leaf for slot in slots for leaf in leaves_at(*slot)])
    for holder, key in slots:
        holder[key] = None
    rest = billing.content(leaves(item) if slots else content)
    overhead = billing.overhead(len(shape.calls), len(shape.answers))
    tokens = overhead + rest.tokens + results.tokens
    # Beside its results, a user's own text is never clipped.
    mixed = shape.role == "user" and shape.answers
    return Measure(
        role=shape.role,
        tokens=tokens,
        unclippable=tokens - results.clippable - (0 if mixed else rest.clippable),
        cleared=overhead + rest.tokens + len(slots) * billing.text(CLEARED),
        reasoning=rest.reasoning,
        results=len(shape.answers) if shape.role != "assistant" else 0,
        calls=[hash(call) for call in shape.calls if call],
        answers=[hash(answer) for answer in shape.answers if answer],
        is_summary=shape.is_summary,
        estimated=bool(shape.calls or shape.answers) or rest.estimated,
        unseen_media=rest.unseen_media or results.unseen_media,
        has_reasoning=rest.has_reasoning,
        has_memory_tag=shape.role in ("user", "tool") and any(map(has_memory_tag, texts)),
        breakpoints=sum(
            bool(part.get("cache_control") or part.get("prompt_cache_breakpoint")) for part in parts
        ),
        parts=part_count,
        text_bytes=text_bytes,
    )
