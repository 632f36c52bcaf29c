"""An agent run at a full window: how much each way of trimming leaves in the provider's cache.

The peers only trim. PrepareChat, with no limit, then adds their memories and breakpoints, so that
they get the same placement as we do. Neither peer takes the Responses API's items.
"""

import json
import logging
import random
from collections.abc import Callable, Iterator
from copy import deepcopy
from statistics import mean

from langchain_core.messages import convert_to_messages, trim_messages
from matplotlib import pyplot

from benchmarks import workload
from benchmarks.litellm_peer import litellm, remember_counts
from benchmarks.measuring import table
from ibex_context.billing.usage import Usage
from ibex_context.replay.prompt_cache import PromptCache
from tests.support.conversations import MODELS, Step, body_of
from tests.support.provider_rules import problems
from tests.support.servers import ROOT

STEPS, LIMIT, _HELD = 150, 30_000, 2000
_TURN_STEPS = 15
TASK = "TASK: find out why the nightly export is slow, and fix it."
_PLOT = ROOT / "docs/cache.svg"
_PEERS_TAKE = ("openai_chat", "anthropic_messages")
_MODELS = [
    *MODELS.items(),
    ("bedrock_converse", "us.amazon.nova-2-lite-v1:0"),
    ("openai_chat", "claude-sonnet-4-6"),
]
_RUNS = [(api, model, placement) for placement in ("end", "turn") for api, model in _MODELS]

Trimmer = Callable[[dict, str], dict]


def main() -> None:
    remember_counts()
    logging.getLogger("LiteLLM").disabled = True  # it logs a traceback each time that it gives up
    rows, curves = [], {}
    trimmers = {"ibex-context": None, "LiteLLM": _by_litellm, "LangChain": by_langchain}
    for api, model, placement in _RUNS:
        label = f"`{api}`, {model}" + ", `turn`" * (placement == "turn")
        has_peers = (model, placement) == (MODELS[api], "end") and api in _PEERS_TAKE
        for name, trimmer in trimmers.items():
            if has_peers or not trimmer:
                usages, row = _run(api, model, placement, trimmer)
                rows.append([label, name, *row, sum(u.cost() for u in usages)])
                if has_peers and api == "openai_chat":
                    curves[name] = usages
    ours = {row[0]: row[-1] for row in rows if row[1] == "ibex-context"}
    table(
        f"{STEPS} steps under a limit of {LIMIT:,} tokens",
        ["API", "trimmed by", "from cache", "of the limit", "invalid", "task lost", "bill / ours"],
        ([*row[:-1], f"{row[-1] / ours[row[0]]:.2f}"] for row in rows),
    )
    _plot(curves)
    table(
        "gpt-4-32k's own window, and a reply of 4,096 tokens",
        ["max_tokens", "from cache"],
        [["fixed", _with_replies(0)], ["varies by up to 500", _with_replies(500)]],
    )


def agent_run(rng: random.Random, placement: str) -> Iterator[tuple[list[Step], str, list]]:
    """For each call, the steps so far, the system prompt and the memories."""
    steps, system = workload.agent_steps(rng, STEPS), workload.prose(rng, 2000)
    if placement == "turn":
        for at in range(_TURN_STEPS, STEPS, _TURN_STEPS):
            steps[at] = Step("Done.", user=workload.prose(rng, 200))
    for count in range(1, STEPS + 1):
        # A search gives the same memories for the same request.
        if placement == "end" or count == 1 or steps[count - 1].user:
            memories = workload.memories(rng, rng.randint(2, 8))
        yield steps[:count], system, memories


def _run(
    api: str, model: str, placement: str, trimmer: Trimmer | None
) -> tuple[list[Usage], list[object]]:
    prepare, cache = workload.assembler().prepare, PromptCache(workload.MODEL_TABLE, api)
    usages, full, invalid, lost = [], [], 0, 0
    for steps, system, memories in agent_run(random.Random(0), placement):
        body = body_of(api, TASK, steps, system=system, tools=10, model=model)
        must_trim = prepare(body, api=api).tokens_used > LIMIT - _HELD
        result = prepare(
            trimmer(deepcopy(body), api) if trimmer else body,
            api=api,
            memories=memories,
            memory_placement=placement,
            max_input_tokens=0 if trimmer else LIMIT,
            cache_breakpoints=True,
        )
        usages.append(cache.send(json.dumps(result.body), model))
        full += [(usages[-1], result.tokens_used)] * must_trim
        invalid += bool(problems(api, result.body, check_types=False))
        lost += TASK not in str(result.body)
    cached = _cached([usage for usage, _ in full])
    return usages, [cached, f"{mean(t for _, t in full) / LIMIT:.0%}", invalid, lost]


def _with_replies(spread: int) -> str:
    rng, usages = random.Random(0), []
    steps = workload.agent_steps(rng, STEPS)
    cache = PromptCache(workload.MODEL_TABLE, "openai_chat")
    for turn in range(1, STEPS + 1):
        reply = 4096 + rng.randint(-spread, spread)
        body = body_of("openai_chat", TASK, steps[:turn], model="gpt-4-32k", max_tokens=reply)
        result = workload.assembler().prepare(json.dumps(body))
        usage = cache.send(result.body)
        usages += [usage] if result.tokens_before > 32_768 - 4096 else []
    return _cached(usages)


def _cached(usages: list[Usage]) -> str:
    return f"{sum(usage.read for usage in usages) / sum(usage.total for usage in usages):.0%}"


def _room(body: dict, api: str) -> int:
    """What is left for the array, beside the tools, the system prompt and the memories."""
    rest = workload.assembler().prepare(body | {"messages": []}, api=api)
    return LIMIT - _HELD - rest.tokens_used


def _by_litellm(body: dict, api: str) -> dict:
    kept = litellm.utils.trim_messages(body["messages"], body["model"], max_tokens=_room(body, api))
    return body | {"messages": kept}


def by_langchain(body: dict, api: str) -> dict:
    messages = convert_to_messages(body["messages"])
    for index, message in enumerate(messages):
        message.id = str(index)
    kept = trim_messages(
        messages,
        max_tokens=_room(body, api),
        token_counter="approximate",
        strategy="last",
        include_system=True,
        start_on=("human", "ai"),
    )
    return body | {"messages": [body["messages"][int(message.id)] for message in kept]}


def _plot(curves: dict[str, list[Usage]]) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ibex", "font.size": 9})
    figure, axes = pyplot.subplots(
        1, len(curves), figsize=(9, 2.8), sharey=True, layout="constrained"
    )
    for axis, (name, usages) in zip(axes, curves.items(), strict=True):
        steps = range(1, len(usages) + 1)
        read, rest = [u.read for u in usages], [u.total - u.read for u in usages]
        labels, colors = ["from the cache", "at full price"], ["#9ecae1", "#d95f02"]
        axis.stackplot(steps, read, rest, labels=labels, colors=colors, step="mid")
        axis.set(title=name, xlabel="step", xlim=(1, len(usages)), ylim=(0, 1.1 * LIMIT))
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].set_ylabel("input tokens")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    figure.savefig(_PLOT, metadata={"Date": None, "Creator": None})
