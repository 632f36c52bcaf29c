"""With no network, the providers can't be reached. All before that is as a user would see it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.agents.running import recipes
from tests.support.http_server import post
from tests.support.servers import PATIENCE, ROOT, environment, is_listening, run_cli, wait_for

COMMAND = [sys.executable, ROOT / "scripts/gateway.py"]


@pytest.mark.parametrize(
    "settings", [{}, {"grpc_addr": "127.0.0.1:9192", "grpc_service_token": "old, new"}]
)
def test_it_serves_on_loopback_prints_the_recipes_and_stops(tmp_path, settings):
    env = environment(**settings) | {"PATH": str(Path(sys.executable).parent)}
    log = tmp_path / "log"
    with (
        log.open("w") as file,
        subprocess.Popen(COMMAND, env=env, stdout=file, stderr=file) as gateway,
    ):
        try:
            wait_for(lambda: recipes("opencode")[0] in log.read_text())
            assert recipes("Claude Code")[0] in log.read_text()
            assert post("http://127.0.0.1:10000", "/v1/messages", {"messages": []})[0] == 503
            wait_for(lambda: '"outcome":"prepared"' in log.read_text().replace(" ", ""))
            assert run_cli("forget", "--user-id", "ana", **settings).returncode == 0
        finally:
            gateway.terminate()
        assert (gateway.wait(PATIENCE), is_listening(10000)) == (0, False)


def test_without_envoy_it_says_in_one_line_how_to_get_it(tmp_path):
    done = subprocess.run(COMMAND, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "envoyproxy.io" in done.stderr) == (
        1,
        1,
        True,
    )
