"""`replay` reads the payloads that the real LiteLLM proxy gives its loggers."""

import json

import pytest

from tests.support.blocks import words
from tests.support.conversations import Call, Step, body_of
from tests.support.http_server import post
from tests.support.litellm_proxy import deployment, litellm
from tests.support.provider import Provider
from tests.support.servers import Server, run_cli, wait_for

pytestmark = pytest.mark.slow

CALLS = [
    ("openai_chat", "/v1/chat/completions", "openai/gpt-5"),
    ("openai_chat", "/v1/chat/completions", "anthropic/claude-sonnet-4-6"),
    ("openai_responses", "/v1/responses", "openai/gpt-5"),
    ("anthropic_messages", "/v1/messages", "anthropic/claude-sonnet-4-6"),
]
OPERATORS_CODE = """
import json, litellm
from litellm.integrations.custom_logger import CustomLogger

class Logger(CustomLogger):
    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        with open("payloads.jsonl", "a") as file:
            print(json.dumps(kwargs["standard_logging_object"], default=str), file=file)

handler = Logger()
"""


def test_each_conversation_has_litellms_own_tokens_and_cost(tmp_path):
    steps = [Step("On.", [Call(f"c{n}", words(500))]) for n in range(3)]
    (file := tmp_path / "payloads.jsonl").touch()
    with Provider(window=100_000, steps=0) as provider, Server() as server:
        models = [deployment(provider, f"m{n}", call[2]) for n, call in enumerate(CALLS)]
        with litellm(
            tmp_path, provider, models, server, "operators.handler", OPERATORS_CODE
        ) as url:
            for count in range(3):
                for n, (api, path, _) in enumerate(CALLS):
                    body = body_of(api, f"TASK {n}", steps[:count], system="Hi.", model=f"m{n}")
                    assert post(url, path, body)[0] == 200
                wait_for(lambda sent=count + 1: file.read_text().count("\n") == 4 * sent)
    payloads = [json.loads(line) for line in file.read_text().splitlines()]
    done = run_cli("replay", file, "--json")
    report = json.loads(done.stdout)
    total = report["total"]
    assert [one["requests"] for one in report["conversations"]] == [3] * 4
    assert (total["baseline"], done.stderr) == ("recorded", "")
    assert total["untouched"]["tokens"] == sum(one["prompt_tokens"] for one in payloads)
    dollars = total["input_dollars"]["untouched"] + total["output_dollars"]
    assert dollars == pytest.approx(sum(one["response_cost"] for one in payloads), rel=0.01)
