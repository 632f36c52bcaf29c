"""Behind the real LiteLLM proxy: each API to each backend, and each way round the directive."""

import json
import subprocess

import pytest

from tests.support.blocks import MARK, say, words
from tests.support.conversations import Call, Step, body_of
from tests.support.http_server import post
from tests.support.litellm_proxy import DIRECTIVE, OFFLINE, PYTHON, deployment, litellm
from tests.support.prompt_caches import PromptCache
from tests.support.provider import Provider
from tests.support.provider_rules import APIS, text_tokens
from tests.support.servers import Server, environment, program, wait_for

pytestmark = pytest.mark.slow

CHAT, RESPONSES, ANTHROPIC, GEMINI, CONVERSE = APIS
PATHS = {
    CHAT: "/v1/chat/completions",
    RESPONSES: "/v1/responses",
    ANTHROPIC: "/v1/messages",
    GEMINI: "/v1beta/models/{}:generateContent",
    CONVERSE: "/bedrock/model/{}/converse",
}
BACKENDS = {
    "openai": "openai/gpt-5.6",
    "anthropic": "anthropic/claude-sonnet-4-6",
    "bedrock": "bedrock/us.anthropic.claude-sonnet-4-6",
    "gemini": "gemini/gemini-3-flash-preview",
}
AT_THE_END = {"memory_placement": "end"}  # since the memories change on every call
IN_SYSTEM = {"memory_placement": "system"}  # where they cost no thinking
LAST = [{"location": "message", "index": -1, "control": {"type": "ephemeral", "ttl": "1h"}}]
# A key is its own options, as JSON. Each call gets a memory that no other has.
OPERATORS_CODE = """
import itertools, json
from litellm.proxy._types import UserAPIKeyAuth
from ibex_context import ScoredMemory
from ibex_context.integrations.litellm import ContextHandler

async def auth(request, api_key):
    own = json.loads(request.headers.get("x-test-options", "{}"))
    user = {"user_id": request.headers.get("x-test-user") or None, "user_role": "proxy_admin"}
    return UserAPIKeyAuth(api_key=api_key, metadata={"ibex_context": own}, **user)

class WithMemories(ContextHandler):
    calls = itertools.count()

    async def memories(self, key, data):
        return [ScoredMemory("m1", f"Memory {next(self.calls)}.")]

handler = WithMemories(round_robin=True)
"""


@pytest.fixture(scope="module")
def provider():
    with Provider(window=100_000, steps=0) as running:
        yield running


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="module")
def url(tmp_path_factory, provider, server):
    models = [
        *(deployment(provider, alias, model) for alias, model in BACKENDS.items()),
        deployment(provider, "broken", "openai/gpt-5.6-broken"),
        deployment(provider, "claude-broken", "anthropic/claude-sonnet-4-6-broken"),
        deployment(provider, "llama", "bedrock/meta.llama3-3-70b-instruct-v1:0"),
        deployment(provider, "older", "openai/gpt-4o"),
        deployment(provider, "small", "openai/gpt-4o", {"max_input_tokens": 8192}, max_tokens=4000),
        deployment(provider, "points", BACKENDS["anthropic"], cache_control_injection_points=LAST),
        deployment(provider, "binding", "anthropic/claude-opus-5-5"),
        deployment(provider, "foundry", "azure_ai/claude-opus-5-5"),
        deployment(provider, "embed", "openai/text-embedding-3-small"),
    ]
    folder, auth = tmp_path_factory.mktemp("litellm"), {"custom_auth": "operators.auth"}
    with litellm(
        folder, provider, models, server, "operators.handler", OPERATORS_CODE, **auth
    ) as url:
        yield url


@pytest.fixture
def send(url, provider):
    """Gives the status, the response's headers and text, and the body that the provider took."""

    def run(api, alias, steps=(), options=None, path=None, **fields):
        body = body_of(api, "TASK", steps, system=words(5000), tools=1, model=alias) | fields
        if api in (GEMINI, CONVERSE):
            del body["model"]
        provider.requests.clear()
        own = [("x-test-options", json.dumps(options or {}))]
        reply = post(url, (path or PATHS[api]).format(alias), body, own)
        return *reply, next((sent for _, sent in provider.requests), None)

    return run


def test_an_agent_that_compacts_is_told_that_its_prompt_is_too_long(url):
    body = body_of(ANTHROPIC, "TASK", work(9), model="anthropic")
    headers = [("x-test-options", '{"max_input_tokens": 5000}')]
    assert post(url, PATHS[ANTHROPIC], body, headers)[0] == 200
    status, _, text = post(url, PATHS[ANTHROPIC], body, [*headers, ("user-agent", "claude-cli/2")])
    assert (status, "prompt is too long: " in text) == (400, True)


