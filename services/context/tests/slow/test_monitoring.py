"""A real Prometheus scrapes the server, and runs the shipped rules and the dashboard's queries."""

import json
import re
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest

from tests.support.blocks import words
from tests.support.conversations import Call, Step, body_of
from tests.support.envoy import as_the_providers, envoy, with_users
from tests.support.http_server import HttpServer, post
from tests.support.provider import Provider
from tests.support.servers import ROOT, Server, free_port, is_listening, program, wait_for

pytestmark = pytest.mark.slow

SHIPPED, PATH = ROOT / "deploy/monitoring", "/v1/chat/completions"
ROUTES = (
    '[default]\ndirective = "D"\nmax_input_tokens = 3000\nother_routes = "pass"\n[routes.openai]'
)
LONG = [Step("On.", [Call(f"c{n}", words(500))]) for n in range(9)]
FAULTS = """
from ibex_context.chat import prepare
from ibex_context.service.waiting import overloaded

def attempt(self, chat, request, *args, original=prepare.ChatPreparer.finish):
    if b"break" in request.body or b"crowd" in request.body:
        raise RuntimeError if b"break" in request.body else overloaded("planted")
    return original(self, chat, request, *args)

prepare.ChatPreparer.finish = attempt
"""


class Billing(Provider):
    usage = None

    def answer(self, *request):
        if self.usage:
            return 200, "application/json", json.dumps({"usage": self.usage}).encode()
        return super().answer(*request)


class Store(HttpServer):
    def answer(self, path, headers, data):
        user = json.loads(data)["user_id"]
        results = [{"content": "Likes tea.", "user_id": "ana"}]
        return (
            500 if user == "lost" else 200,
            "text/plain",
            json.dumps({"results": results}).encode(),
        )


@contextmanager
def prometheus(folder, server):
    """With the rules as shipped, and a copy that fires at once. Gives a way to ask its API."""
    rules = (SHIPPED / "alerts.yaml").read_text()
    (folder / "at_once.yaml").write_text(re.sub(r" +for: .*\n", "", rules).replace("[30m]", "[4s]"))
    target = {"targets": [server.listening["metrics_addr"]]}
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(SHIPPED / "alerts.yaml"), "at_once.yaml"],
        "scrape_configs": [{"job_name": "ibex-context", "static_configs": [target]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    url = f"http://127.0.0.1:{(port := free_port())}"

    def ask(path, **query):
        status, _, text = post(url, f"/api/v1/{path}?{urlencode(query)}", b"", method="GET")
        assert status == 200, text
        return json.loads(text)["data"]

    command = [program("prometheus"), f"--web.listen-address=127.0.0.1:{port}", "--log.level=error"]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            wait_for(lambda: is_listening(port) and post(url, "/-/ready", b"", (), "GET")[0] == 200)
            wait_for(lambda: ask("query", query="ibex_context_queued_calls")["result"])
            yield ask
        finally:
            process.kill()


def test_every_query_has_data_and_every_alert_fires_only_on_its_fault(tmp_path):
    def send(task, user="ana", steps=(), path=PATH):
        body = body_of("openai_chat", task, steps)
        assert post(url, path, body, [("x-user-id", user)])[0] == 200

    def keep_sending():
        time.sleep(1)
        send("Hi")

    def firing():
        return {one["labels"]["alertname"] for one in ask("alerts")["alerts"]}

    def values(query):
        query = query.replace("$__rate_interval", "5m").replace("$route", "openai")
        return [float(one["value"][1]) for one in ask("query", query=query)["result"]]

    (routes := tmp_path / "routes.toml").write_text(ROUTES)
    panels = json.loads((SHIPPED / "dashboard.json").read_text())["panels"]
    queries = {one["title"]: one["targets"][0]["expr"] for one in panels if one["type"] != "row"}
    settings = {"routes_file": routes, "metrics_addr": "127.0.0.1:0", "prelude": FAULTS}
    with (
        Store() as store,
        Server(memory_search_url=store.url, memory_search_timeout_ms="5s", **settings) as server,
        as_the_providers(Billing(100_000, 0)) as provider,
        envoy(tmp_path, server, provider, edit=with_users) as url,
        prometheus(tmp_path, server) as ask,
    ):
        send("Hi")
        send("Hi", steps=LONG)
        wait_for(lambda: values(queries["Prompts that were trimmed"]) == [pytest.approx(0.5, 0.2)])
        assert values(queries["Prompts with memories"]) == [1]
        wait_for(lambda: keep_sending() or all(map(values, queries.values())))
        assert firing() == set()

        send("Hi", path="/v1/completions")
        for task, user in [("break", "ana"), ("crowd", "ana"), ("Hi", "lost"), ("Hi", "bo")]:
            send(task, user)
        routes.write_text("[")
        rules = [rule for group in ask("rules")["groups"] for rule in group["rules"]]
        names = {rule["name"] for rule in rules}
        wait_for(lambda: firing() == names - {"IbexContextDown", "IbexContextCacheHitRateFell"})
        provider.usage = {"prompt_tokens": 10**8, "prompt_tokens_details": {"cached_tokens": 10**8}}
        wait_for(lambda: keep_sending() or values(queries["Input read from the cache"])[0] > 0.99)
        assert "IbexContextCacheHitRateFell" not in firing()
        provider.usage = {"prompt_tokens": 10**7}
        wait_for(lambda: keep_sending() or "IbexContextCacheHitRateFell" in firing())
        server.process.kill()
        wait_for(lambda: "IbexContextDown" in firing())
        assert (len(rules), {rule["health"] for rule in rules}) == (2 * 9, {"ok"})
