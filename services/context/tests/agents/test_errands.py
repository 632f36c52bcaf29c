"""On its default models, each call of an agent and its sub-agents reaches the provider."""

import json

import pytest

from ibex_context.tokens.models import ModelTable
from tests.agents.running import TASK, recipes, run_session
from tests.agents.scripted import DONE, ERRAND
from tests.support.http_server import route
from tests.support.provider_rules import items_of

_CODEX = [
    ("exec", 'text(await tools.web__run({search_query: [{q: "parts"}]}))'),
    ("spawn_agent", {"task_name": "counter", "message": ERRAND, "fork_turns": "none"}),
    ("wait_agent", {}),
]
_TASK = {"description": "Count", "prompt": ERRAND}
FIRST_CALLS = {
    "Claude Code": [("Agent", _TASK | {"subagent_type": "general-purpose"})],
    "Codex": _CODEX,
    "Codex with a ChatGPT login": _CODEX,
    "Gemini CLI": [
        ("google_web_search", {"query": "parts"}),
        ("invoke_agent", {"agent_name": "generalist", "prompt": ERRAND}),
    ],
    "opencode": [("task", _TASK | {"subagent_type": "general"})],
}
WITH_NO_MODEL = {
    "Gemini CLI": f"gemini --yolo --prompt {TASK}",
    "opencode": f"env -u GEMINI_API_KEY opencode run {TASK}",
}


@pytest.mark.parametrize("agent", FIRST_CALLS)
def test_every_call_arrives_and_every_model_has_a_window_and_a_price(tmp_path, agent):
    setup = recipes(agent.partition(" with")[0])[0]
    if agent == "opencode":  # or it would choose among the providers, which have one key here
        setup = setup.replace('{"provider"', '{"enabled_providers": ["anthropic"], "provider"')
    session = run_session(
        tmp_path,
        agent,
        setup,
        window=200_000,
        tokens=1,
        at_once=1,
        options='memories = [{ content = "Likes tea." }]',
        first_calls=FIRST_CALLS[agent],
        command=WITH_NO_MODEL.get(agent, ""),
    )
    assert (session.status, DONE in session.output) == (0, True), session.output[-2000:]
    assert [call for call in session.calls if call[1] not in ("200", "426")] == []
    assert any("/alpha/search" in path for path, _ in session.calls) == agent.startswith("Codex")
    errands = [json.dumps(one.body) for one in session.requests if one.kind == "errand"]
    assert errands
    assert all("Be brief." in one and "Likes tea." in one for one in errands)

    names = {one.body.get("model") or route(one.path)[1] for one in session.requests}
    models = {name: ModelTable().resolve(name) for name in names}
    assert [name for name, one in models.items() if not (one.window and one.prices)] == []

    # The main conversation, the errand and each side call start once, and nothing breaks.
    causes = [line["cache_break"] for line in session.log if "cache_break" in line]
    roles = [{item.get("role") for item in items_of(r.api, r.body)} for r in session.requests]
    starts = sum(one.isdisjoint(["assistant", "model"]) for one in roles)
    assert (set(causes), causes.count("first") <= starts) == ({"first", ""}, True)
    assert sorted(one["input_tokens"] for one in session.usage) == sorted(
        one.tokens for one in session.requests
    )
