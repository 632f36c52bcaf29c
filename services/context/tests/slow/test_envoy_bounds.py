"""Behind a real Envoy: the largest bodies, uploads, stuck workers, and memory that is let go."""

import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection

import pytest

from ibex.context.v1 import context_pb2 as pb
from ibex_context.base.protocol import TOKEN_KEY
from tests.support.envoy import BRIEF, MODES, TOKEN, as_the_providers, envoy
from tests.support.http_server import HttpServer, post
from tests.support.servers import PATIENCE, Server, free_port, refusal, scrape, wait_for
from tests.support.stores import AGENT, ORG

pytestmark = pytest.mark.slow

MIB, PATH = 2**20, "/v1/messages"
SOON = "import ibex_context.rpc.envoy.preparing as preparing; preparing.SECONDS = 0.5\n"


class Upstream(HttpServer):
    def __init__(self):
        self.bodies = []

    def answer(self, path, headers, data):
        self.bodies.append(data)
        return 200, "application/json", b"{}"


@contextmanager
def gateway(folder, mode="BUFFERED", **settings):
    with (
        as_the_providers(Upstream()) as upstream,
        Server(routes_file=BRIEF, **settings) as server,
        envoy(folder, server, upstream, mode) as url,
    ):
        yield url, server, upstream.bodies


def with_a_screenshot(size):
    source = {"type": "base64", "media_type": "image/png", "data": "@"}
    message = {"role": "user", "content": [{"type": "image", "source": source}]}
    frame = json.dumps({"model": "claude-sonnet-4-6", "messages": [message]}).encode()
    return frame.replace(b"@", b"A" * (size - len(frame) + 1))


@pytest.mark.parametrize("mode", MODES)
def test_32_mib_is_prepared_and_more_gets_the_providers_own_413(tmp_path, mode):
    with gateway(tmp_path, mode) as (url, _, sent):
        status, headers, _ = post(url, PATH, with_a_screenshot(32 * MIB))
        assert (status, "x-ibex-context-tokens-used" in headers) == (200, True)
        for size in (32 * MIB + 1, 35_000_000):  # the second is past Envoy's buffer too
            status, _, text = post(url, PATH, with_a_screenshot(size))
            assert (status, json.loads(text)["error"]["type"]) == (413, "request_too_large")
    assert [(len(body) > 32 * MIB, b"Be brief." in body) for body in sent] == [(True, True)]


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/v1/files", []),
        ("/v1/audio/transcriptions", []),
        ("/v1/files", [("anthropic-version", "2023-06-01")]),
        ("/upload/v1beta/files", []),
    ],
)
def test_an_upload_streams_through_though_the_server_is_slow_to_answer(tmp_path, path, headers):
    with gateway(tmp_path) as (url, server, sent):
        server.process.send_signal(signal.SIGSTOP)
        threading.Timer(0.5, server.process.send_signal, [signal.SIGCONT]).start()
        assert post(url, path, bytes(50_000_000), headers)[0] == 200
        assert list(map(len, sent)) == [50_000_000]
        assert post(url, "/v1/files/../chat/completions", {"messages": []})[0] == 500


def test_the_directive_alone_is_added_when_every_worker_is_stuck(tmp_path):
    with gateway(tmp_path, prelude=SOON, workers=2) as (url, server, sent):
        for pid in server.workers():
            os.kill(pid, signal.SIGSTOP)
        assert post(url, PATH, with_a_screenshot(1000))[0] == 200
        assert json.loads(sent[0])["system"] == "Be brief."
        assert server.logged(outcome="directive_only")["reason"] == "OVERLOADED"


def test_more_bodies_than_there_is_memory_for_wait_their_turn(tmp_path):
    body = with_a_screenshot(1_500_000)
    with (
        gateway(tmp_path, max_message_bytes=2_000_000) as (url, _, _),
        ThreadPoolExecutor(30) as pool,
    ):
        replies = list(pool.map(lambda _: post(url, PATH, body), range(30)))
    assert all("x-ibex-context-tokens-used" in headers for _, headers, _ in replies)


