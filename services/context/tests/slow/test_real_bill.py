"""Behind a real Envoy and a real LiteLLM, `report` agrees with the provider's own books."""

import json
import random
import signal
import threading
from contextlib import closing
from http.client import HTTPConnection
from itertools import cycle
from pydoc_data.topics import topics

import grpc
import pytest

from tests.support.blocks import MARK
from tests.support.books import BillingProvider, Books
from tests.support.conversations import Call, Step, body_of
from tests.support.envoy import MODES, TOKEN, as_the_providers, envoy, with_metadata, with_users
from tests.support.http_server import HttpServer, post
from tests.support.litellm_proxy import deployment, litellm
from tests.support.servers import PATIENCE, Server, run_cli, wait_for

pytestmark = pytest.mark.slow

PROSE = " ".join(" ".join(topics.values()).split())
CALLS = {
    "anthropic_messages": ("/v1/messages", {"model": "claude-sonnet-4-6", "cache_control": MARK}),
    "openai_chat": ("/v1/chat/completions", {"model": "gpt-5"}),
}
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
# Each has the sign of its saving, its options, and whether it has a user.
KINDS = {
    "clearing": (1, {"clear_above_tokens": 5000}, False),
    "memories that stay": (-1, {}, True),
    "memories at the end": (-1, {"memory_placement": "end"}, True),
    "observed": (0, {"clear_above_tokens": 5000, "observe_only": True}, False),
}
OPERATORS_CODE = """
import json
from litellm.proxy._types import UserAPIKeyAuth

async def auth(request, api_key):
    own = {"ibex_context": json.loads(request.headers["x-test-options"])}
    user = request.headers.get("x-user-id")
    return UserAPIKeyAuth(api_key=api_key, user_id=user, team_id="search", metadata=own)
"""


def prose(rng, length):
    start = rng.randrange(len(PROSE) - length)
    return PROSE[start : start + length]


class Store(HttpServer):
    def answer(self, path, headers, data):
        numbers = random.Random(data).sample(range(30), 6)
        results = [{"content": prose(random.Random(n), 200)} for n in numbers]
        return 200, "application/json", json.dumps({"results": results}).encode()


def bodies(api, kind):
    rng = random.Random(kind)
    steps = [
        Step(prose(rng, 900), user=prose(rng, 200))
        if KINDS[kind][2]
        else Step("On.", [Call(f"c{n}", prose(rng, 5000))])
        for n in range(35)
    ]
    fields = {"system": prose(rng, 8000), "tools": 3, **CALLS[api][1]}
    streamed = STREAMED if api == "openai_chat" else {"stream": True}
    return [
        body_of(api, kind, steps[:n], **fields | (streamed if n % 3 else {})) for n in range(35)
    ]


def check_the_bill(url, server, provider, api, kind, headers, encodings):
    sign, _, has_user = KINDS[kind]
    session, without_us, provider.books = f"{api}-{kind.replace(' ', '-')}", Books(), Books()
    headers = [*headers, ("x-session-id", session), ("x-user-id", "ana" if has_user else None)]
    for body, encoding in zip(sent := bodies(api, kind), cycle(encodings)):
        status, _, text = post(url, CALLS[api][0], body, [*headers, ("accept-encoding", encoding)])
        assert status == 200, text
        without_us.bill(api, body)
    wait_for(lambda: len(server.lines(event="usage", conversation=session)) == len(sent))
    done = run_cli(
        "report", "-", "--conversation", session, "--json", stdin=server.output().encode()
    )
    total, rows = (json.loads(done.stdout)[key] for key in ("total", "rows"))
    saved = without_us.dollars - provider.books.dollars
    print(f"{session}: saved {total['saved_dollars']:.4f}, truly {saved:.4f}")
    assert total["dollars"] == pytest.approx(provider.books.dollars, rel=0.001)
    assert total["saved_dollars"] == pytest.approx(saved, rel=0.2, abs=1e-6)
    assert sign * saved > 0.05 * without_us.dollars or not sign
    assert {row["cache_break"] for row in rows[1:]} <= {"", "trimming", "memories"}
    assert {row["team"] for row in rows} == {"search"}


@pytest.fixture(scope="module")
def store():
    with Store() as running:
        yield {"memory_search_url": running.url, "memory_search_timeout_ms": "9s"}


