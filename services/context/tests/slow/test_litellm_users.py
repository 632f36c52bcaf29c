"""Behind the real LiteLLM proxy: whose memories are searched for, and calls that are observed."""

import json
import re

import pytest

from tests.support.blocks import result, say, words
from tests.support.conversations import Call, Step, body_of
from tests.support.http_server import HttpServer, post
from tests.support.litellm_proxy import DIRECTIVE, deployment, litellm
from tests.support.provider import Provider
from tests.support.servers import Server

pytestmark = pytest.mark.slow

PATHS = {
    "openai_chat": "/v1/chat/completions",
    "openai_responses": "/v1/responses",
    "anthropic_messages": "/v1/messages",
}
HANDLER, AUTH = "ibex_context.integrations.litellm.handler", {"custom_auth": "operators.auth"}
OPERATORS_CODE = """
import json
from litellm.proxy._types import UserAPIKeyAuth

async def auth(request, api_key):
    options = json.loads(request.headers["x-test-options"])
    user = request.headers.get("x-test-user")
    return UserAPIKeyAuth(api_key=api_key, user_id=user, metadata={"ibex_context": options})
"""


class Store(HttpServer):
    def answer(self, path, headers, data):
        results = [{"content": f"A note of {json.loads(data)['user_id']}."}]
        return 200, "application/json", json.dumps({"results": results}).encode()


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("litellm")
    with (
        Provider(window=100_000, steps=0) as provider,
        Store() as store,
        Server(memory_search_url=store.url, memory_search_timeout_ms="9s") as server,
    ):
        models = [deployment(provider, "m", "anthropic/claude-sonnet-4-6")]
        models.append(deployment(provider, "old", "openai/gpt-3.5-turbo-instruct"))
        with litellm(folder, provider, models, server, HANDLER, OPERATORS_CODE, **AUTH) as url:
            yield url, provider, server


def send(parts, api, user, options, steps=(), **fields):
    url, provider, _ = parts
    headers = [("x-test-user", user), ("x-test-options", json.dumps(options))]
    status, replied, _ = post(
        url, PATHS[api], body_of(api, "Hi", steps, model="m") | fields, headers
    )
    assert status == 200
    return json.dumps(provider.requests[-1][1]), replied


@pytest.mark.parametrize("api", PATHS)
def test_the_user_is_the_keys_whatever_the_request_or_the_keys_metadata_says(parts, api):
    claims = {"metadata": {"user_id": "bo", "user_api_key_user_id": "bo"}}
    for user, notes in (("ana", ["ana"]), (None, [])):
        sent, _ = send(parts, api, user, {"user_id": "bo"}, **claims)
        assert [name for name in ("ana", "bo") if f"A note of {name}." in sent] == notes


@pytest.mark.parametrize("api", PATHS)
def test_an_observed_call_goes_on_as_it_came(parts, api):
    steps = [Step("On.", [Call(f"c{n}", words(500))]) for n in range(9)]
    plain, _ = send(parts, api, None, {"directive": ""}, steps)
    options = {"observe_only": True, "max_input_tokens": 2000, "cache_breakpoints": True}
    for more in ({"request_id": api}, {"on_overflow": "refuse"}, {"on_failure": "?"}):
        sent, headers = send(parts, api, "ana", options | more, steps)
        assert (sent, DIRECTIVE in sent) == (plain, False)
        assert "x-ibex-context-tokens-used" not in headers
    assert parts[2].logged(request_id=api, observe_only=True)["tokens_saved"] > 2000


def test_an_observed_call_that_we_could_not_prepare_is_not_refused(parts):
    for observes, status in ((False, 403), (True, 200)):
        headers = [("x-test-options", json.dumps({"observe_only": observes}))]
        body = {"model": "old", "prompt": "Hi"}
        assert post(parts[0], "/v1/completions", body, headers)[0] == status


class Claude(HttpServer):
    def answer(self, path, headers, data):
        self.sent = json.loads(data)
        usage = {"input_tokens": 1, "output_tokens": 1}
        reply = {"id": "m", "type": "message", "role": "assistant", "model": "m", "usage": usage}
        reply |= {"content": [{"type": "text", "text": "OK."}], "stop_reason": "end_turn"}
        return 200, "application/json", json.dumps(reply).encode()


def test_with_the_service_down_thinking_stays_and_the_provider_judges_a_users(tmp_path):
    body = body_of("anthropic_messages", "Hi", [Step("On.", [Call("c", "ok")])], model="m", tools=1)
    body["messages"][1]["content"].insert(
        0, {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    )
    with Claude() as claude, Server() as server:
        models = [deployment(claude, "m", "anthropic/claude-opus-5-5")]
        with litellm(tmp_path, claude, models, server, HANDLER, OPERATORS_CODE, **AUTH) as url:
            server.process.terminate()
            server.process.wait()
            for user in (None, "ana"):
                headers = [("x-test-user", user), ("x-test-options", '{"directive": ""}')]
                assert post(url, "/v1/messages", body, headers)[0] == 200
                assert claude.sent["messages"] == body["messages"]
                assert ("drop_block" in json.dumps(claude.sent)) == bool(user)


WITH_MEMORIES = """
from ibex_context import ScoredMemory
from ibex_context.integrations.litellm import ContextHandler

class Handler(ContextHandler):
    async def memories(self, key, data):
        return [ScoredMemory("", f"Note {data['user']} {len(data['messages'])}.")]

    async def owner(self, key, data):
        return data["user"] if data["user"] != "nobody" else None

handler = Handler()
"""


def test_a_handlers_memories_stay_only_with_the_owner_that_it_names(tmp_path):
    def notes(user, turns):
        body = body_of("openai_chat", "Hi", [Step("Yes.", user="And?")] * turns, model="m")
        headers = [("x-test-user", "the key's"), ("x-test-options", "{}")]
        assert post(url, "/v1/chat/completions", body | {"user": user}, headers)[0] == 200
        return re.findall(r"Note (\w+ \d)", json.dumps(provider.requests[-1][1]))

    def thinking_read(step, options):
        headers = [("x-test-options", json.dumps(options))]
        status, _, text = post(url, "/v1/messages", bound | {"user": "cy"}, headers)
        assert status == 200, text
        answer = json.loads(text)["content"]
        bound["messages"] += [
            say("assistant", answer),
            say("user", [result(answer[-1]["id"], f"STEP {step}")]),
        ]
        return provider.thinking_kept[-1]

    bound = body_of("anthropic_messages", "Go", tools=1, model="bound")
    with Provider(100_000, 9) as provider, Server() as server:
        models = [deployment(provider, "m", "openai/gpt-4o")]
        models.append(deployment(provider, "bound", "anthropic/claude-opus-5-5"))
        code = OPERATORS_CODE + WITH_MEMORIES
        with litellm(tmp_path, provider, models, server, "operators.handler", code, **AUTH) as url:
            users = ("ana", "bo", "nobody")
            assert [notes(user, 0) for user in users] == [["ana 1"], ["bo 1"], ["nobody 1"]]
            second = [["ana 1", "ana 3"], ["bo 1", "bo 3"], ["nobody 3"]]
            assert [notes(user, 1) for user in users] == second
            kept = [thinking_read(step, {"observe_only": step > 2}) for step in range(1, 6)]
            assert kept == [0, 1, 0, 1, 2]
