"""Behind a real Envoy: Claude's thinking, once it has been made beside searched memories."""

import json

import pytest

from tests.support.conversations import body_of
from tests.support.envoy import as_the_providers, envoy, with_users
from tests.support.http_server import HttpServer, post
from tests.support.provider import Provider
from tests.support.servers import Server

pytestmark = pytest.mark.slow


class Store(HttpServer):
    def answer(self, path, headers, data):
        return 200, "application/json", b'{"results": [{"content": "Likes tea."}]}'


def test_it_stays_valid_when_counted_and_in_a_fallback_with_no_directive(tmp_path):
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
    assert ["Likes tea." in str(sent) for _, sent in provider.requests] == [True, True, False]
    assert provider.thinking_kept[:2] == [0, 1]