@pytest.mark.parametrize("length", ["transfer-encoding: chunked", "content-length: 30000000"])
def test_many_senders_that_stall_shut_no_other_out(tmp_path, length):
    with gateway(tmp_path) as (url, _, _), ExitStack() as stack:
        for _ in range(45):
            client = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
            head = f"POST {PATH} HTTP/1.1\r\nhost: a\r\n{length}\r\n\r\n1\r\n{{\r\n"
            stack.enter_context(client).sendall(head.encode())
        assert post(url, PATH, with_a_screenshot(1_200_000))[0] == 200


def test_a_body_with_no_length_that_stalls_for_a_while_is_served(tmp_path):
    def chunks():
        yield body[:100]
        threading.Event().wait(1.5)
        yield body[100:]

    body = with_a_screenshot(200_000)
    with gateway(tmp_path) as (url, _, _):
        connection = HTTPConnection(url.removeprefix("http://"), timeout=PATIENCE)
        connection.request("POST", PATH, chunks())
        assert connection.getresponse().getheader("x-ibex-context-tokens-used")
        connection.close()


# The gauge of queued calls then gives the bytes that Python holds.
NEVER_COLLECTS = """
import gc, tracemalloc
from ibex_context.telemetry import metrics

def init(self, methods, statuses, _, dropped, original=metrics.Metrics.__init__):
    original(self, methods, statuses, lambda: tracemalloc.get_traced_memory()[0], dropped)
    gc.disable()
    tracemalloc.start()

metrics.Metrics.__init__ = init
"""


def test_a_refused_or_cancelled_call_frees_its_body_with_no_garbage_collection(tmp_path):
    def assert_freed(calls):
        wait_for(lambda: len(server.lines(event="request")) == calls)
        wait_for(lambda: scrape(server)["ibex_context_queued_calls"] < size, seconds=5)

    size = 2 * MIB
    good, bad = with_a_screenshot(size), b'{"messages": 7, "x": "%b"}' % (b"x" * size)
    request = pb.PrepareChatRequest(api="anthropic_messages", body=good)
    prelude = NEVER_COLLECTS + SOON + "preparing.seconds_for = lambda _: 0\n"
    with gateway(tmp_path, prelude=prelude, metrics_addr="127.0.0.1:0") as (url, server, _):
        assert (post(url, PATH, good)[0], post(url, PATH, bad)[0]) == (200, 400)
        assert refusal(server.prepare, body=bad)[1] == "INVALID_FIELD"
        assert_freed(3)

        os.kill(server.workers()[0], signal.SIGSTOP)
        refusal(server.inject, timeout=0.2)  # which the worker is now stuck on
        assert refusal(server.stub.PrepareChat, request, timeout=1)[1] == "OVERLOADED"
        assert_freed(5)
        assert post(url, PATH, good)[0] == 200  # with the directive alone
        assert_freed(6)

        call = server.stub.PrepareChat.future(request, timeout=PATIENCE)
        wait_for(lambda: scrape(server)["ibex_context_queued_calls"] > size)
        call.cancel()
        assert_freed(7)
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as client:
            head = f"POST {PATH} HTTP/1.1\r\nhost: a\r\ncontent-length: {size}\r\n\r\n"
            client.sendall(head.encode() + good)
            wait_for(lambda: scrape(server)["ibex_context_queued_calls"] > size)
        assert_freed(8)


def test_so_does_one_whose_lookup_fails():
    settings = {"redis_url": f"redis://127.0.0.1:{free_port()}", "grpc_service_token": TOKEN}
    with Server(prelude=NEVER_COLLECTS, metrics_addr="127.0.0.1:0", **settings) as server:
        fields = {"org_id": ORG, "agent_id": AGENT, "metadata": [(TOKEN_KEY, TOKEN)]}
        body, before = with_a_screenshot(4 * MIB), scrape(server)["ibex_context_queued_calls"]
        assert refusal(server.prepare, body=body, **fields)[1] == "DIRECTIVE_UNAVAILABLE"
        wait_for(lambda: scrape(server)["ibex_context_queued_calls"] < before + 4 * MIB, seconds=5)
