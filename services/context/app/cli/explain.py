"""Views for a terminal: where a reply's budget went, and what model names resolve to."""

from collections.abc import Iterator, Sequence

from ibex.context.v1 import context_pb2 as pb

from ..tokens.models import Model

_BAR_WIDTH = 40
_LONGEST_CELL = 36  # a UUID
_FATES = {"included": "kept", "budget": "dropped: no room", "filter": "dropped: filtered"}


def explain(reply: pb.AssembleContextResponse) -> str:
    blocks = [
        [_headline(reply)],
        list(_bars(reply)),
        list(_memory_table(reply)),
        [f"warning: {_cell(name)}" for name in reply.warnings],
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def describe_models(models: Sequence[tuple[str, Model]]) -> str:
    rows = [("name", "entry", "window", "limit", "tokenizer", "count")] + [
        (
            name,
            model.entry or "unknown",
            f"{model.window:,}" if model.window else "-",
            f"{model.prompt_limit():,}" if model.window else "none",
            model.tokenizer.name,
            "exact" if model.exact else "estimate",
        )
        for name, model in models
    ]
    return "\n".join(_table(rows, "<<>><<"))


def _headline(reply: pb.AssembleContextResponse) -> str:
    limit = f"of {reply.token_limit:,} tokens" if reply.token_limit else "tokens, no limit"
    accuracy = "exact" if reply.tokens_exact else "an estimate for this model"
    return f"{reply.tokens_used:,} {limit} ({reply.encoding}, {accuracy})"


def _bars(reply: pb.AssembleContextResponse) -> Iterator[str]:
    dropped, candidates = reply.messages_dropped, len(reply.memories_used)
    rows = [
        ("directive", reply.directive_tokens, ""),
        (
            "history",
            reply.history_tokens,
            f"{dropped:,} message{'s' * (dropped > 1)} dropped" if dropped else "",
        ),
        (
            "memories",
            reply.memory_tokens,
            f"{reply.memories_included:,} of {candidates:,} kept" if candidates else "",
        ),
        ("tools", reply.tool_tokens, ""),
    ]
    if reply.token_limit:
        rows.append(("free", reply.token_limit - reply.tokens_used, ""))
    whole = reply.token_limit or reply.tokens_used or 1
    digits = len(f"{whole:,}")
    for name, tokens, note in rows:
        bar = "█" * max(round(_BAR_WIDTH * tokens / whole), tokens > 0)
        yield f"{name:<9}  {bar:·<{_BAR_WIDTH}}  {tokens:>{digits},}  {note}".rstrip()


def _memory_table(reply: pb.AssembleContextResponse) -> Iterator[str]:
    if not reply.memories_used:
        return
    rows = [("rank", "score", "tokens", "id", "category", "fate")] + [
        (
            str(used.rank),
            f"{used.composite_score:.3g}",
            f"{used.token_estimate:,}",
            _cell(used.memory_id),
            _cell(used.category),
            _FATES.get(used.exclusion) or _cell(used.exclusion),
        )
        for used in reply.memories_used
    ]
    yield from _table(rows, ">>><<<")


def _table(rows: Sequence[Sequence[str]], sides: str) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, sides, widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()


def _cell(text: str) -> str:
    """Untrusted text, cut short and without what could steer a terminal."""
    shown = text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"
    return "".join(c if c.isprintable() else "?" for c in shown) or "-"
