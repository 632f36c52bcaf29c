"""What the real LiteLLM proxy's loggers are given, when the operator has turned messages off."""

import json

import pytest

from tests.support.conversations import body_of
from tests.support.http_server import post
from tests.support.litellm_proxy import DIRECTIVE, deployment, litellm
from tests.support.provider import Provider
from tests.support.servers import Server, wait_for

pytestmark = pytest.mark.slow

PATHS = {
    "openai_chat": "/v1/chat/completions",
    "openai_responses": "/v1/responses",
    "anthropic_messages": "/v1/messages",
    "gemini": "/v1beta/models/{}:generateContent",
}
BACKENDS = {
    "openai": "openai/gpt-5.6",
    "anthropic": "anthropic/claude-sonnet-4-6",
    "gemini": "gemini/gemini-3-flash-preview",
}
# A logger that writes down where, in all that it is given, it finds the memory.
OPERATORS_CODE = """
import json, litellm
from litellm.integrations.custom_logger import CustomLogger
from ibex_context import ScoredMemory
from ibex_context.integrations.litellm import ContextHandler

def places(value, path):
    if isinstance(value, dict | list | tuple):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return [at for key, one in pairs if len(path) < 12 for at in places(one, [*path, key])]
    return [path] if "Likes tea." in repr(value) else []

class Logger(CustomLogger):
    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        with open("places.jsonl", "a") as file:
            print(json.dumps(places(kwargs, [])), file=file)

    async_log_failure_event = async_log_success_event

class WithMemories(ContextHandler):
    async def memories(self, key, data):
        litellm.turn_off_message_logging = data.get("user") != "on the record"
        return [ScoredMemory("m1", "Likes tea.")]

handler = WithMemories()
litellm.callbacks.append(Logger())
"""


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """Makes a call, and gives the places where the logger found the memory."""

    def send(api, alias, status=200, **fields):
        file.write_text("")
        body = body_of(api, "Hi", system="Be brief.", model=alias) | fields
        assert post(url, PATHS[api].format(alias), body)[0] == status
        assert all(one in str(provider.requests[-1][1]) for one in (DIRECTIVE, "Likes tea."))
        wait_for(lambda: file.read_text().endswith("\n"))
        return [place for line in file.read_text().splitlines() for place in json.loads(line)]

    folder = tmp_path_factory.mktemp("litellm")
    file = folder / "places.jsonl"
    with Provider(window=100_000, steps=0) as provider, Server() as server:
        models = [deployment(provider, alias, model) for alias, model in BACKENDS.items()]
        models.append(deployment(provider, "broken", "openai/gpt-5.6-broken"))
        with litellm(folder, provider, models, server, "operators.handler", OPERATORS_CODE) as url:
            yield send


@pytest.mark.parametrize("alias", BACKENDS)
@pytest.mark.parametrize("api", PATHS)
def test_no_logger_gets_the_memories(logged, api, alias):
    assert logged(api, alias) == []
    assert api == "gemini" or logged(api, alias, stream=True) == []


def test_nor_does_it_when_the_call_fails(logged):
    assert logged("openai_chat", "broken", status=400) == []


def test_the_logger_finds_them_when_messages_are_on(logged):
    assert logged("openai_chat", "openai", user="on the record")
