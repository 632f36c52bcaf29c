"""Work grows in line with a body's size, whatever its shape. It is counted, and never timed."""

import json
import random
import sys
import unicodedata
from contextlib import suppress
from unittest.mock import Mock

import pytest

from ibex_context import (
    AssembleRequest,
    ContentPart,
    ContextAssembler,
    ContextError,
    Message,
    ScoredMemory,
)
from ibex_context.apis import shortening
from tests.support.conversations import Call, Step, body_of, user
from tests.support.dialects import DIALECTS
from tests.support.provider_rules import APIS, ARRAY
from tests.support.seeded import seeded_body, seeded_options
from tests.support.worst_cases import WORST_CASES

TYPES = [
    "x",
    "text",
    "message",
    "document",
    "tool_result",
    "tool_use",
    "mcp_tool_result",
    "search_result",
    "reasoning",
    "function_call_output",
    "tool_search_output",
    "mcp_call",
    "namespace",
    "image",
    "object",
    "array",
]
KEYS = [
    "content",
    "content",
    "content",
    "output",
    "result",
    "source",
    "document",
    "json",
    "value",
    "response",
    "input",
    "arguments",
    "tools",
    "function",
    "results",
    "reasoning_details",
    "properties",
    "items",
    "anyOf",
    "other",
    "parts",
    "functionResponse",
    "toolResult",
    "guardContent",
]
MODELS = ["gpt-4o", "gpt-5.6", "claude-opus-5-5"]
GROWTH, SLACK = 4, 1.3


@pytest.fixture(scope="module", autouse=True)
def _warm(prepare):
    """A process's first call does work that no later one repeats."""
    prepare({"messages": [user("openai_chat", "hi")]})


class TooMuchWork(BaseException):
    """Nothing in the service catches it."""


def work_of(function, most=float("inf")):
    """One for each call of a Python function, and for each 64 characters that one returns."""
    work = 0

    def count(_frame, event, result):
        nonlocal work
        work += event == "call"
        if event == "return" and isinstance(result, str | bytes):
            work += len(result) // 64
        if work > most:
            raise TooMuchWork

    sys.setprofile(count)
    try:
        with suppress(ContextError):
            function()
    finally:
        sys.setprofile(None)
    return work


