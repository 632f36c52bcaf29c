"""The real `anthropic` SDK, through a gateway and a real server, to the stand-in provider."""

from contextlib import contextmanager
from itertools import count

import anthropic
import pytest

from ibex_context import ScoredMemory
from ibex_context.client import Client
from tests.support.agent import TASK, run_agent
from tests.support.http_server import Gateway
from tests.support.provider import Provider
from tests.support.servers import PATIENCE

pytestmark = pytest.mark.slow

API, MODEL, STEPS = "anthropic_messages", "claude-opus-5-5", 30
OPTIONS = {"directive": "Never restart a node.", "memories": [ScoredMemory("m1", "Likes tea.")]}


@contextmanager
def through(server, **options):
    with (
        Provider(window=1_000_000, steps=STEPS) as provider,
        Client(server.addr, timeout=PATIENCE) as client,
        Gateway(client, provider, lambda: OPTIONS | options) as gateway,
    ):
        yield gateway, provider


def run_tools(url, **request):
    steps = count(1)

    @anthropic.beta_tool
    def tool_0() -> str:
        """Reads the next page of the log."""
        return f"STEP {next(steps)}"

    with anthropic.Anthropic(base_url=url, api_key="k", max_retries=0, timeout=PATIENCE) as sdk:
        messages = [{"role": "user", "content": TASK}]
        fields = {"model": MODEL, "max_tokens": 1024, "system": "Be brief.", **request}
        runner = sdk.beta.messages.tool_runner(messages=messages, tools=[tool_0], **fields)
        return runner.until_done().content[0].text


@pytest.mark.parametrize("placement", ["end", "turn", "system"])
def test_the_tool_runner_finishes_a_loop_on_a_thread(server, placement):
    with through(server, memory_placement=placement, cache_breakpoints=True) as (gateway, provider):
        assert run_tools(gateway.url, cache_control={"type": "ephemeral"}) == "Done."
    first, *later = (body for _, body in provider.requests)
    assert [body["thread"]["type"] for body in (first, *later)] == ["create"] + ["continue"] * STEPS
    assert OPTIONS["directive"] in str(first["system"])
    assert provider.thinking_kept[-1] == STEPS
    assert all("directive_on_provider" in result.warnings for result in gateway.results[1:])


def test_with_turn_a_loop_keeps_all_of_its_thinking(server):
    with through(server, cache_breakpoints=True) as (gateway, provider):
        assert run_tools(gateway.url, thread=False) == "Done."
    assert provider.thinking_kept == list(range(STEPS + 1))
    assert all(result.memory_tokens for result in gateway.results)


def test_at_the_end_memories_cost_the_thinking_but_not_the_request(server):
    with through(server, memory_placement="end") as (gateway, provider):
        assert run_agent(gateway.url, API, MODEL) == STEPS
    assert set(provider.thinking_kept) == {0}


def test_thinking_that_the_provider_cannot_be_asked_to_drop_fails_no_request(server):
    with through(server) as (gateway, _):
        assert run_agent(gateway.url, API, MODEL, thinking={"type": "between_tools"}) == STEPS


@pytest.mark.parametrize(
    ("thread", "said"),
    [({}, "set when it is created"), ({"thread": False}, "does not match its history")],
)
def test_the_provider_rejects_a_gateway_that_ignores_its_rules(thread, said):
    class Careless(Provider):
        def answer(self, path, headers, data):
            added = b',"system":"%d"}' % len(self.requests)
            return super().answer(path, headers, data[:-1] + added)

    with Careless(1_000_000, STEPS) as provider, pytest.raises(anthropic.APIError, match=said):
        run_tools(provider.url, **thread)