@pytest.fixture(scope="module", params=MODES)
def gateway(request, tmp_path_factory, store):
    def edit(config):
        return with_metadata(with_users(config), route="%REQ(x-route)%")

    folder, text = tmp_path_factory.mktemp("bill"), '[default]\nteam = "search"\n'
    for name, (_, options, _) in KINDS.items():
        text += f'[routes."{name}"]\n' + "".join(
            f"{k} = {json.dumps(v)}\n" for k, v in options.items()
        )
    (folder / "routes.toml").write_text(text)
    with (
        as_the_providers(BillingProvider()) as provider,
        Server(routes_file=folder / "routes.toml", grpc_service_token=TOKEN, **store) as server,
        envoy(folder, server, provider, request.param, edit) as url,
    ):
        yield url, server, provider


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("api", CALLS)
def test_through_envoy(gateway, api, kind):
    check_the_bill(*gateway, api, kind, [("x-route", kind)], [None, "gzip", "br", "zstd"])


def test_a_stream_with_no_usage_is_counted_as_unreported(gateway):
    url, server, _ = gateway
    body = body_of("openai_chat", "Hi", model="gpt-5", stream=True)
    assert post(url, "/v1/chat/completions", body, [("x-session-id", "bare")])[0] == 200
    assert server.logged(event="no usage", conversation="bare")["team"] == "search"


def test_usage_that_comes_with_the_wrong_token_is_not_lost_in_silence(gateway):
    _, server, _ = gateway
    with grpc.insecure_channel(server.addr) as channel, pytest.raises(grpc.RpcError):
        channel.stream_unary("/envoy.service.accesslog.v3.AccessLogService/StreamAccessLogs")(
            iter([])
        )
    assert server.logged(event="some responses' usage was lost")["reason"] == "BAD_TOKEN"


def test_through_litellm(tmp_path, store):
    with BillingProvider() as provider, Server(grpc_service_token=TOKEN, **store) as server:
        models = [deployment(provider, "gpt-5", "openai/gpt-5")]
        models.append(deployment(provider, "claude-sonnet-4-6", "anthropic/claude-sonnet-4-6"))
        handler, auth = (
            "ibex_context.integrations.litellm.handler",
            {"custom_auth": "operators.auth"},
        )
        with litellm(tmp_path, provider, models, server, handler, OPERATORS_CODE, **auth) as url:
            for api in CALLS:
                for kind, (_, options, _) in KINDS.items():
                    headers = [("x-test-options", json.dumps(options | {"directive": ""}))]
                    check_the_bill(url, server, provider, api, kind, headers, [None])


def open_stream(url, session="", encoding="identity"):
    connection = HTTPConnection(url.removeprefix("http://"), timeout=PATIENCE)
    body = body_of("anthropic_messages", "Hi", stream=True)
    headers = {"x-session-id": session, "accept-encoding": encoding}
    connection.request("POST", "/v1/messages", json.dumps(body), headers)
    return connection, connection.getresponse()


def test_a_client_that_leaves_in_mid_stream_is_billed_for_its_input(gateway):
    (url, server, provider), chunks = gateway, threading.Semaphore(3)
    provider.between_chunks = lambda: chunks.acquire(timeout=PATIENCE)
    try:
        connection, response = open_stream(url, "left")
        with closing(connection):
            response.read(4 * 97)
        assert server.logged(event="usage", conversation="left")["output_tokens"] == 1
    finally:
        provider.between_chunks = lambda: None
        chunks.release()


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_no_stream_waits_for_a_server_that_is_stalled_and_then_killed(tmp_path, encoding):
    """The provider sends each chunk only once the client has the last."""
    (routes := tmp_path / "routes.toml").write_text("")
    with (
        as_the_providers(BillingProvider()) as provider,
        Server(routes_file=routes) as server,
        envoy(tmp_path, server, provider) as url,
    ):
        assert post(url, "/v1/messages", body_of("anthropic_messages", "Hi"))[0] == 200
        server.logged(event="usage")  # so Envoy's stream of usage is open too
        turn, received = threading.Semaphore(0), b""
        provider.between_chunks = lambda: turn.acquire(timeout=PATIENCE)
        connection, response = open_stream(url, encoding=encoding)
        with closing(connection):
            for number in (signal.SIGSTOP, signal.SIGKILL, *[0] * (len(provider.sent) // 97 - 2)):
                server.process.send_signal(number)
                received += response.read(97)
                turn.release()
            turn.release()
            assert received + response.read() == provider.sent
