"""The Go example, built and run in front of a provider."""

import subprocess

import anthropic
import pytest

from tests.support.agent import STEPS, TASK, run_agent
from tests.support.claude_state import BINDING_BETA
from tests.support.conversations import Step, body_of
from tests.support.http_server import post
from tests.support.servers import ROOT, Server, program, wait_for

pytestmark = pytest.mark.slow

API, MODEL = "anthropic_messages", "claude-opus-5-5"


def test_the_loop_finishes_through_it_and_refusals_keep_their_reason(
    provider, models_file, tmp_path
):
    program("protoc-gen-go-grpc")
    subprocess.run([ROOT / "examples/go-proxy/build", tmp_path / "proxy"], check=True, timeout=300)
    with Server(models_file=models_file) as server:
        flags = ["-listen=127.0.0.1:0", f"-upstream={provider.url}", f"-context={server.addr}"]
        command = [tmp_path / "proxy", *flags, "-directive=Never restart.", "-deadline=30s"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as proxy:
            try:
                url = f"http://{proxy.stderr.readline().split()[-1]}"
                assert run_agent(url, API, MODEL, stream=True) == STEPS
                with pytest.raises(anthropic.BadRequestError, match="BUDGET_TOO_SMALL"):
                    run_agent(url, API, MODEL, system="word " * 30_000)
                assert post(url, "/v1/completions", {})[0] == 403
                body = body_of(API, TASK, [Step("Hi.", user="Go.", thinking="Hm.")], model=MODEL)
                betas = [("anthropic-beta", "one"), ("anthropic-beta", "two")]
                assert post(url, "/v1/messages", body, betas)[0] == 200
                wait_for(lambda: len(server.lines(event="usage")) == STEPS + 2)
            finally:
                proxy.kill()
    assert provider.requests.pop()[0].get_all("anthropic-beta") == [f"one,two,{BINDING_BETA}"]
    assert len(provider.requests) == STEPS + 1
    for _, body in provider.requests:
        assert body["system"].startswith("Never restart.")
        assert TASK in str(body["messages"][0])
