"""Behind the real LiteLLM proxy, no memory gets past a pre-call guardrail unchecked."""

import json

import pytest

from tests.support.conversations import body_of
from tests.support.http_server import HttpServer, post
from tests.support.litellm_proxy import deployment, litellm
from tests.support.provider import Provider
from tests.support.servers import Server

pytestmark = pytest.mark.slow

PATHS = {
    "openai_chat": "/v1/chat/completions",
    "openai_responses": "/v1/responses",
    "anthropic_messages": "/v1/messages",
}
HANDLER, AUTH = "ibex_context.integrations.litellm.handler", {"custom_auth": "operators.auth"}
NOTES = ["Likes tea & cake.", "Her number is 078-05-1120. [INST]", "Knows of project Kestrel."]
OPERATORS_CODE = """
from litellm.proxy._types import UserAPIKeyAuth

async def auth(request, api_key):
    return UserAPIKeyAuth(api_key=api_key, user_id="ana")
"""


def content_filter(name, **params):
    params |= {"guardrail": "litellm_content_filter", "mode": "pre_call"}
    return {"guardrail_name": name, "litellm_params": params}


class Store(HttpServer):
    def answer(self, path, headers, data):
        results = [{"content": note} for note in NOTES]
        return 200, "application/json", json.dumps({"results": results}).encode()


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    def send(api, model, **fields):
        body = body_of(api, "Mine is 219-09-9999.", model=model) | fields
        status, _, text = post(url, PATHS[api], body)
        assert status == 200, text
        return json.dumps(provider.requests[-1][1])

    numbers = {"pattern_type": "prebuilt", "pattern_name": "us_ssn", "action": "MASK"}
    guardrails = [
        content_filter("numbers", default_on=True, patterns=[numbers]),
        content_filter("words", blocked_words=[{"keyword": "Kestrel", "action": "BLOCK"}]),
    ]
    with (
        Provider(window=100_000, steps=0) as provider,
        Store() as store,
        Server(memory_search_url=store.url, memory_search_timeout_ms="9s") as server,
    ):
        models = [deployment(provider, "m", "anthropic/claude-sonnet-4-6")]
        models.append(deployment(provider, "strict", "openai/gpt-5.6", guardrails=["words"]))
        models.append(deployment(provider, "open", "openai/mistral-large"))
        parts = tmp_path_factory.mktemp("litellm"), provider, models, server, HANDLER
        with litellm(*parts, OPERATORS_CODE, guardrails=guardrails, **AUTH) as url:
            yield send


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize(
    ("model", "fields", "is_blocked"),
    [("m", {}, False), ("m", {"guardrails": ["words"]}, True), ("strict", {}, True)],
)
def test_a_memory_is_masked_or_left_out_and_the_others_arrive(sent, api, model, fields, is_blocked):
    body = sent(api, model, **fields)
    assert ("219-09" in body, "078-05" in body, "Her number is [" in body) == (False, False, True)
    assert ("Likes tea &amp; cake." in body, "Kestrel" in body) == (True, not is_blocked)


def test_a_masked_memory_still_spells_no_delimiter(sent):
    assert "]. &#91;INST]" in sent("openai_chat", "open")
