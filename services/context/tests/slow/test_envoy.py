"""A real Envoy, with the shipped config, between real SDKs and the stand-in provider."""

import gzip
import json
import socket
from base64 import b64decode, b64encode
from contextlib import ExitStack
from itertools import count
from urllib.parse import quote

import pytest
import pyzstd

from tests.support.agent import STEPS, TASK, WINDOW, run_agent, sdk_client
from tests.support.blocks import say, words
from tests.support.claude_state import BINDING_BETA
from tests.support.conversations import MODELS, Step, body_of
from tests.support.envoy import (
    BRIEF,
    MODES,
    TOKEN,
    as_the_providers,
    envoy,
    with_a_route_for_the_rest,
    with_users,
)
from tests.support.http_server import post
from tests.support.provider import Provider
from tests.support.provider_rules import APIS, ARRAY
from tests.support.servers import Server, scrape, wait_for

pytestmark = pytest.mark.slow

CHAT, RESPONSES, ANTHROPIC, GEMINI, CONVERSE = APIS
DIRECTIVE, CLAUDE = "Never restart a node.", "claude-opus-5-5"
PROFILE = quote(f"arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.{CLAUDE}", safe="")
ROUTES = f"""
[default]
directive = "{DIRECTIVE}"
max_input_tokens = {WINDOW}
cache_breakpoints = true

[routes.gemini]
memories = [{{ content = "Likes tea." }}]

[routes.anthropic]
memories = [{{ content = "Likes milk." }}]

[routes.strict]
best_effort = false
on_failure = "refuse"
max_input_tokens = 100

[routes.lenient]
best_effort = false
other_routes = "pass"
max_input_tokens = 100
"""
HI = body_of(CHAT, "Hi")
PATH = "/v1/chat/completions"


def with_named_routes(config):
    """The header `x-test-route` picks one of Envoy's, which names one of ours in its metadata."""
    kind = "type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute"
    routes = []
    for name in ("strict", "lenient", "absent"):
        overrides = {"grpc_initial_metadata": [{"key": "x-ibex-context-route", "value": name}]}
        header = {"name": "x-test-route", "string_match": {"exact": name}}
        filters = {"envoy.filters.http.ext_proc": {"@type": kind, "overrides": overrides}}
        route = {"match": {"prefix": "/", "headers": [header]}, "route": {"cluster": "openai"}}
        routes.append(f"{' ' * 24}- {json.dumps(route | {'typed_per_filter_config': filters})}\n")
    return config.replace("routes:\n", "routes:\n" + "".join(routes))


@pytest.fixture(scope="module")
def provider():
    with as_the_providers(Provider(WINDOW, STEPS)) as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    (routes := tmp_path_factory.mktemp("routes") / "routes.toml").write_text(ROUTES)
    settings = {"grpc_service_token": TOKEN, "metrics_addr": "127.0.0.1:0", "log_level": "debug"}
    with Server(routes_file=routes, **settings) as running:
        yield running


@pytest.fixture(scope="module", params=MODES)
def mode(request):
    return request.param


@pytest.fixture(scope="module")
def shipped(tmp_path_factory, server, provider, mode):
    folder = tmp_path_factory.mktemp("envoy")
    with envoy(folder, server, provider, mode, with_a_route_for_the_rest) as url:
        yield url


@pytest.fixture(scope="module")
def named(tmp_path_factory, server, provider, mode):
    with envoy(tmp_path_factory.mktemp("envoy"), server, provider, mode, with_named_routes) as url:
        yield lambda route, path, body, *headers: post(
            url, path, body, [("x-test-route", route), *headers]
        )


@pytest.fixture(autouse=True)
def forget(provider):
    provider.requests.clear()
    provider.other_calls.clear()


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS[:4])
def test_the_sdk_finishes_a_long_loop(shipped, provider, api, stream):
    assert run_agent(shipped, api, MODELS[api], stream=stream) == STEPS
    for _, body in provider.requests:
        texts = (DIRECTIVE, TASK, "Likes tea.", "Likes milk.")
        counts = [json.dumps(body).count(text) for text in texts]
        assert counts == [1, 1, api == GEMINI, api == ANTHROPIC]


def test_boto3_finishes_it_too(shipped):
    assert run_agent(shipped, CONVERSE, f"us.anthropic.{CLAUDE}") == STEPS


