"""Seeded conversations on each API, checked by rules that share no code with the service."""

import json
import random
import re

import pytest

from ibex_context import ContextError, ScoredMemory
from tests.support.conversations import Call, Step, body_of, png
from tests.support.provider_rules import (
    APIS,
    ARRAY,
    alternates,
    blocks,
    items_of,
    problems,
    strings,
    text_tokens,
)
from tests.support.samples import SAMPLES, excerpt

DIRECTIVE = "Never restart a node."
MEMORIES = re.compile(r'(\n\n)?Text in ibex_memory tags with nonce="N".*</ibex_memory>', re.DOTALL)
MARKS = ("cache_control", "prompt_cache_breakpoint")
MARKER = re.compile(r"(\n\n)?\[Some earlier messages were left out[^\]]*\]")


def seeded_body(api, rng):
    def text(label):
        size = rng.choices([40, 400, 3000, 20_000], [10, 8, 2, 0.4])[0]
        return f"{label} {excerpt(rng, rng.choice(list(SAMPLES)), size)} END"

    steps = []
    for n in range(rng.randrange(30)):
        calls = [
            Call(f"c{n}_{i}", text("result"), {"path": text("path"), "lines": [n, 10**29]})
            for i in range(rng.choice([0, 1, 1, 1, 3]))
        ]
        speaks = not calls or (api == "anthropic_messages" and rng.random() < 0.15)
        steps.append(
            Step(
                says=text("reply") if not calls or rng.random() < 0.3 else "",
                calls=calls,
                user=text(f"question{n}") if speaks else "",
                thinking=text("thought")[:300] if rng.random() < 0.4 else "",
                image=png(64, 64) if rng.random() < 0.1 else "",
                as_parts=rng.random() < 0.3,
            )
        )
    body = body_of(
        api, text("task"), steps, system=rng.choice(["", "Be brief."]), tools=rng.randrange(3)
    )
    items = body[ARRAY[api]]
    turns = [i for i, item in enumerate(items) if item.get("role") == "assistant"]
    if turns and rng.random() < 0.3 and api != "anthropic_messages":
        items.insert(rng.choice(turns), {"role": "system", "content": "Use euros."})
    if len(turns) > 1 and api == "anthropic_messages":
        at = rng.randrange(len(turns) - 1)
        search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}
        found = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
        items[turns[at]]["content"].append(search)
        items[turns[at + 1]]["content"].append(found)
        body |= rng.choice([{}, {"cache_control": {"type": "ephemeral"}}])
    if rng.random() < 0.1:
        items.append({"role": "assistant", "content": "The answer is"})
    return body


def without_additions(value):
    """Less the directive, memories, marker and breakpoints, and with all content as parts."""
    if isinstance(value, list):
        parts = map(without_additions, value)
        return [part for part in parts if part != {"text": ""}]
    if isinstance(value, str):
        value = MARKER.sub("", MEMORIES.sub("", value))
        return value.removeprefix(f"[DIRECTIVE]: {DIRECTIVE}\n\n")
    if not isinstance(value, dict):
        return value
    result = {}
    for key, field in value.items():
        if key in ("content", "output") and isinstance(field, str):
            result[key] = without_additions([{"text": field}])
        elif key not in MARKS and (key, field) not in (("type", "text"), ("type", "input_text")):
            result[key] = without_additions(field)
    return result


def is_assistants(item):
    return item.get("role") == "assistant" or item.get("type") in ("function_call", "reasoning")


def must_stay(items):
    """Indexes that may not be dropped, and those that may not change at all."""
    users = [i for i, item in enumerate(items) if item.get("role") == "user"]
    kinds = {i: {block["type"] for block in blocks(items[i])} for i in users}
    plain = [i for i in users if "tool_result" not in kinds[i]]
    speaking = [i for i in users if kinds[i] != {"tool_result"}]
    starts = [
        i for i in range(1, len(items)) if is_assistants(items[i]) > is_assistants(items[i - 1])
    ]
    whole = {plain[-1], *(i for i, item in enumerate(items) if item.get("role") == "system")}
    return whole | {plain[0], speaking[-1], *range(max(starts, default=0), len(items))}, whole


