"""The Go example, built and run in front of a provider."""

import subprocess

import anthropic
import pytest

from tests.support.agent import STEPS, TASK, run_agent
from tests.support.servers import ROOT, Server, program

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
            finally:
                proxy.kill()
    assert len(provider.requests) == STEPS + 1
    for _, body in provider.requests:
        assert body["system"].startswith("Never restart.")
        assert TASK in str(body["messages"][0])