@pytest.mark.parametrize(
    ("path", "version", "beta"),
    [
        ("/v1/messages?beta=true", None, f"one,two,{BINDING_BETA}"),
        (f"/model/{PROFILE}/invoke", "bedrock-2023-05-31", "one,two"),
        (f"/v1/publishers/anthropic/models/{CLAUDE}:rawPredict", "vertex-2023-10-16", None),
    ],
)
def test_claude_gets_its_rules_on_each_host(shipped, provider, path, version, beta):
    body = body_of(ANTHROPIC, "Hi", [Step("Yes?", user="Go.", thinking="Hm.")], model=CLAUDE)
    if version:
        body = {key: body[key] for key in body.keys() - {"model"}} | {"anthropic_version": version}
    own = [("anthropic-beta", "one"), ("anthropic-beta", "two")] if beta else []
    status, headers, text = post(shipped, path, body, own)
    assert status == 200, text
    [(sent_headers, sent)] = provider.requests
    assert ",".join(sent_headers.get_all("anthropic-beta")) == (beta or BINDING_BETA)
    assert "block_binding" in sent["thinking"]
    assert int(headers["x-ibex-context-tokens-used"]) > int(headers["x-ibex-context-tokens-before"])


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("zstd", pyzstd.compress)])
def test_a_compressed_body_is_read_within_the_size_limit(shipped, provider, encoding, pack):
    packed, header = pack(json.dumps(HI).encode()), [("content-encoding", encoding)]
    assert post(shipped, PATH, packed, header)[0] == 200
    [(headers, sent)] = provider.requests
    assert (headers["content-encoding"], sent["messages"][0]["content"]) == (None, DIRECTIVE)
    assert post(shipped, PATH, pack(b" " * 200_000_000), header)[0] == 413
    assert [post(shipped, PATH, bad, header)[0] for bad in (packed[:-9], b"{}")] == [400, 400]
    assert post(shipped, PATH, packed, [("content-encoding", "br")])[0] == 415
    assert post(shipped, "/v1/embeddings", packed, header)[0] == 200
    assert provider.other_calls == [("/v1/embeddings", packed)]


def test_a_websocket_is_told_at_once_to_use_http(shipped, named, server):
    upgrade = [("connection", "upgrade"), ("upgrade", "websocket")]
    assert post(shipped, "/v1/responses", b"", upgrade, method="GET")[0] == 426
    assert named("lenient", "/v1/responses", b"", *upgrade)[0] == 426


def test_a_call_to_compact_gets_the_directive_and_nothing_else(shipped, provider):
    body = body_of(RESPONSES, words(2 * WINDOW))
    assert post(shipped, "/v1/responses/compact", body)[0] == 200
    assert json.loads(provider.other_calls[0][1]) == body | {"instructions": DIRECTIVE}


def test_an_agent_that_compacts_is_told_that_its_prompt_is_too_long(shipped):
    body = body_of(ANTHROPIC, "Hi", [Step(words(WINDOW), user="Go.")] * 2)
    assert post(shipped, "/v1/messages", body, [("user-agent", "codex_exec/0.177")])[0] == 200
    status, _, text = post(shipped, "/v1/messages", body, [("user-agent", "claude-cli/2.1")])
    assert (status, "prompt is too long: " in text) == (400, True)


def test_uploads_that_stall_hold_no_memory_of_ours(shipped):
    head = f"POST {PATH} HTTP/1.1\r\nhost: a\r\ncontent-length: 15900000\r\n\r\n{{".encode()
    with ExitStack() as stack:
        for _ in range(12):
            address = ("127.0.0.1", int(shipped.rpartition(":")[2]))
            stack.enter_context(socket.create_connection(address)).sendall(head)
        assert post(shipped, PATH, HI | {"padding": "x" * 5_000_000})[0] == 200


@pytest.mark.parametrize("path", ["//v1/./chat/%63ompletions/", "/v1/evals/../chat/completions;x"])
def test_an_odd_spelling_of_the_path_gets_the_directive(shipped, provider, path):
    assert post(shipped, path, HI)[0] == 200
    assert DIRECTIVE in str([provider.requests, provider.other_calls])


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"", 400), (b"{", 400), (b"\xff", 400), (b'{"input": "Hi"}', 400), (b" " * 34_000_000, 413)],
    ids=["empty", "broken", "binary", "another API's", "huge"],
)
def test_a_bad_body_is_never_sent_on(shipped, provider, body, status):
    try:
        assert post(shipped, PATH, body)[0] == status
    except ConnectionError:  # Envoy answered, and closed, while we were still sending
        assert status == 413
    assert provider.requests == provider.other_calls == []


