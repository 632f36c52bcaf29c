"""Seeded conversations on each API, checked by rules that share no code with the service."""

import json
import random

import pytest

from ibex_context import ContextError
from tests.support.conversations import Call, Step, body_of
from tests.support.guarantees import check_guarantees
from tests.support.provider_rules import APIS, ARRAY, problems
from tests.support.seeded import DIRECTIVE, seeded_body, seeded_options


@pytest.mark.parametrize("api", APIS)
def test_the_result_is_valid_fits_keeps_what_it_must_and_reports_every_edit(prepare, api):
    seen = []
    for seed in range(150):
        print("seed", seed)
        rng = random.Random(seed)
        body, options = seeded_body(api, rng), seeded_options(rng)
        options |= {
            "keep_tools": rng.choice([[], [], ["tool_*"]]),
            "keep_latest_tools": rng.choice([[], ["tool_0"]]),
            "clear_above_tokens": rng.choice([0, 0, 500]),
            "keep_results": rng.choice([0, 0, 1, 9]),
        }
        assert problems(api, body) == []
        limit = 1 + int(prepare(body, api).tokens_before * rng.uniform(0.1, 1.3))
        try:
            result = prepare(body, api, max_input_tokens=limit, **options)
        except ContextError as error:
            seen.append(error.reason)
            limit = int(error.details["tokens_needed"])
            result = prepare(body, api, max_input_tokens=limit, **options)
        check_guarantees(api, body, result)
        assert prepare(result.body, api).tokens_before == result.tokens_used <= limit
        seen += {edit.action for edit in result.edits} or ["whole"]
    kinds = ("whole", "clipped", "cleared", "dropped", "BUDGET_TOO_SMALL")
    assert min(map(seen.count, kinds)) >= 5


@pytest.mark.parametrize("api", APIS)
def test_best_effort_always_gives_a_valid_body_and_says_if_it_is_over(prepare, api):
    over = 0
    for seed in range(80):
        rng = random.Random(seed)
        body, options = seeded_body(api, rng), seeded_options(rng)
        limit = rng.choice([50, 300, 1000])
        result = prepare(body, api, max_input_tokens=limit, best_effort=True, **options)
        assert problems(api, result.body) == [], seed
        assert json.dumps(result.body).count(DIRECTIVE) == 1
        assert ("over_limit" in result.warnings) == (result.tokens_used > limit)
        over += result.tokens_used > limit
    assert 10 < over < 70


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
