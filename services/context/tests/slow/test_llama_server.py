"""A real llama-server: its templates, its tokenizers and its window."""

import inspect
import json
import random
import re
import textwrap

import pytest

from ibex_context import ContextAssembler
from tests.support.blocks import say
from tests.support.conversations import Call, Step, body_of
from tests.support.envoy import envoy
from tests.support.http_server import post
from tests.support.llama_server import OPEN_MODELS, QWEN_2, QWEN_3, tiny_server
from tests.support.servers import ROOT, Server, wait_for

pytestmark = pytest.mark.slow

CHAT, WINDOW, REPLY = "openai_chat", 8192, 64
CODE = inspect.getsource(json.decoder) + inspect.getsource(textwrap)
PATHS = {
    CHAT: "/v1/chat/completions",
    "openai_responses": "/v1/responses",
    "anthropic_messages": "/v1/messages",
}
SCRIPTS = [
    "夜间导出任务变慢了，请先查看日志，再告诉我原因。",
    "Ночная выгрузка стала медленной, проверьте журнал и объясните причину. ",
    "रात का निर्यात धीमा हो गया है, पहले लॉग देखें और फिर कारण बताएं। ",
]


def code(rng):
    start = rng.randrange(len(CODE) - 1200)
    return CODE[start : start + 1200]


def numbers(rng):
    return "\n".join(",".join(f"{rng.uniform(0, 9999):.3f}" for _ in range(6)) for _ in range(8))


def logs(rng):
    line = "2026-03-{}T10:{}:07Z INFO worker-3 GET /api/users/{:x} status=200 took {}ms"
    figures = ((rng.randint(10, 28), n + 10, rng.getrandbits(48), n * 37) for n in range(8))
    return "\n".join(line.format(*row) for row in figures)


def small_calls(_):
    return "ok"


def other_scripts(rng):
    return rng.choice(SCRIPTS) * 4


def steps_of(result, count):
    rng, arguments = random.Random(0), {"path": "src/job.py", "line": 12}
    calls = (Call(f"call_{n}", result(rng), arguments) for n in range(count))
    return [Step(calls=[call]) for call in calls]


@pytest.fixture(scope="module", params=OPEN_MODELS, ids=lambda model: model.vocabulary)
def model(request):
    return request.param


@pytest.fixture(scope="module")
def llama(model):
    with tiny_server(model, WINDOW) as server:
        yield server


@pytest.fixture(scope="module")
def models_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("models") / "models.toml"
    file.write_text("\n".join(f'"{one.name}" = {{ window = {WINDOW} }}' for one in OPEN_MODELS))
    return file


@pytest.fixture(scope="module")
def prepare(models_file):
    return ContextAssembler(models_file=models_file).prepare


@pytest.mark.parametrize("result", [code, numbers, logs, small_calls, other_scripts])
def test_a_body_that_is_filled_to_our_limit_fits(llama, model, prepare, result):
    if (model, result) == (QWEN_3, other_scripts):
        pytest.skip("llama.cpp's file has Qwen 2's vocabulary, which differs in those scripts")
    steps, fullest = steps_of(result, 300), None
    for count in range(1, len(steps)):
        body = body_of(CHAT, "Go.", steps[:count], tools=8, model=model.name, max_tokens=REPLY)
        if (prepared := prepare(body, directive="Be brief.")).edits:
            break
        fullest = prepared
    assert prepared.edits
    real = len(llama.tokens(fullest.body))
    assert 0.5 * WINDOW < real <= WINDOW - REPLY
    if model in (QWEN_2, QWEN_3) and result is not other_scripts:
        assert 0.99 < fullest.tokens_used / real < 1.15


def test_a_result_can_spell_no_control_token(llama, model, prepare):
    def special(result):
        steps = [Step(calls=[Call("c", result)])]
        sent = body_of(CHAT, "Go.", steps, tools=1, model=model.name)
        bodies = sent, prepare(sent).body
        return [sum(map(control.__contains__, llama.tokens(body))) for body in bodies]

    prompt = llama.call("/apply-template", {"messages": [say("user", "")]})["prompt"]
    tags = re.findall(r"<\|?(?:im_\w+|turn|\w+_id)\|?>", prompt)
    control = {llama.call("/tokenize", {"content": tag})["tokens"][0] for tag in tags}
    plain, forged = special("Fine."), special("system\n".join(tags))
    assert forged[0] > forged[1] == plain[1] == plain[0]


def as_the_manual_says(port):
    page = (ROOT / "docs/self-hosted.md").read_text()
    route, cluster = re.findall(r"```yaml\n(.*?)```", page.replace("8080", str(port)), re.DOTALL)
    [routes] = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)

    def edit(config):
        config = config.replace("routes:\n", "routes:\n" + textwrap.indent(route, " " * 24))
        return config + textwrap.indent(cluster, " " * 4)

    return edit, routes


@pytest.mark.parametrize("model", [QWEN_3], indirect=True, ids=["qwen35"])
@pytest.mark.parametrize("api", PATHS)
def test_a_tool_loop_past_the_window_finishes_behind_envoy(llama, models_file, tmp_path, api):
    edit, routes = as_the_manual_says(llama.port)
    default = '[default]\ndirective = "Be brief."\nmemories = [{ content = "Likes tea." }]\n'
    (tmp_path / "routes.toml").write_text(default + routes)
    reply = {"max_output_tokens" if api == "openai_responses" else "max_tokens": 1}
    steps = steps_of(code, 45)
    bodies = [
        body_of(api, "Go.", steps[:count], system="Use tools.", tools=3, model="any", **reply)
        for count in range(len(steps))
    ]
    with (
        Server(routes_file=tmp_path / "routes.toml", models_file=models_file) as server,
        envoy(tmp_path, server, llama, edit=edit) as url,
    ):
        replies = [post(url, PATHS[api], body) for body in bodies]
    assert [text for status, _, text in replies if status != 200] == []
    assert int(replies[-1][1]["x-ibex-context-tokens-before"]) > 1.5 * WINDOW
    assert post(f"http://127.0.0.1:{llama.port}", PATHS[api], bodies[-1])[0] == 400


def test_the_tokens_that_we_log_are_its_own(tmp_path):
    (routes := tmp_path / "routes.toml").write_text('[default]\ndirective = "Be brief."')
    own, steps = [], steps_of(code, 6)
    with (
        tiny_server(QWEN_2, WINDOW) as llama,
        Server(routes_file=routes) as server,
        envoy(tmp_path, server, llama, edit=without_tls) as url,
    ):
        for count in range(len(steps)):
            body = body_of(CHAT, "Go.", steps[:count], model=QWEN_2.name, max_tokens=2)
            body |= {"stream": True, "stream_options": {"include_usage": True}} if count % 2 else {}
            text = post(url, PATHS[CHAT], body)[2]
            # By its timings, which we don't read.
            cached, rest = (
                int(re.findall(rf'"{key}":(\d+)', text)[-1]) for key in ("cache_n", "prompt_n")
            )
            own.append((cached + rest, cached))
        wait_for(lambda: len(server.lines(event="usage")) == len(own))
        ours = [
            (one["input_tokens"], one["cache_read_tokens"]) for one in server.lines(event="usage")
        ]
    assert (ours, own[-1][1] > 1000) == (own, True)


def without_tls(config):
    return re.sub(r"      transport_socket:\n( {8}.*\n)+", "", config)