def test_other_routes_are_refused_but_embeddings_files_and_reads_pass(shipped, named, provider):
    file = bytes(range(256)) * 8000
    assert post(shipped, "/v1/completions", {"prompt": "Hi"})[0] == 403
    assert post(shipped, "/model/meta.llama3/invoke", {"prompt": "Hi"})[0] == 403
    assert (
        post(shipped, "/v1beta/models/g:generateContent?$httpMethod=POST", b"", method="GET")[0]
        == 403
    )
    assert post(shipped, "/v1/embeddings", b"{}")[0] == post(shipped, "/v1/files", file)[0] == 200
    assert post(shipped, "/v1/models", b"", method="GET")[0] == 200
    assert named("lenient", "/v1/completions", b"{ }")[0] == 200
    assert [data for _, data in provider.other_calls] == [b"{}", file, b"", b"{ }"]


def test_only_the_operator_chooses_the_route(shipped, named, provider):
    assert named("absent", PATH, HI)[0] == 500
    assert post(shipped, "/v1/completions", {}, [("x-ibex-context-route", "lenient")])[0] == 403
    assert provider.requests == provider.other_calls == []


@pytest.mark.parametrize(
    ("api", "path", "said"),
    [
        (CHAT, PATH, '"code":"context_length_exceeded"'),
        (ANTHROPIC, "/v1/messages", '"invalid_request_error","message":"prompt is too long: '),
        (
            GEMINI,
            "/v1beta/models/g:generateContent",
            "exceeds the maximum number of tokens allowed",
        ),
        (CONVERSE, "/model/m/converse", '{"message":"Input is too long for requested model'),
    ],
)
def test_a_failure_is_refused_in_the_providers_format_or_gets_the_directive_alone(
    named, provider, api, path, said
):
    body = body_of(api, words(500))
    status, headers, text = named("strict", path, body)
    assert (status, said in text) == (400, True), text
    assert headers["x-amzn-errortype"] == ("ValidationException" if api == CONVERSE else None)
    assert named("lenient", path, body)[0] == 200
    assert [DIRECTIVE in str(sent) for _, sent in provider.requests] == [True]


def test_a_client_that_disconnects_sends_nothing_on(shipped, provider, server):
    before = len(server.lines(code="CANCELLED"))
    with socket.create_connection(("127.0.0.1", int(shipped.rpartition(":")[2]))) as client:
        client.sendall(f"POST {PATH} HTTP/1.1\r\nhost: a\r\ncontent-length: 999\r\n\r\n".encode())
        client.sendall(json.dumps(HI).encode())
        assert post(shipped, "/v1/embeddings", b"{}")[0] == 200  # so ours has arrived by now
    wait_for(lambda: len(server.lines(code="CANCELLED")) > before)
    assert (provider.requests, len(provider.other_calls)) == ([], 1)


def test_no_text_or_key_reaches_the_log_or_a_metric(shipped, named, server):
    marker, key = "s3cr3t", ("authorization", "Bearer s3cr3t")
    said = {"model": marker, "messages": [say("user", words(200, marker))]}
    post(shipped, f"{PATH}?{marker}", said, [key])
    post(shipped, f"/v1beta/models/{marker}:generateContent", {marker: marker}, [key])
    named("lenient", f"/{marker}", said, key)
    named("strict", PATH, said, key, ("x-request-id", "last"))
    line = server.logged(request_id="last")
    assert (line["route"], line["outcome"], line["reason"]) == (
        "strict",
        "refused",
        "BUDGET_TOO_SMALL",
    )
    metrics = scrape(server)
    assert metrics['ibex_context_calls_total{code="OK",method="Process"}'] > 0
    assert marker not in server.output() + str(metrics)


def test_the_shipped_routes_file_works_as_it_is(tmp_path, provider):
    with (
        Server(routes_file=BRIEF) as server,
        envoy(tmp_path, server, provider) as url,
    ):
        assert post(url, PATH, HI)[0] == 200
        assert server.logged(method="Process")["route"] == "openai"
    assert provider.requests[0][1]["messages"][0] == say("system", "Be brief.")


def with_a_filter_ahead(config):
    """It answers 429 to a request that has the header `x-test-limited`."""
    kind = "type.googleapis.com/envoy.extensions.filters.http.fault.v3.HTTPFault"
    abort = {"http_status": 429, "percentage": {"numerator": 100}}
    settings = {"@type": kind, "abort": abort, "headers": [{"name": "x-test-limited"}]}
    added = json.dumps({"name": "envoy.filters.http.fault", "typed_config": settings})
    return config.replace("http_filters:\n", f"http_filters:\n{' ' * 18}- {added}\n")