def check_edit(action, before, after):
    pairs = [(a, b) for a, b in zip(strings(before), strings(after), strict=False) if a != b]
    assert pairs
    for key in ("signature", "thinking", "id", "call_id", "tool_use_id", "tool_call_id", "data"):
        assert [s for s in strings(before) if s[0] == key] == [
            s for s in strings(after) if s[0] == key
        ]
    if action == "cleared":
        assert all("cleared" in new for (_, _), (_, new) in pairs)
    for (key, old), (_, new) in pairs if action == "clipped" else ():
        assert "clipped" in new or key == "arguments"
        if key == "text":
            start, end = re.split(r"\n\[… clipped[^\]]*\]\n", new)
            assert old.startswith(start)
            assert old.endswith(end)


@pytest.mark.parametrize("api", APIS)
def test_the_result_is_valid_fits_keeps_what_it_must_and_reports_every_edit(prepare, api):
    seen = []
    for seed in range(150):
        rng = random.Random(seed)
        body = seeded_body(api, rng)
        items = items_of(api, body)
        assert problems(api, body) == []
        options = {
            "directive": DIRECTIVE,
            "mode": rng.choice(["system_first", "system_append", "user_prepend"]),
            "memories": [
                ScoredMemory(f"m{i}", "Likes tea. " * rng.randint(1, 40))
                for i in range(rng.randrange(5))
            ],
            "cache_breakpoints": rng.random() < 0.5,
        }
        limit = int(prepare(body, api).tokens_before * rng.uniform(0.1, 1.3))
        try:
            result = prepare(body, api, max_input_tokens=limit, **options)
        except ContextError as error:
            seen.append(error.reason)
            limit = int(error.details["tokens_needed"])
            result = prepare(body, api, max_input_tokens=limit, **options)

        assert problems(api, result.body) == [], f"seed {seed}"
        assert text_tokens(result.body) <= result.tokens_used <= limit
        assert prepare(result.body, api).tokens_before == result.tokens_used
        assert json.dumps(result.body).count(DIRECTIVE) == 1
        if api != "openai_responses" and alternates(items):
            assert alternates(items_of(api, result.body))

        actions = {edit.index: edit.action for edit in result.edits}
        kept, whole = must_stay(items)
        assert [i for i in kept if actions.get(i) == "dropped"] == [], f"seed {seed}"
        assert whole.isdisjoint(actions)
        assert len(MARKER.findall(json.dumps(result.body))) == ("dropped" in actions.values())
        survivors = [i for i in range(len(items)) if actions.get(i) != "dropped"]
        outputs = [item for item in items_of(api, result.body) if item.get("content") != DIRECTIVE]
        for index, output in zip(survivors, outputs, strict=True):
            before, after = without_additions(items[index]), without_additions(output)
            if index in actions:
                check_edit(actions[index], before, after)
            else:
                assert after == before, f"seed {seed}"
        untouched = body.keys() - {ARRAY[api], "system", "instructions", "cache_control"}
        assert all(result.body[key] == body[key] for key in untouched)
        assert all(edit.tokens_saved > 0 for edit in result.edits)
        seen += set(actions.values()) or ["whole"]
    kinds = ("whole", "clipped", "cleared", "dropped", "BUDGET_TOO_SMALL")
    assert min(map(seen.count, kinds)) >= 5


@pytest.mark.parametrize(
    ("api", "damage"),
    [
        ("openai_chat", lambda items: items.pop(1)),
        ("openai_chat", lambda items: items.pop()),
        ("openai_chat", lambda items: items[0].update(content="")),
        ("openai_responses", lambda items: items.pop(2)),
        ("openai_responses", lambda items: items[1].update(content=None)),
        (
            "openai_responses",
            lambda items: items[0].update(content=[{"type": "text", "text": "a"}]),
        ),
        ("anthropic_messages", lambda items: items.pop(1)),
        ("anthropic_messages", lambda items: items.insert(0, {"role": "system", "content": "a"})),
    ],
)
def test_the_checker_notices_damage(api, damage):
    body = body_of(api, "Task.", [Step(calls=[Call("c", "4")], thinking="Hm.")])
    assert problems(api, body) == []
    damage(body[ARRAY[api]])
    assert problems(api, body)
