"""Google's and Amazon's SDKs, through a gateway and a real server, to the stand-in provider."""

import json
from contextlib import closing, contextmanager
from itertools import count

import pytest

from ibex_context import ScoredMemory
from ibex_context.client import Client
from tests.support.agent import REJECTED, STEPS, TASK, WINDOW, run_agent, sdk_client
from tests.support.claude_state import BINDING_BETA
from tests.support.http_server import Gateway
from tests.support.provider import Provider
from tests.support.servers import PATIENCE

pytestmark = pytest.mark.slow

DIRECTIVE, CLAUDE = "Never restart a node.", "global.anthropic.claude-opus-5-5"
PROFILE = f"arn:aws:bedrock:us-east-1:000000000000:inference-profile/{CLAUDE}"


@contextmanager
def through(server, window=WINDOW, **options):
    calls = count()

    def each_call():
        number = 0 if options.get("memory_placement") == "turn" else next(calls)
        memories = [ScoredMemory("m", f"Likes tea, as of call {number}.")]
        fields = {"memories": memories, "max_input_tokens": window, "cache_breakpoints": True}
        return {"directive": DIRECTIVE, **fields, **options}

    with (
        Provider(window, STEPS) as provider,
        Client(server.addr, timeout=PATIENCE) as client,
        Gateway(client, provider, each_call) as gateway,
    ):
        yield gateway, provider


@pytest.mark.parametrize(
    ("api", "model", "options"),
    [
        ("gemini", "gemini-3-flash-preview", {}),
        ("gemini", "gemini-3-flash-preview", {"memory_placement": "turn", "mode": "user_prepend"}),
        ("bedrock_converse", PROFILE, {}),
        ("bedrock_converse", "us.amazon.nova-2-lite-v1:0", {"memory_placement": "turn"}),
        ("bedrock_converse", "meta.llama3-3-70b-instruct-v1:0", {"memory_placement": "system"}),
    ],
)
def test_the_sdk_finishes_a_long_loop(server, api, model, options):
    request = {"stream": bool(options)}
    with through(server, **options) as (gateway, provider):
        if "llama" in model:  # it takes no text beside a result, which comes on the tenth step
            assert run_agent(gateway.url, api, model, most_steps=8) == 9
        else:
            assert run_agent(gateway.url, api, model, **request) == STEPS
            edits = {edit.action for result in gateway.results for edit in result.edits}
            assert {"clipped", "cleared"} <= edits
    for _, body in provider.requests:
        text = json.dumps(body)
        assert [text.count(words) for words in (DIRECTIVE, TASK, "Likes tea")] == [1, 1, 1]
        assert ("cachePoint" in text) == ("claude" in model or "nova" in model)


@pytest.mark.parametrize(("api", "model"), [("gemini", "gemini-3"), ("bedrock_converse", CLAUDE)])
def test_without_us_the_loop_is_rejected(api, model):
    with Provider(WINDOW, STEPS) as provider, pytest.raises(REJECTED, match="too long"):
        run_agent(provider.url, api, model)


def test_with_turn_claude_keeps_its_thinking_on_converse(server):
    with through(server, 1_000_000, memory_placement="turn") as (gateway, provider):
        run_agent(gateway.url, "bedrock_converse", CLAUDE, most_steps=9)
    assert provider.thinking_kept == list(range(10))


def test_claudes_own_body_on_bedrock_gets_its_beta_in_the_body(server):
    messages = [{"role": "user", "content": TASK}]
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 99, "messages": messages}
    with (
        through(server) as (gateway, provider),
        closing(sdk_client(gateway.url, "bedrock_converse")) as client,
    ):
        for _ in range(2):
            reply = json.load(client.invoke_model(modelId=CLAUDE, body=json.dumps(body))["body"])
            result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "4"}
            messages.append({"role": "assistant", "content": reply["content"]})
            messages.append({"role": "user", "content": [result]})
    headers, sent = provider.requests[-1]
    assert (sent["anthropic_beta"], headers["anthropic-beta"]) == ([BINDING_BETA], None)