def test_envoys_own_reply_keeps_its_status(provider, server, mode, tmp_path):
    def with_a_small_buffer(config):
        return with_a_filter_ahead(config).replace("limit: 34500000", "limit: 2000")

    with envoy(tmp_path, server, provider, mode, with_a_small_buffer) as url:
        assert post(url, PATH, HI, [("x-test-limited", "1")])[::2] == (429, "fault filter abort")
        if mode == "BUFFERED":
            assert post(url, PATH, HI | {"padding": "x" * 2_000_000})[0] == 413
    assert provider.requests == []


CONTENTS, CONVERSED = (body_of(api, "Hi")[ARRAY[api]] for api in (GEMINI, CONVERSE))
INVOKED = json.dumps({"anthropic_version": "bedrock-2023-05-31", "messages": HI["messages"]})


@pytest.mark.parametrize(
    ("path", "body", "directive"),
    [
        ("/v1/messages/count_tokens?beta=true", HI, lambda sent: sent["system"]),
        (
            "/v1/publishers/anthropic/models/count-tokens:rawPredict",
            HI,
            lambda sent: sent["system"],
        ),
        ("/v1/responses/input_tokens", {"input": "Hi"}, lambda sent: sent["instructions"]),
        (
            "/v1beta/models/g:countTokens",
            {"contents": CONTENTS},
            lambda sent: sent["generateContentRequest"]["systemInstruction"]["parts"][0]["text"],
        ),
        (
            "/v1/projects/p/locations/l/publishers/google/models/g:countTokens",
            {"contents": CONTENTS},
            lambda sent: sent["systemInstruction"]["parts"][0]["text"],
        ),
        (
            "/model/m/count-tokens",
            {"input": {"converse": {"messages": CONVERSED}}},
            lambda sent: sent["input"]["converse"]["system"][0]["text"],
        ),
        (
            "/model/m/count-tokens",
            {"input": {"invokeModel": {"body": b64encode(INVOKED.encode()).decode()}}},
            lambda sent: json.loads(b64decode(sent["input"]["invokeModel"]["body"]))["system"],
        ),
    ],
)
def test_a_count_of_tokens_gets_the_directive(shipped, provider, path, body, directive):
    assert post(shipped, path, body)[0] == post(shipped, path, b"[]")[0] == 200
    [(_, prepared), (_, unreadable)] = provider.other_calls
    assert (directive(json.loads(prepared)), unreadable) == (DIRECTIVE, b"[]")


def test_a_count_passes_the_check_on_thinking_and_is_not_trimmed(shipped, provider):
    messages = [say("user", "Hi")]
    with sdk_client(shipped, ANTHROPIC) as sdk:
        answer = sdk.messages.create(model=CLAUDE, max_tokens=9, messages=messages).content
        messages += [say("assistant", answer[:1]), say("user", words(2 * WINDOW))]
        assert sdk.messages.count_tokens(model=CLAUDE, messages=messages).input_tokens > 2 * WINDOW


def test_cached_work_is_shared_only_by_one_user_with_one_credential(provider, server, tmp_path):
    def hits(*headers, query=""):
        post(url, PATH + query, body, [("x-request-id", name := f"cached{next(ids)}"), *headers])
        return server.logged(method="Process", request_id=name)["count_cache_misses"] == 0

    body, ids = body_of(CHAT, words(500, "secret")), count()
    ana, bo, key = (
        ("x-user-id", "ana@example.com"),
        ("x-user-id", "bö".encode()),
        "authorization",
    )
    with envoy(tmp_path, server, provider, edit=with_users) as url:
        assert [hits(ana), hits(ana), hits(bo), hits(bo)] == [False, True] * 2
        assert not hits(ana, (key, "Bearer 2"))
        assert [hits((key, f"Bearer {n}")) for n in (1, 1, 2, 2)] == [False, True] * 2
    assert "ana@" not in server.output()


def test_with_no_directive_other_routes_pass(tmp_path, provider):
    (routes := tmp_path / "routes.toml").write_text("[default]\ncache_breakpoints = true")
    with Server(routes_file=routes) as server, envoy(tmp_path, server, provider) as url:
        assert post(url, "/v1/completions", {"prompt": "Hi"})[0] == 200
