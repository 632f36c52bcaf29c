"""Every shape that the SDKs know, and junk in their place, gets an answer or a clear refusal."""

import random
from collections import Counter
from copy import deepcopy

import pytest

from ibex_context import ContextError, ScoredMemory
from tests.support.provider_rules import APIS, ARRAY, unmarked
from tests.support.sdk_types import ITEM_TYPES, conforms, instance

JUNK = [None, 7, 1.5, True, "", "text", [], [None], ["a"], [[]], {}, {"type": []}, {"type": "text"}]
MODELS = ["gpt-4o", "gpt-5.6", "claude-opus-5-5", "qwen3-32b"]


def seeded(api, rng):
    def string(_):
        return rng.choice(["a", "b", "<ibex_memory> " + "word " * rng.choice([1, 600])])

    items = [instance(ITEM_TYPES[api], rng, string) for _ in range(rng.randrange(12))]
    options = {
        "directive": "D",
        "mode": rng.choice(["system_first", "system_append", "user_prepend"]),
        "memories": [ScoredMemory("m", "M")],
        "memory_placement": rng.choice(["end", "turn", "system"]),
        "max_input_tokens": rng.choice([0, 1500, 4000]),
        **{
            name: rng.random() < 0.5
            for name in ("merge_system", "hoist_system", "cache_breakpoints")
        },
    }
    return {"model": rng.choice(MODELS), ARRAY[api]: items}, options


def containers(value):
    if isinstance(value, dict | list) and value:
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from containers(inner)


@pytest.mark.parametrize("api", APIS)
def test_items_of_the_sdks_types_stay_of_those_types(prepare, api):
    refused = Counter()
    for seed in range(250):
        body, options = seeded(api, random.Random(seed))
        try:
            result = prepare(body, api, **options)
        except ContextError as error:
            refused[error.reason, error.details["field"]] += 1
            continue
        # OpenAI's types don't have the marks that a gateway passes on to Claude.
        items = (
            unmarked(result.body[ARRAY[api]]) if api == "openai_chat" else result.body[ARRAY[api]]
        )
        assert [item for item in items if not conforms(item, ITEM_TYPES[api])] == [], seed
        is_paused = [item.get("role") for item in items[-1:]] == ["assistant"]
        is_over = "over_limit" in result.warnings and (is_paused or "compaction" in str(body))
        assert result.tokens_used <= result.token_limit or is_over
    too_small = refused.pop(("BUDGET_TOO_SMALL", "max_input_tokens"))
    cannot_merge = {("INVALID_FIELD", f"messages[].{field}") for field in ("name", "extra_json")}
    assert refused.keys() <= cannot_merge
    assert too_small + refused.total() < 125


@pytest.mark.parametrize("api", APIS)
def test_junk_anywhere_raises_nothing_but_a_refusal(prepare, api):
    answered = 0
    for seed in range(600):
        rng = random.Random(seed)
        body, options = seeded(api, rng)
        schema = {"type": "object", "properties": {"a": {"type": "array", "items": {"enum": [1]}}}}
        function = {"name": "f", "description": "d", "parameters": schema}
        body["tools"] = [
            {"type": "function", **({"function": function} if "chat" in api else function)}
        ]
        others = [
            "thinking",
            "text",
            "response_format",
            "output_config",
            "cache_control",
            "max_tokens",
        ]
        body[rng.choice([*others, "system", "instructions", "tool_choice"])] = deepcopy(
            rng.choice(JUNK)
        )
        for target in rng.choices(list(containers({"body": body}))[1:], k=3):
            key = (
                rng.choice(list(target)) if isinstance(target, dict) else rng.randrange(len(target))
            )
            target[key] = deepcopy(rng.choice(JUNK))
        try:
            prepare(body, api, **options)
        except ContextError:
            continue
        answered += 1
    assert 100 < answered < 600
