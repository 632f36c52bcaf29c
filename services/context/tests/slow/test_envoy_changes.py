"""Behind a real Envoy: a routes file that changes, and routes that are only observed."""

import gzip
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby

import pytest

from tests.support.blocks import result, say, words
from tests.support.conversations import Call, Step, body_of
from tests.support.envoy import MODES, as_the_providers, envoy
from tests.support.http_server import HttpServer, post
from tests.support.provider import Provider
from tests.support.servers import Server, scrape, wait_for

pytestmark = pytest.mark.slow

PATH, HI = "/v1/chat/completions", body_of("openai_chat", "Hi")


class Echo(HttpServer):
    def answer(self, path, headers, data):
        self.last = headers, data
        return 200, "application/json", data if data.startswith(b"{") else b"{}"


class ConfigMap:
    """The kubelet writes a new folder, and then swaps one link."""

    def __init__(self, folder, text):
        self._folder, self._version, self.file = folder, 0, folder / "routes.toml"
        self.write(text)
        self.file.symlink_to("..data/routes.toml")

    def write(self, text):
        self._version += 1
        (version := self._folder / f"..{self._version}").mkdir()
        (version / "routes.toml").write_text(text)
        (self._folder / "..data_tmp").symlink_to(version.name)
        (self._folder / "..data_tmp").replace(self._folder / "..data")


@contextmanager
def gateway(folder, text, mode="BUFFERED", **settings):
    routes = ConfigMap(folder, text)
    with (
        as_the_providers(Echo()) as upstream,
        Server(routes_file=routes.file, metrics_addr="127.0.0.1:0", **settings) as server,
        envoy(folder, server, upstream, mode) as url,
    ):
        yield url, server, upstream, routes


def test_the_directive_changes_under_load_and_a_bad_file_changes_nothing(tmp_path):
    def client():
        seen = []
        while not done.is_set() and len(seen) < 20_000:
            status, _, text = post(url, PATH, HI)
            seen.append(json.loads(text)["messages"][0]["content"] if status == 200 else status)
            latest[threading.get_ident()] = seen[-1]
        return [directive for directive, _ in groupby(seen)]

    def all_have(directive):
        wait_for(lambda: list(latest.values()) == [directive] * 8)

    def is_valid():
        return scrape(server)["ibex_context_routes_file_valid"]

    done, latest, text = threading.Event(), {}, '[default]\ndirective = "{}"'.format
    with gateway(tmp_path, text("One")) as (url, server, _, routes), ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(client) for _ in range(8)]
        try:
            all_have("One")
            routes.write(text("Two"))
            all_have("Two")
            faults = [routes.write, lambda _: routes.write("\n"), lambda _: routes.file.unlink()]
            for count, fault in enumerate(faults, 1):
                fault("[default")
                wait_for(lambda n=count: len(server.lines(level="warning")) == n)
            assert not is_valid()
            routes.file.write_text(text("Three") + "\n[routes.new]")
            all_have("Three")
        finally:
            done.set()
        assert [one.result() for one in clients] == [["One", "Two", "Three"]] * 8
        assert is_valid()
        assert list(server.logged(event="routes reloaded")["changed"]) == ["default", "new"]
        assert (
            scrape(server)['ibex_context_prompts_total{family="gpt",observed="no",route="new"}']
            == 0
        )


