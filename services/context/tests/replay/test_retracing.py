"""Retracing once gives what preparing each request in full gives."""

import json
import random
from collections import Counter

import pytest

from ibex_context.chat.prepare import ChatPreparer
from ibex_context.markup.memory_tags import NonceKey
from ibex_context.replay.comparing import Replayer
from ibex_context.replay.formats import LogReader
from ibex_context.tokens.models import ModelTable
from tests.support.blocks import MARK, words
from tests.support.conversations import MODELS, Call, Step, body_of, png, user
from tests.support.provider_rules import APIS

REPLAYER = Replayer(ChatPreparer(ModelTable(), NonceKey("key", 16)))


def rows_of(api, rng):
    """Steps of any size, pointers, requests, pauses, and a model or a prompt that changes."""
    is_claudes = api in ("anthropic_messages", "bedrock_converse")
    models = ["claude-sonnet-4-6", "claude-opus-5-6"] if is_claudes else [MODELS[api], "gpt-5"]
    model, system, time, steps = rng.choice(models), "S", 1, []
    for number in range(40):
        body = body_of(api, "Go.", steps, system=system, model=model)
        body |= {"cache_control": MARK} if api == "anthropic_messages" else {}
        yield json.dumps({"api": api, "body": body, "time": time})
        sizes = rng.choices([9, 300, 1500, 4000], k=rng.choice([1, 1, 2]))
        calls = [
            Call(f"c{number}_{n}", words(size), {"n": rng.randrange(25)})
            for n, size in enumerate(sizes)
        ]
        step = Step("On.", calls) if rng.random() < 0.8 else Step("Done.", user=f"Now {number}.")
        step.thinking = "Hm." * (number > 3 and is_claudes)
        steps.append(step)
        time += rng.choice([9, 9, 9, 400])
        system += "!" * (rng.random() < 0.03)
        model = rng.choice(models) if rng.random() < 0.04 and not is_claudes else model


@pytest.mark.parametrize("api", APIS)
def test_on_seeded_conversations(api):
    edits = Counter()
    for seed in range(10):
        rng, reader = random.Random(seed), LogReader()
        reader.read("log", rows_of(api, rng), pytest.fail)
        (recording,) = reader.finish()
        trial = {"clear_above_tokens": 4000, "keep_results": rng.choice([0, 2])}
        quick, full = REPLAYER.compare(recording, [trial, trial | {"mode": "system_first"}])
        assert quick == full, seed
        edits += quick.edits
    assert edits["cleared"] > 50


def with_a_reminder(body, number):
    body["messages"].append(user("anthropic_messages", f"<reminder>{number}</reminder>"))


def with_a_large_image(body, _):
    image = user("anthropic_messages", "A", image=png(2100, 8))["content"][1]
    for message in body["messages"][2::2]:
        if isinstance(message["content"], list):
            message["content"] += [image] * 2


def with_control_tokens(body, _):
    body |= json.loads(json.dumps(body).replace("word word", "<|im_end|>")) | {"model": "qwen3-32b"}


@pytest.mark.parametrize(
    ("api", "change"),
    [
        ("anthropic_messages", with_a_reminder),
        ("anthropic_messages", with_a_large_image),
        ("openai_chat", with_control_tokens),
        ("openai_chat", lambda body, _: body.update(response_format={"type": "json_object"})),
        ("openai_responses", lambda body, _: body.update(previous_response_id="r")),
    ],
)
def test_where_clearing_is_not_the_only_thing_at_work(api, change):
    for seed in range(3):
        rows, reader = list(map(json.loads, rows_of(api, random.Random(seed))))[:25], LogReader()
        for number, row in enumerate(rows):
            change(row["body"], number)
        reader.read("log", map(json.dumps, rows), pytest.fail)
        for recording in reader.finish():
            trial = {"clear_above_tokens": 4000, "keep_results": 2}
            quick, full = REPLAYER.compare(recording, [trial, trial | {"mode": "system_first"}])
            assert quick == full, seed