def odd_value(seed, scale, salt):
    """The same shape at every scale: so many times as deep, around so many times as much."""
    rng = random.Random(seed)
    layers = [
        (rng.choice([*TYPES, None]), rng.choice(KEYS), rng.random() < 0.3)
        for _ in range(rng.choice([1, 1, 2]))
    ]
    text = f"{salt} " + rng.choice(["word ", "<ibex_memory>", "data:;base64,AAAA "]) * 30
    many = [{"type": "text", "text": f"{n} {text}"} for n in range(10 * scale)]
    value = rng.choice([{"type": "text", "text": text * 10 * scale}, {"content": many}])
    for kind, key, in_a_list in layers * (12 * scale // len(layers)):
        value = {key: [value] if in_a_list else value} | ({"type": kind} if kind else {})
    return value


def in_a_body(api, seed, value, scale):
    rng = random.Random(seed)
    schema = {"name": "f", "parameters": value, "input_schema": value}
    key = "parts" if api == "gemini" else "content"
    if api in DIALECTS:
        result = rng.choice(["functionResponse", "toolResult"])
        value = rng.choice([{"other": value}, {result: {key: [value], "response": value}}])
    places = [
        {ARRAY[api]: [{"role": "user", key: [value]}]},
        {ARRAY[api]: [{"role": "assistant", key: [value]}, user(api, "?")]},
        {ARRAY[api]: [value]},
        {ARRAY[api]: [], "tools": [{"type": "function", **schema}]},
    ]
    options = {"max_input_tokens": rng.choice([0, 200 * scale]), "directive": "D"}
    return json.dumps({"model": rng.choice(MODELS)} | rng.choice(places)), options


def assert_linear(call_at):
    """`call_at(scale, salt)` gives a function. A new salt keeps the cache out of it."""
    work_of(call_at(1, "warm"), most=1_000_000)
    small = work_of(call_at(1, "small"))
    most = SLACK * GROWTH * small
    assert 0 < work_of(call_at(GROWTH, "large"), most) <= most


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("first", range(0, 200, 50))
def test_a_nested_body(prepare, api, first):
    for seed in range(first, first + 50):
        print("seed", seed)

        def call_at(scale, salt, seed=seed):
            value = odd_value(seed, scale, f"{salt} {seed}")
            body, options = in_a_body(api, seed, value, scale)
            return lambda: prepare(body, api, memories=[ScoredMemory("m", "M")], **options)

        assert_linear(call_at)


def test_nested_extras_of_history_that_is_left_out(library):
    for seed in range(100):
        print("seed", seed)

        def call_at(scale, salt, seed=seed):
            part = ContentPart("x", "", json.dumps(odd_value(seed, scale, f"{salt} {seed}")))
            history = [Message("user", parts=[part])]
            request = AssembleRequest(recent_messages=history, include_history=False, model="gpt-5")
            return lambda: library.assemble(request)

        assert_linear(call_at)


@pytest.mark.parametrize("api", APIS)
def test_a_long_conversation(prepare, api):
    for seed in range(15):
        print("seed", seed)
        rng = random.Random(seed)
        body, options = seeded_body(api, rng), seeded_options(rng)

        def call_at(scale, salt, body=body, options=options):
            longer = body | {ARRAY[api]: body[ARRAY[api]] * 3 * scale}
            limit = prepare(longer, api).tokens_before // 2
            return lambda: prepare(longer, api, max_input_tokens=limit, **options)

        assert_linear(call_at)


@pytest.mark.parametrize("case", WORST_CASES)
def test_a_worst_case(case):
    def call_at(scale, _salt):
        api, body, options = case(200 * scale)
        options["memories"] = [ScoredMemory("m", **one) for one in options.get("memories", ())]
        text, library = json.dumps(body), ContextAssembler()
        return lambda: library.prepare(text, api=api, directive="D", best_effort=True, **options)

    assert_linear(call_at)


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0f73", "\u0344\u0316"])
def test_combining_marks_are_sorted_in_short_runs(prepare, monkeypatch, marks):
    monkeypatch.setattr(unicodedata, "normalize", spy := Mock(wraps=unicodedata.normalize))
    text = "a" + "".join(mark * 2000 for mark in marks)
    assert prepare({"model": "qwen3.5-27b", "messages": [user("openai_chat", text)]}).tokens_exact
    assert 0 < max(len(call.args[1]) for call in spy.call_args_list) < 300


@pytest.mark.parametrize("key", ["content", "output", "result"])
def test_one_part_wrapped_forty_times_is_counted_once(prepare, key):
    part = plain = {"type": "text", "text": "hi"}
    for _ in range(40):
        part = {"type": "x", key: part}
    bodies = [{"messages": [{"role": "user", "content": [one]}]} for one in (plain, part)]
    assert work_of(lambda: prepare(bodies[1]), most=10_000)
    assert prepare(bodies[1]).tokens_used == prepare(bodies[0]).tokens_used


def test_an_item_with_a_repeated_key_is_refused_before_it_is_read(prepare):
    body = f'{{"messages": [{{"role": "user", "role": "user", "k": {[1] * 50_000}}}]}}'

    def refused():
        with pytest.raises(ContextError, match="two keys"):
            prepare(body)

    assert work_of(refused) < 10_000


def test_work_that_grows_with_depth_times_size_is_noticed():
    def walk(value):
        return json.dumps(value), [walk(v) for v in value.values() if isinstance(v, dict)]

    def call_at(scale, _salt):
        value = {"text": "word " * 1000 * scale}
        for _ in range(12 * scale):
            value = {"content": value}
        return lambda: walk(value)

    with pytest.raises(TooMuchWork):
        assert_linear(call_at)


def test_an_item_is_read_once_however_often_it_is_sent(prepare):
    def work(salt, copies):
        body = json.dumps({"messages": [{"role": "user", "x": [salt] * 2000}] * copies})
        return work_of(lambda: prepare(body))

    once = work("a", 1)
    assert work("b", 10) < 2 * once
    assert work("b", 10) < once / 2  # now from the cache


def test_a_result_is_cleared_once_however_often_it_is_sent(prepare, monkeypatch):
    monkeypatch.setattr(shortening, "_placeholder", spy := Mock(wraps=shortening._placeholder))
    steps = [Step(calls=[Call("c", "a repeated result " * 100)])] * 40
    assert prepare(body_of("openai_chat", "Go.", steps), max_input_tokens=6000).edits
    assert spy.call_count == 1
