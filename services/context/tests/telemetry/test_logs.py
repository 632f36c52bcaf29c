"""A log that nobody reads, or that is closed, harms nothing."""

import json
import subprocess
from types import SimpleNamespace

import pytest

from ibex_context.client import Client
from tests.support.servers import COMMAND, PATIENCE, environment, scrape, wait_for

pytestmark = pytest.mark.slow

SHORT_QUEUE = """
from ibex_context.cli import main
from ibex_context.telemetry import logs
logs._MOST_LINES = 10
raise SystemExit(main(["serve"]))
"""


@pytest.mark.parametrize("pipe", ["unread", "closed"])
def test_lines_that_cannot_be_written_are_dropped_and_counted(pipe):
    ports = dict.fromkeys(["grpc_addr", "metrics_addr"], "127.0.0.1:0")
    env = environment(**ports, workers=1)
    with subprocess.Popen(
        [COMMAND[0], "-c", SHORT_QUEUE], env=env, stderr=subprocess.PIPE
    ) as process:
        try:
            server = SimpleNamespace(listening=json.loads(process.stderr.readline()))
            if pipe == "closed":
                process.stderr.close()
            with Client(server.listening["addr"], timeout=PATIENCE) as client:
                for _ in range(600):
                    client.inject([], "d", request_id="r" * 128)
            calls = 'ibex_context_calls_total{code="OK",method="InjectDirective"}'
            wait_for(lambda: scrape(server)[calls] == 600)
            assert scrape(server)["ibex_context_log_lines_dropped_total"] > 300
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
