"""Behind a real Envoy: calls for a user, whose memories are searched for."""

import json
import threading
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.support.conversations import body_of
from tests.support.envoy import MODES, as_the_providers, envoy, with_users
from tests.support.http_server import HttpServer, post
from tests.support.provider import Provider
from tests.support.servers import PATIENCE, Server, wait_for

pytestmark = pytest.mark.slow


class Store(HttpServer):
    def answer(self, path, headers, data):
        return 200, "application/json", b'{"results": [{"content": "Likes tea."}]}'


def test_thinking_stays_valid_when_counted_and_in_a_fallback_with_no_directive(tmp_path):
    def send(path):
        status, _, text = post(url, path, body, [("x-user-id", "ana")])
        assert status == 200, text
        return json.loads(text)

    (routes := tmp_path / "routes.toml").write_text("")
    body = body_of("anthropic_messages", "Go", tools=1, model="claude-opus-5-5")
    with (
        Store() as store,
        Server(routes_file=routes, memory_search_url=store.url, max_messages=4) as server,
        as_the_providers(Provider(100_000, 9)) as provider,
        envoy(tmp_path, server, provider, edit=with_users) as url,
    ):
        for step in range(1, 4):
            answer = send("/v1/messages")["content"]
            ids = (block["id"] for block in answer if block["type"] == "tool_use")
            results = [{"type": "tool_result", "tool_use_id": one} for one in ids]
            body["messages"] += [
                {"role": "assistant", "content": answer},
                {"role": "user", "content": [one | {"content": f"STEP {step}"} for one in results]},
            ]
            assert send("/v1/messages/count_tokens")["input_tokens"]
        assert server.logged(outcome="directive_only")["reason"] == "LIMIT_EXCEEDED"
        wait_for(lambda: len(server.lines(event="usage")) == 3)  # the fallback is billed too
    assert ["Likes tea." in str(sent) for _, sent in provider.requests] == [True, True, False]
    assert provider.thinking_kept[:2] == [0, 1]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("header", ["x-user-id", "x-amzn-oidc-identity", "remote-user"])
def test_the_header_that_names_the_user_reaches_no_provider(tmp_path, mode, header):
    class Echo(HttpServer):
        def answer(self, path, headers, data):
            return 200, "text/plain", str(headers).encode()

    def edit(config):
        return with_users(config).replace("REQ(x-user-id)", f"REQ({header})")

    (routes := tmp_path / "routes.toml").write_text("[routes.anthropic]\nobserve_only = true")
    with (
        Server(routes_file=routes) as server,
        as_the_providers(Echo()) as provider,
        envoy(tmp_path, server, provider, mode, edit) as url,
    ):
        for path in ("/v1/chat/completions", "/v1/embeddings", "/v1/files", "/v1/messages"):
            headers = [(header, "7"), ("x-stainless-retry-count", "7")]
            status, _, seen = post(url, path, body_of("openai_chat", "Hi"), headers)
            assert (status, header in seen, "retry-count" in seen) == (200, False, True), path


def test_a_client_that_hangs_up_during_a_search_has_its_own_outcome(tmp_path):
    class Slow(Store):
        def answer(self, *request):
            asked.set()
            gone.wait(PATIENCE)
            return super().answer(*request)

    (routes := tmp_path / "routes.toml").write_text('[default]\nuser_id = "ana"')
    asked, gone = threading.Event(), threading.Event()
    with (
        Slow() as store,
        Server(
            routes_file=routes, memory_search_url=store.url, memory_search_timeout_ms="9s"
        ) as server,
        as_the_providers(Provider(1000, 0)) as provider,
        envoy(tmp_path, server, provider) as url,
    ):
        with closing(HTTPConnection(url.removeprefix("http://"))) as client:
            client.request("POST", "/v1/chat/completions", json.dumps(body_of("openai_chat", "Hi")))
            assert asked.wait(PATIENCE)
        assert server.logged(event="request")["outcome"] == "abandoned"
        gone.set()
