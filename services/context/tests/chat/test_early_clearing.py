"""`clear_above_tokens`: clearing old results to save money, long before the window is full."""

import json
import re
from itertools import pairwise

import pytest

from tests.support.blocks import words
from tests.support.conversations import MODELS, Call, Step, body_of
from tests.support.prompt_caches import PromptCache
from tests.support.provider_rules import APIS, ARRAY, problems

ANTHROPIC, EARLY = "anthropic_messages", {"clear_above_tokens": 10_000}
STEPS = [Step("On.", [Call(f"c{n}", f"R{n}: {words(1000)}", name=f"t{n % 9}")]) for n in range(70)]


def whole(done):
    return [int(n) for n in re.findall(r"R(\d+):", json.dumps(done.body))]


@pytest.mark.parametrize("api", APIS)
def test_it_clears_in_batches_spares_five_and_cuts_the_bill(prepare, api):
    caches, bills, oldest = [PromptCache(api, MODELS[api]) for _ in range(2)], [0, 0], []
    for count in range(1, len(STEPS) + 1):
        body = body_of(api, "TASK", STEPS[:count])
        plain, done = (prepare(body, api, cache_breakpoints=True, **more) for more in ({}, EARLY))
        for side, result in enumerate((plain, done)):
            bills[side] += caches[side].send(result.body).cost()
        assert {edit.action for edit in done.edits} <= {"cleared"}
        assert done.tokens_before >= 10_000 or not done.edits
        assert whole(done) == list(range(whole(done)[0], count))
        assert len(whole(done)) >= min(count, 5)
        oldest.append(whole(done)[0])
    assert problems(api, done.body) == []
    assert oldest == sorted(oldest)
    # Where a read costs half of the price, as on gpt-4o, a rewrite soon pays for itself.
    assert 2 <= sum(a != b for a, b in pairwise(oldest)) <= (15 if api == "openai_chat" else 8)
    assert bills[1] < 0.7 * bills[0]


def test_it_never_clips_or_drops_and_passes_over_kept_tools(prepare):
    steps = [Step(words(40_000), user="Go."), *STEPS]
    body = body_of("openai_chat", "TASK", steps)
    done = prepare(body, keep_tools=["t0"], keep_results=20, **EARLY)
    assert {edit.action for edit in done.edits} == {"cleared"}
    assert {*range(0, 70, 9), *range(50, 70)} <= set(whole(done))


@pytest.mark.parametrize(
    ("api", "mark"),
    [(ANTHROPIC, "cache_control"), ("openai_responses", "prompt_cache_breakpoint")],
)
def test_a_breakpoint_stays_at_the_cut(prepare, api, mark):
    done = prepare(body_of(api, "TASK", STEPS), api, cache_breakpoints=True, **EARLY)
    assert mark in str(done.body[ARRAY[api]][done.edits[-1].index])


def test_no_breakpoint_is_added_to_a_body_whose_cache_is_off(prepare):
    done = prepare(body_of(ANTHROPIC, "TASK", STEPS), ANTHROPIC, **EARLY)
    assert (bool(done.edits), "cache_control" in str(done.body)) == (True, False)


@pytest.mark.parametrize(
    ("api", "thinking", "fields"),
    [
        (ANTHROPIC, "Hm.", {"model": "claude-opus-5-5"}),
        (ANTHROPIC, "", {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}),
    ],
)
def test_it_is_off_with_bound_thinking_or_the_providers_own_clearing(
    prepare, api, thinking, fields
):
    steps = [Step("Hi.", user="Go.", thinking=thinking), *STEPS]
    result = prepare(body_of(api, "TASK", steps, **fields), api, **EARLY)
    assert (result.changed, result.warnings) == (False, ["clearing_skipped"])


@pytest.mark.parametrize(("size", "is_cleared"), [(249, False), (250, True)])
def test_a_result_under_250_tokens_stays(prepare, size, is_cleared):
    steps = [Step("On.", [Call("small", words(size))]), *STEPS]
    done = prepare(body_of("openai_chat", "TASK", steps), **EARLY)
    assert done.edits[0].index == (2 if is_cleared else 4)


def first_batch(prepare, steps, api="openai_chat", **fields):
    """The number of steps at which something is first cleared."""
    bodies = (body_of(api, "TASK", steps[:count], **fields) for count in range(len(steps) + 1))
    return next((n for n, body in enumerate(bodies) if prepare(body, api, **EARLY).edits), None)


def test_cheaper_reads_put_it_off_and_the_cheapest_rule_it_out(prepare):
    models = ("gpt-4o", "gpt-5", "deepseek-v4-pro")  # reads at 0.5, 0.1 and 0.033
    wordy = [Step(words(500), step.calls) for step in STEPS]
    dear, usual, cheap = (first_batch(prepare, wordy, model=model) for model in models)
    assert (dear < usual, cheap) == (True, None)


def test_a_dearer_write_puts_it_off(prepare):
    short, long = (
        first_batch(prepare, STEPS, ANTHROPIC, cache_control={"type": "ephemeral", "ttl": ttl})
        for ttl in ("5m", "1h")
    )
    assert short < long
    body = body_of(ANTHROPIC, "TASK", STEPS[:short])
    for ttl in ("5m", "1h"):
        body["messages"][-1]["content"][-1]["cache_control"] = {"type": "ephemeral", "ttl": ttl}
        assert bool(prepare(body, ANTHROPIC, **EARLY).edits) == (ttl == "5m")


def test_a_persons_new_request_brings_it_on(prepare):
    in_one_turn = first_batch(prepare, STEPS, model="gpt-5")
    steps = [*STEPS[: in_one_turn - 5], Step("Done.", user="Now the tests.")]
    assert first_batch(prepare, steps, model="gpt-5") == len(steps)
    reminder = Step("Done.", user="<system-reminder>Go on.</system-reminder>")
    assert first_batch(prepare, [*steps[:-1], reminder], model="gpt-5") is None


@pytest.mark.parametrize(("model", "is_cleared"), [("gpt-5", True), ("gpt-5.6", False)])
def test_a_cache_of_breakpoints_must_pay_to_write_a_long_task_again(prepare, model, is_cleared):
    body = body_of("openai_chat", words(60_000), STEPS[:30], model=model)
    assert bool(prepare(body, **EARLY).edits) == is_cleared


def test_a_note_that_ends_each_request_and_is_not_kept_does_not_move_the_cut(prepare):
    def cleared(count, notes):
        body = body_of("openai_chat", "TASK", STEPS[:count], model="gpt-5")
        body["messages"] += [{"role": "user", "content": f"It is {count} o'clock."}] * notes
        return len(prepare(body, **EARLY).edits)

    assert [cleared(n, 1) for n in range(10, 40)] == [cleared(n, 0) for n in range(10, 40)]