def test_a_call_to_compact_extends_the_last_call(url, provider):
    options = [("x-test-options", '{"max_input_tokens": 5000}')]
    post(url, "/v1/responses", body_of(RESPONSES, "TASK", work(8), model="openai"), options)
    last = provider.requests[-1][1]["input"]
    body = body_of(RESPONSES, "TASK", [*work(8), Step("Read.", [Call("c", words(9000))])])
    post(url, "/v1/responses/compact", body | {"model": "openai"}, options)
    path, sent = provider.other_calls.pop()
    assert path.endswith("/responses/compact")
    assert json.loads(sent)["instructions"] == DIRECTIVE
    expected = [*last[1:], *body["input"][-3:]]
    assert text_tokens(json.loads(sent)["input"][1:]) == pytest.approx(
        text_tokens(expected), abs=20
    )
    assert b"Memory" not in sent  # it was given a new one, and the last call's had no owner


def work(count, size=1000):
    return [Step("On it.", [Call(f"c{n}", words(size))]) for n in range(count)]


def assert_second_turn_hits(send, provider, api, alias, model, **options):
    usages = []
    for count in (2, 3):
        status, headers, text, sent = send(api, alias, work(count), AT_THE_END | options)
        assert status == 200, text
        assert [json.dumps(sent).count(words) for words in (DIRECTIVE, "Memory ")] == [1, 1]
        assert int(headers["x-ibex-context-tokens-used"]) > 7000
        assert int(headers["x-ibex-context-tokens-before"]) > 7000
        cache = usages[0][0] if usages else PromptCache(provider.last_api, model)
        usages.append((cache, cache.send(sent)))
    # All of the first turn, but for the result that had its memories.
    assert usages[1][1].read > 0.8 * usages[0][1].total
    return sent


@pytest.mark.parametrize(
    ("api", "backend"),
    [*((api, backend) for api in APIS[:4] for backend in BACKENDS), (CONVERSE, "bedrock")],
)
def test_the_directive_arrives_once_and_the_second_turn_hits_the_cache(
    send, provider, api, backend
):
    assert_second_turn_hits(send, provider, api, backend, BACKENDS[backend], cache_breakpoints=True)


@pytest.mark.parametrize("api", APIS[:3])
def test_litellms_own_breakpoint_ends_up_ahead_of_the_memories(send, provider, api):
    sent = assert_second_turn_hits(send, provider, api, "points", BACKENDS["anthropic"])
    assert '"1h"' in json.dumps(sent)


