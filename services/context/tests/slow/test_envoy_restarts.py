"""Two replicas behind a real Envoy, with the shipped config and default settings."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.conversations import body_of
from tests.support.envoy import as_the_providers, envoy
from tests.support.http_server import post
from tests.support.provider import Provider
from tests.support.servers import PATIENCE, Server, wait_for

pytestmark = pytest.mark.slow


def test_they_restart_in_turn_under_load_and_no_request_fails(tmp_path):
    def client():
        statuses = Counter()
        while not done.is_set() and statuses.total() < 20_000:
            statuses[post(url, "/v1/chat/completions", body_of("openai_chat", "Hi"))[0]] += 1
        return statuses

    def started(addr="127.0.0.1:0"):
        return stack.enter_context(Server(routes_file=routes, grpc_addr=addr))

    def is_serving(replica):
        return len(replica.lines(outcome="prepared")) > 50

    (routes := tmp_path / "routes.toml").write_text('[default]\ndirective = "D"')
    done = threading.Event()
    with ExitStack() as stack:
        replicas = [started(), started()]
        provider = stack.enter_context(as_the_providers(Provider(1000, 0)))
        url = stack.enter_context(envoy(tmp_path, replicas, provider))
        pool = stack.enter_context(ThreadPoolExecutor(8))
        stack.callback(done.set)
        clients = [pool.submit(client) for _ in range(8)]
        for at in (0, 1, 0, 1):
            wait_for(lambda: all(map(is_serving, replicas)))
            replicas[at].process.terminate()
            replicas[at].process.wait(PATIENCE)
            replicas[at] = started(replicas[at].addr)
        wait_for(lambda: all(map(is_serving, replicas)))
        done.set()
        statuses = sum((one.result() for one in clients), Counter())
    print(statuses)
    assert statuses.keys() == {200}
    assert {body["messages"][0]["content"] for _, body in provider.requests} == {"D"}
