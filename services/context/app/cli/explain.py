"""Views for a terminal: where a reply's budget went, what model names resolve to, and routes."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

from ibex.context.v1 import context_pb2 as pb

from ..base.text import directive_digest
from ..rpc.envoy.routes import Route
from ..tokens.models import Model
from .tables import bar, paragraphs, printable, table

_BAR_WIDTH = 40
_LONGEST_CELL = 36  # a UUID
_FATES = {"included": "kept", "budget": "dropped: no room", "filter": "dropped: filtered"}


_Reply = pb.AssembleContextResponse | pb.PrepareChatResponse


def explain(reply: _Reply) -> str:
    tables = _edit_table(reply), _memory_table(reply)
    return paragraphs([_headline(reply)], _bars(reply), *tables, notes(reply))


def notes(reply: _Reply) -> Iterator[str]:
    """What the caller must know, besides the result itself."""
    if isinstance(reply, pb.PrepareChatResponse):
        yield from (f"send the header {name}: {value}" for name, value in reply.headers.items())
    yield from (f"warning: {_cell(name)}" for name in reply.warnings)


def describe_models(models: Sequence[tuple[str, Model]]) -> str:
    rows = [("name", "entry", "window", "assemble", "prepare", "tokenizer", "count")] + [
        (
            name,
            model.entry or "unknown",
            f"{model.window:,}" if model.window else "-",
            f"{model.prompt_limit():,}" if model.window else "none",
            f"{model.body_limit(0):,}" if model.window else "none",
            model.tokenizer.name,
            "exact" if model.exact else "estimate",
        )
        for name, model in models
    ]
    assumed = [
        f"{name} is not listed in full, and is assumed to be like {model.assumed_from}."
        for name, model in models
        if model.assumed_from
    ]
    return "\n".join([*table(rows, "<<>>><<"), *assumed])


def describe_routes(routes: Iterable[Route]) -> str:
    def lines(route: Route) -> Iterator[str]:
        yield f"[{printable(route.name)}]"
        for key, value in sorted(route.given.items()):
            shown = printable(json.dumps(value, ensure_ascii=False, default=asdict))
            about = f"  # digest {directive_digest(value)}" if key == "directive" and value else ""
            yield f"{key} = {shown}{about}"
        if not route.has_directive:
            yield "# no directive"

    return paragraphs(*map(lines, routes))


def _headline(reply: _Reply) -> str:
    limit = f"of {reply.token_limit:,} tokens" if reply.token_limit else "tokens, no limit"
    accuracy = (
        "exact"
        if reply.tokens_exact
        else "an estimate for this model"
        if isinstance(reply, pb.AssembleContextResponse)
        else "an estimate"
    )
    before = f", from {reply.tokens_before:,}" if isinstance(reply, pb.PrepareChatResponse) else ""
    return f"{reply.tokens_used:,} {limit}{before} ({reply.encoding}, {accuracy})"


def _bars(reply: _Reply) -> Iterator[str]:
    actions = Counter(edit.action for edit in reply.edits)
    trimmed = ", ".join(f"{n:,} message{'s' * (n > 1)} {action}" for action, n in actions.items())
    candidates = len(reply.memories_used)
    included = sum(used.exclusion == "included" for used in reply.memories_used)
    rows = [
        ("directive", reply.directive_tokens, ""),
        ("history", reply.history_tokens, trimmed),
        (
            "memories",
            reply.memory_tokens,
            f"{included:,} of {candidates:,} kept" * bool(candidates),
        ),
        ("tools", reply.tool_tokens, ""),
    ]
    if reply.token_limit:
        rows.append(("free", max(0, reply.token_limit - reply.tokens_used), ""))
    whole = max(reply.token_limit, reply.tokens_used, 1)
    digits = len(f"{whole:,}")
    for name, tokens, note in rows:
        filled = bar(tokens, whole, _BAR_WIDTH)
        yield f"{name:<9}  {filled:·<{_BAR_WIDTH}}  {tokens:>{digits},}  {note}".rstrip()


def _edit_table(reply: _Reply) -> Iterator[str]:
    """A row for each run of neighbouring messages with the same fate."""
    runs: list[list[pb.MessageEdit]] = []
    for edit in reply.edits:
        if runs and (runs[-1][-1].index + 1, runs[-1][-1].action) == (edit.index, edit.action):
            runs[-1].append(edit)
        else:
            runs.append([edit])
    rows = [
        (
            f"{run[0].index}" + f" to {run[-1].index}" * (len(run) > 1),
            _cell(run[0].action),
            f"{sum(edit.tokens_saved for edit in run):,}",
        )
        for run in runs
    ]
    if rows:
        yield from table([("messages", "edit", "saved"), *rows], "<<>")


def _memory_table(reply: _Reply) -> Iterator[str]:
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
    yield from table(rows, ">>><<<")


def _cell(text: str) -> str:
    """Untrusted text, cut short and without what could steer a terminal."""
    shown = text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"
    return printable(shown) or "-"
