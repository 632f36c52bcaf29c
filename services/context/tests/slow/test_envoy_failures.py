"""Behind a real Envoy: a server that is gone, late, overloaded or stopping, and many streams."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.conversations import body_of
from tests.support.envoy import BRIEF, MODES, as_the_providers, envoy
from tests.support.http_server import HttpServer, post
from tests.support.servers import PATIENCE, Server, scrape, wait_for

pytestmark = pytest.mark.slow

PATH, HI = "/v1/chat/completions", body_of("openai_chat", "Hi")
EVENTS = [b"data: %d\n\n" % number for number in range(50)]
REFUSES_FIRST_TRIES = """
from ibex_context.service import admission, waiting

async def run(self, call, job, original=admission.Admission.run):
    if job.codec.__name__ == "GatewayCodec":
        raise waiting.overloaded("the call did not start in time")
    return await original(self, call, job)

admission.Admission.run = run
"""


class Upstream(HttpServer):
    """A streamed answer waits in its middle, and a `slow` one at its start, until `go` is set."""

    def __init__(self):
        self.bodies, self.go = [], threading.Event()

    def answer(self, path, headers, data):
        self.bodies.append(body := json.loads(data))
        if body.get("slow"):
            self.go.wait(PATIENCE)
        return 200, "text/event-stream", self._events() if body.get("stream") else b"{}"

    def _events(self):
        yield from EVENTS[:25]
        self.go.wait(PATIENCE)
        yield from EVENTS[25:]


@pytest.fixture(params=MODES)
def behind_envoy(request, tmp_path):
    @contextmanager
    def start(mode=request.param, **settings):
        with (
            as_the_providers(Upstream()) as upstream,
            Server(**{"routes_file": BRIEF, **settings}) as server,
            envoy(tmp_path, server, upstream, mode) as url,
        ):
            yield url, server, upstream

    return start


def test_with_the_server_gone_nothing_is_sent_on(behind_envoy):
    with behind_envoy() as (url, server, upstream):
        server.process.kill()
        server.process.wait()
        assert (post(url, PATH, HI)[0], upstream.bodies) == (503, [])


def test_with_the_wrong_token_nothing_is_sent_on(behind_envoy):
    with behind_envoy(grpc_service_token="another" * 5) as (url, server, upstream):
        assert (post(url, PATH, HI)[0], upstream.bodies) == (503, [])
        assert server.logged(method="Process")["reason"] == "BAD_TOKEN"


def test_an_overloaded_server_still_adds_the_directive(behind_envoy):
    with behind_envoy(prelude=REFUSES_FIRST_TRIES) as (url, server, upstream):
        status, headers, _ = post(url, PATH, HI)
        assert (status, headers["x-ibex-context-tokens-used"]) == (200, None)
        assert upstream.bodies[0]["messages"][0]["content"] == "Be brief."
        assert server.logged(outcome="directive_only")["reason"] == "OVERLOADED"


def test_200_streamed_responses_flow_untouched_beside_ordinary_calls(behind_envoy):
    # They outlive their connection's age, too.
    settings = {"metrics_addr": "127.0.0.1:0", "max_connection_age_seconds": 1}
    with behind_envoy(**settings) as (url, server, upstream), ThreadPoolExecutor(200) as pool:
        streams = [pool.submit(post, url, PATH, HI | {"stream": True}) for _ in range(200)]
        wait_for(lambda: len(upstream.bodies) == 200)
        assert [post(url, PATH, HI)[0] for _ in range(20)] == [200] * 20
        assert scrape(server)["ibex_context_queued_calls"] == 0
        upstream.go.set()
        assert {stream.result()[::2] for stream in streams} == {(200, b"".join(EVENTS).decode())}


def test_a_restart_does_not_fail_a_request_that_the_model_is_answering(behind_envoy):
    with behind_envoy() as (url, server, upstream), ThreadPoolExecutor(1) as pool:
        slow = pool.submit(post, url, PATH, HI | {"slow": True})
        wait_for(lambda: upstream.bodies)
        server.process.terminate()
        server.logged(event="draining")
        upstream.go.set()
        assert (slow.result()[::2], server.process.wait(PATIENCE)) == ((200, "{}"), 0)


@pytest.mark.parametrize("mode", ["NONE", "STREAMED", "BUFFERED_PARTIAL"])
@pytest.mark.parametrize("behind_envoy", [None], indirect=True)
def test_a_body_mode_that_could_skip_the_directive_is_refused(behind_envoy, mode):
    with behind_envoy(mode) as (url, _, upstream):
        status, _, text = post(url, PATH, HI)
        assert (status, "request_body_mode" in text, upstream.bodies) == (500, True, [])