@pytest.mark.parametrize("mode", MODES)
def test_an_observed_request_goes_on_as_it_came_and_the_log_says_what_would_be(tmp_path, mode):
    options = 'directive = "D"\nmax_input_tokens = 2000\nobserve_only = true'
    steps = [Step("On.", [Call(f"c{n}", words(9000))]) for n in range(9)]
    long = json.dumps(body_of("openai_chat", "TASK", steps), indent=1).encode()
    cases = [
        (PATH, long, [], ("prepared", None)),
        (PATH, gzip.compress(long), [("content-encoding", "gzip")], ("prepared", None)),
        (PATH, long, [("user-agent", "claude-cli/2")], ("refused", 400)),
        (PATH, b"[not JSON", [], ("refused", 400)),
        (PATH, b"", [], ("refused", 400)),
        (PATH, long, [("content-encoding", "br")], ("refused", 415)),
        (PATH, long * 9, [], ("refused", 413)),
        ("/v1/completions", long, [], ("refused", 403)),
        ("/v1/responses/input_tokens", b'{"input": "Hi"}', [], ("counted", None)),
    ]
    limit = {"max_message_bytes": 6 * len(long) if mode != "BUFFERED" else int(9.1 * len(long))}
    with gateway(tmp_path, f"[default]\n{options}", mode, **limit) as (url, server, upstream, _):
        for number, (path, body, headers, expected) in enumerate(cases):
            headers = [*headers, ("x-request-id", f"r{number}")]
            status, replied, _ = post(url, path, body, headers)
            assert (status, upstream.last[1] == body) == (200, True), number
            assert all(upstream.last[0][name] == value for name, value in headers)
            assert not any(name.startswith("x-ibex") for name in replied)
            line = server.logged(request_id=f"r{number}", observe_only=True)
            assert (line["outcome"], line.get("http_status")) == expected, number
        assert server.logged(event="request", request_id="r0")["tokens_saved"] > 70_000
        line = server.logged(event="request", request_id="r0")
        assert (line["applied"], line["directive"]) == (False, "withheld")
        metrics = scrape(server)
    assert metrics["ibex_context_tokens_saved_total"] == 0
    assert (
        metrics['ibex_context_prompts_trimmed_total{family="gpt",observed="yes",route="default"}']
        == 2
    )
    assert (
        metrics['ibex_context_directives_total{observed="no",result="present",route="default"}']
        == 0
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "later",
    [
        'directive = ""',
        'directive = "D"\nobserve_only = true',
        'directive = "D"\nobserve_only = true\nmax_input_tokens = 9\non_overflow = "refuse"',
    ],
)
def test_once_we_stop_editing_only_the_earlier_thinking_is_lost(tmp_path, mode, later):
    body = body_of("anthropic_messages", "Go", tools=1, model="claude-opus-5-5")
    memories = 'memories = [{ content = "Likes tea." }]' * ("observe" not in later)
    routes = ConfigMap(tmp_path, f'[default]\ndirective = "D"\n{memories}')
    with (
        Server(routes_file=routes.file) as server,
        as_the_providers(Provider(100_000, 9)) as provider,
        envoy(tmp_path, server, provider, mode) as url,
    ):
        for step in range(1, 7):
            if step == 3:
                routes.write(f"[default]\n{later}")
                server.logged(event="routes reloaded")
            status, _, text = post(url, "/v1/messages", body)
            assert status == 200, text
            answer = json.loads(text)["content"]
            results = [result(answer[-1]["id"], f"STEP {step}")]
            body["messages"] += [say("assistant", answer), say("user", results)]
            assert post(url, "/v1/messages/count_tokens", body)[0] == 200
    assert provider.thinking_kept == [0, 1, 0, 1, 2, 3]
    assert ["system" in sent for _, sent in provider.requests] == [True] * 2 + [False] * 4


def test_a_routes_own_memories_stay_until_its_list_changes(tmp_path):
    def notes(turns):
        body = body_of("openai_chat", "Hi", [Step("Yes.", user="And?")] * turns)
        messages = json.loads(post(url, PATH, body)[2])["messages"]
        return [re.findall(r"Note (\w)", one["content"]) for one in messages[::2]]

    text = '[default]\nmemories = [{{ content = "Note {}." }}]'.format
    with gateway(tmp_path, text("a")) as (url, server, _, routes):
        assert [notes(0), notes(1)] == [[["a"]], [["a"], []]]
        routes.write(text("b"))
        server.logged(event="routes reloaded")
        assert notes(2) == [[], [], ["b"]]
