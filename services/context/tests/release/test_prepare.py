"""PrepareChat answers as released, apart from the changelog's changes and its choice of cut."""

import random
from contextlib import ExitStack

import pytest

from ibex_context import ContextError
from ibex_context.client import Client
from tests.support.guarantees import check_guarantees
from tests.support.provider_rules import APIS
from tests.support.seeded import seeded_body, seeded_options
from tests.support.servers import PATIENCE

pytestmark = pytest.mark.parametrize("api", APIS)

MODELS = {
    # No open or unknown model, whose escaping has changed: see the changelog.
    "openai_chat": ["gpt-4o", "gpt-5", "gpt-5.6"],
    "openai_responses": ["gpt-4o", "o3", "gpt-5.6"],
    "anthropic_messages": ["claude-haiku-4-5", "claude-sonnet-4-6", "claude-opus-5-5"],
    "gemini": ["gemini-2.5-pro", "gemini-3-flash-preview"],
    "bedrock_converse": ["us.anthropic.claude-sonnet-4-6", "us.amazon.nova-pro-v1:0"],
}


@pytest.fixture
def clients(servers):
    with ExitStack() as stack:
        yield [stack.enter_context(Client(server.addr, timeout=PATIENCE)) for server in servers]


def test_an_untrimmed_reply_is_the_same(clients, api):
    compared = 0
    for seed in range(300):
        rng = random.Random(seed)
        # An image beside a result no longer starts a turn: see the changelog.
        body = seeded_body(api, rng, attachments=False) | {"model": rng.choice(MODELS[api])}
        flags = ("merge_system", "hoist_system", "skip_if_present", "distinct_content")
        options = seeded_options(rng) | {name: rng.random() < 0.3 for name in flags}
        options |= {
            "directive": rng.choice(["", "Be brief.", options["directive"]]),
            "memory_placement": rng.choice(["turn", "end", "system"]),
            "max_memory_tokens": rng.choice([0, 0, 200]),
            "max_memories": rng.choice([0, 0, 2]),
            "max_input_tokens": rng.choice([0, 500_000]),
        }
        old, new = (client.prepare(body, api=api, nonce="N", **options) for client in clients)
        if old.edits:  # the model's own window was too small
            continue
        compared += 1
        assert new == old, f"seed {seed}"
    assert compared > 280


def test_a_trimmed_reply_keeps_the_guarantees(clients, api):
    released, checkout = clients
    trimmed = 0
    for seed in range(150):
        print("seed", seed)
        rng = random.Random(seed)
        body, options = seeded_body(api, rng), seeded_options(rng) | {"api": api, "nonce": "N"}
        options["memory_placement"] = rng.choice(["turn", "end"])
        sizes = [client.prepare(body, api=api).tokens_before for client in clients]
        limit = int(sizes[0] * rng.uniform(0.2, 1))
        try:
            old = released.prepare(body, max_input_tokens=limit, **options)
        except ContextError:
            continue
        new = checkout.prepare(body, max_input_tokens=limit + sizes[1] - sizes[0], **options)
        check_guarantees(api, body, new)
        for name in ("directive_present", "mode", "encoding"):
            assert getattr(new, name) == getattr(old, name)
        trimmed += bool(old.edits)
    assert trimmed > 75