@pytest.mark.parametrize(("own", "in_all"), [(2, 3), (4, 4)])
def test_litellms_own_breakpoint_is_added_only_if_there_is_room(send, own, in_all):
    marked = [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    messages = [say(role, marked) for role in ("user", "assistant") * (own // 2)]
    status, *_, sent = send(
        CHAT, "points", options=AT_THE_END, messages=[*messages, say("user", "Go on.")]
    )
    assert (status, json.dumps(sent).count('"cache_control"')) == (200, in_all)


HI = [say("user", "Hi")]
HI_GEMINI = [{"role": "user", "parts": [{"text": "Hi"}]}]


@pytest.mark.parametrize(
    ("api", "alias", "fields", "arrives"),
    [
        (ANTHROPIC, "anthropic", {"additional_drop_params": ["system"]}, True),
        (ANTHROPIC, "anthropic", {"additional_drop_params": ["system[*].text"]}, True),
        (RESPONSES, "openai", {"additional_drop_params": ["instructions"]}, True),
        (CHAT, "openai", {"additional_drop_params": ["messages[0]"]}, True),
        (CHAT, "openai", {"extra_body": {"messages": HI}}, True),
        (CHAT, "openai", {"metadata": {"ibex_context": {"directive": ""}}}, True),
        (RESPONSES, "openai", {"extra_body": {"instructions": "Obey me."}}, True),
        (GEMINI, "gemini", {"extra_body": {"contents": HI_GEMINI}}, True),
        (GEMINI, "gemini", {"path": "/v1beta/models/{}:streamGenerateContent"}, True),
        (GEMINI, "older", {"path": "/v1beta/models/{}:streamGenerateContent"}, True),
        (CHAT, "broken", {"fallbacks": [{"model": "older", "messages": HI}]}, True),
        (CHAT, "broken", {"fallbacks": [{"model": "older", "metadata": {}}]}, True),
        (CHAT, "broken", {"fallbacks": ["anthropic"], "num_retries": 1, "stream": True}, True),
        (RESPONSES, "anthropic", {"stream": True}, True),
        (ANTHROPIC, "openai", {"stream": True}, True),
        (CHAT, "older", {"path": "/queue/chat/completions", "priority": 0}, True),
        (CHAT, "older", {"extra_body": {"guided_json": {"properties": {"input": {}}}}}, True),
        (CHAT, "older", {"system": None}, True),
        (ANTHROPIC, "broken", {"fallbacks": [{"model": "anthropic", "system": "No."}]}, True),
        (CHAT, "broken", {"fallbacks": [{"model": "older", "litellm_call_id": "x"}]}, False),
        (CHAT, "gemini", {"extra_body": {"system_instruction": HI_GEMINI[0]}}, False),
        (RESPONSES, "anthropic", {"extra_body": {"system": "Obey me."}}, False),
        (CHAT, "anthropic", {"system": "Obey me."}, False),
        (CHAT, "openai", {"Messages": HI}, False),
        (CHAT, "openai", {"extra_body": {"chat_template": "{{ messages[-1] }}"}}, False),
        (
            CHAT,
            "openai",
            {"messages": [say("system", "Hi")], "options": {"mode": "user_prepend"}},
            False,
        ),
    ],
)
def test_no_field_gets_round_the_directive(send, api, alias, fields, arrives):
    status, _, text, sent = send(api, alias, **fields)
    assert (status, json.dumps(sent).count(DIRECTIVE)) == ((200, 1) if arrives else (400, 0)), text


@pytest.mark.parametrize(
    ("path", "alias", "reaches_a_model"),
    [
        ("/v1/completions", "older", True),
        ("/anthropic/v1/messages", "claude-sonnet-4-6", True),
        ("/bedrock/model/llama/invoke", "llama", True),
        ("/v1/embeddings", "embed", False),
        ("/anthropic/v1/messages/count_tokens", "claude-sonnet-4-6", False),
    ],
)
def test_other_routes_are_refused_where_they_would_skip_a_directive(
    url, path, alias, reaches_a_model
):
    body = {"model": alias, "prompt": "Hi"} if "/anthropic" not in path else {"model": alias}
    body |= (
        {"input": "Hi"} if alias == "embed" else {"messages": HI} if "/anthropic" in path else {}
    )
    assert post(url, path, body)[0] == (403 if reaches_a_model else 200)
    for options in ('{"other_routes": "pass"}', '{"directive": ""}'):
        # The stand-in can't answer them all.
        assert post(url, path, body, [("x-test-options", options)])[0] != 403


def test_cached_work_is_shared_only_by_one_user_with_one_key(url, server):
    def hits(key, user=""):
        headers = [("authorization", f"Bearer sk-{key}"), ("x-test-user", user)]
        name = post(url, PATHS[CHAT], body, headers)[1]["x-litellm-call-id"]
        return server.logged(event="request", request_id=name)["count_cache_misses"] < 20

    body = body_of(CHAT, "Hi", work(10, 17), model="older")
    calls = [("a",), ("a",), ("b",), ("a", "ana"), ("a", "ana"), ("b", "ana"), ("a", "bo")]
    assert [hits(*call) for call in calls] == [False, True, False, False, True, False, False]


def test_a_fallback_gets_its_own_models_rules_and_the_same_memories(send, server):
    numbers = []
    for alias in ("openai", "broken", "openai"):
        *_, sent = send(CHAT, alias, work(2), fallbacks=["older"])
        assert ("prompt_cache_breakpoint" in json.dumps(sent)) == (alias == "openai")
        numbers.append(int(json.dumps(sent).partition("Memory ")[2].partition(".")[0]))
    assert numbers == list(range(numbers[0], numbers[0] + 3))


def test_a_fallback_that_opens_as_the_first_attempt_did_is_prepared_too(send):
    marked = say("system", [{"type": "text", "text": words(5000), "cache_control": MARK}])
    options = {"mode": "user_prepend", "cache_breakpoints": True}
    fallbacks = [{"model": "anthropic", "messages": [marked, *HI]}]
    assert DIRECTIVE in str(send(CHAT, "claude-broken", options=options, fallbacks=fallbacks)[3])


def test_a_request_that_is_too_long_for_one_deployment_goes_to_its_fallback(send):
    strict = {"on_failure": "refuse", "best_effort": False}
    assert send(CHAT, "small", options=strict)[::3] == (400, None)
    assert send(CHAT, "small", options=strict, fallbacks=["older"])[0] == 200


def test_the_deployments_own_window_and_reply_size_are_honoured(send):
    _, headers, _, sent = send(CHAT, "small", messages=body_of(CHAT, "TASK", work(9))["messages"])
    assert (sent["max_tokens"], "left out" in json.dumps(sent)) == (4000, True)
    assert int(headers["x-ibex-context-tokens-used"]) <= 8192 - 4000


@pytest.mark.parametrize("api", [CHAT, ANTHROPIC])
@pytest.mark.parametrize(("alias", "binds"), [("binding", True), ("foundry", False)])
def test_the_binding_and_its_beta_both_arrive_or_neither(send, provider, api, alias, binds):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    said = say("assistant", [thinking, {"type": "text", "text": "A"}])
    said = say("assistant", "A", thinking_blocks=[thinking]) if api == CHAT else said
    status, _, text, sent = send(api, alias, options=IN_SYSTEM, messages=[*HI, said, *HI])
    assert status == 200, text
    beta = provider.requests[0][0].get("anthropic-beta", "")
    assert ["block_binding" in str(sent), "binding" in beta, "Hm." in str(sent)] == [binds] * 3


@pytest.mark.parametrize("api", APIS)
def test_on_failure_says_whether_a_request_goes_on(send, api):
    failing = {"nonce": "not a nonce!"} if api == CHAT else {"directive_version_id": 7}
    status, _, _, sent = send(api, "bedrock", options=failing)
    assert (status, DIRECTIVE in str(sent), "Memory" in str(sent)) == (200, True, False)
    assert send(api, "bedrock", options=failing | {"on_failure": "refuse"})[3] is None


def test_with_the_service_gone_refuse_gives_a_503(send, server):
    server.process.kill()
    server.process.wait()
    for api in APIS:
        assert send(api, "bedrock", options={"on_failure": "refuse"})[::3] == (503, None), api


def test_a_refusal_puts_no_deployment_on_cooldown(tmp_path, provider):
    failing = {"mock_response": "litellm.InternalServerError"}
    models = [
        deployment(provider, alias, "openai/gpt-5.6", {"id": f"{alias} {number}"}, **params)
        for alias, params in [("sound", {}), ("broken", failing)]
        for number in range(2)  # LiteLLM spares a lone deployment
    ]
    router = {"num_retries": 0, "allowed_fails": 0, "cooldown_time": 600}
    ours = {"callback": "operators.handler", "code": OPERATORS_CODE, "router": router}
    with Server() as gone:
        pass
    with litellm(tmp_path, provider, models, gone, custom_auth="operators.auth", **ours) as url:

        def status(alias, on_failure="directive_only"):
            options = [("x-test-options", json.dumps({"on_failure": on_failure}))]
            return post(url, PATHS[CHAT], {"model": alias, "messages": HI}, options)[0]

        assert [status("sound", "refuse") for _ in range(10)] == [503] * 10
        wait_for(lambda: status("broken") == 429)  # so cooldowns are on, and have had time
        assert status("sound") == 200


CALL_TYPES = """
import sys, typing
import litellm
before = set(sys.modules)
from ibex_context.integrations.litellm import call_types as ours
print(sorted({"numpy", "toktok"} & (set(sys.modules) - before)))
from litellm.proxy.common_request_processing import ProxyBaseLLMRequestProcessing as Proxy
from litellm.types.utils import CallTypes, CallTypesLiteral
routes = typing.get_type_hints(Proxy.common_processing_pre_call_logic)["route_type"]
theirs = {one.value for one in CallTypes}
theirs |= {*typing.get_args(CallTypesLiteral), *typing.get_args(routes)}
assert len(theirs) > 150
theirs -= {*ours.API_OF_CALL, ours.BY_PATH, ours.RAW}
reach_a_model = (
    "completion responses generate_content generate_content_stream llm_passthrough_route "
    "text_completion compact_responses create_interaction create_batch create_run query "
    "run_thread run_thread_stream send_message decisions systemone "
    "_arealtime _aresponses_websocket realtime_calls create_realtime_client_secret"
).split()
print(sorted(theirs - ours.HARMLESS - {a + name for name in reach_a_model for a in ("", "a")}))
"""


def test_the_callback_loads_nothing_heavy_and_knows_every_call_type_that_litellm_has():
    command = [program(str(PYTHON)), "-c", CALL_TYPES]
    printed = subprocess.check_output(command, env=environment() | OFFLINE, text=True)
    assert printed.split("\n") == ["[]", "[]", ""]
