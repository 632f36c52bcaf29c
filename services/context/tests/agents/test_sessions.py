"""Real coding agents finish long sessions through the shipped Envoy config."""

import json

import pytest

from tests.agents.running import recipes, run_session
from tests.agents.scripted import DONE
from tests.support.guarantees import without_additions
from tests.support.provider_rules import items_of, strings
from tests.support.servers import run_cli

LIMIT = 80_000
UNDER_THE_LIMIT = {"window": 200_000, "tokens": 3 * LIMIT, "at_once": 2}
UNDER_THE_LIMIT["options"] = f"max_input_tokens = {LIMIT}"


def check(session, most):
    assert (session.status, DONE in session.output) == (0, True), session.output[-2000:]
    assert [line for line in session.errors if "WebSocket" not in line] == []
    assert len(session.errors) <= 1
    requests = session.requests
    assert all("Be brief." in json.dumps(one.body) for one in requests)

    # Nothing was trimmed, so the provider saw all that the agent sent, and that stayed bounded.
    assert {line.get("reason") for line in session.log} <= {None, "BUDGET_TOO_SMALL"}
    assert not any(line.get("tokens_saved") or line.get("warnings") for line in session.log)
    assert max(one.tokens for one in requests if one.kind == "step") <= most

    for at in (at for at, one in enumerate(requests) if one.kind == "summary"):
        last = next(one for one in reversed(requests[:at]) if one.kind == "step")
        following = next(one for one in requests[at:] if one.kind == "step")
        assert last.parts <= requests[at].parts | following.parts  # some keep the newest as it is

    pairs = [pair for pair in session.steps_in_a_row() if len(set(map(masked, pair))) == 1]
    assert pairs
    for before, after in pairs:
        old, new = (without_additions(items_of(one.api, one.body)) for one in (before, after))
        assert new[: len(old)] == old
        # The script reports no cached tokens, so a miss that is the provider's is right.
        causes = {
            one["cache_break"] for one in session.usage if one["input_tokens"] == after.tokens
        }
        assert causes & {"", "provider"}
        for key in ("system", "instructions", "systemInstruction", "tools"):
            assert after.body.get(key) == before.body.get(key)


def check_replay(agent, home, session):
    """From the agent's own log. Claude Code's has no usage for a summary."""
    folder, kinds = {
        "Claude Code": (".claude/projects", ["step"]),
        "Codex": (".codex/sessions", ["step", "summary"]),
    }.get(agent, (".", []))
    done = run_cli("replay", home / folder, "--json")
    if not kinds:
        assert (done.returncode, "replay reads request bodies" in done.stderr) == (1, True)
        return
    total = json.loads(done.stdout)["total"]
    billed = [one.tokens for one in session.requests if one.kind in kinds]
    assert (total["requests"], total["untouched"]["tokens"]) == (len(billed), sum(billed))
    assert (total["baseline"], done.stderr) == ("recorded", "")


def masked(request):
    """Gemini CLI compacts only between prompts. Within one, it shortens old results itself."""
    files = (text for _, text in strings(request.body) if "START OF PART" in text)
    return sum(len(text) < 20_000 for text in files)


def summaries(session):
    return sum(one.kind == "summary" for one in session.requests)


@pytest.mark.parametrize(
    ("agent", "window", "at_once", "flags"),
    [
        ("Claude Code", 200_000, 4, "--model claude-haiku-4-5"),
        ("Codex", 272_000, 4, ""),
        ("Gemini CLI", 1_048_576, 16, ""),
        ("opencode", 200_000, 4, ""),
    ],
)
def test_three_windows_with_the_defaults(tmp_path, agent, window, at_once, flags):
    sizes = {"window": window, "tokens": 3 * window, "at_once": at_once}
    session = run_session(tmp_path, agent, recipes(agent)[0], flags=flags, **sizes)
    check(session, window)
    assert summaries(session) >= 2 or masked(session.requests[-1])


@pytest.mark.parametrize("agent", ["Claude Code", "Codex", "Gemini CLI", "opencode"])
def test_three_times_max_input_tokens(tmp_path, agent):
    setup, prompts = "".join(recipes(agent)), 4 if agent == "Gemini CLI" else 1
    session = run_session(tmp_path, agent, setup, prompts=prompts, **UNDER_THE_LIMIT)
    check(session, LIMIT)
    assert summaries(session) >= 2
    check_replay(agent, tmp_path / "home", session)


def test_opencode_compacts_when_told_though_it_knows_no_limit(tmp_path):
    session = run_session(tmp_path, "opencode", recipes("opencode")[0], **UNDER_THE_LIMIT)
    assert (DONE in session.output, summaries(session) >= 2) == (True, True)
    assert all("prompt is too long" in line for line in session.errors)


def test_codex_with_a_chatgpt_login(tmp_path):
    agent, memories = "Codex with a ChatGPT login", 'memories = [{ content = "Likes tea." }]'
    setup = "".join(recipes("Codex"))
    session = run_session(
        tmp_path,
        agent,
        setup,
        **UNDER_THE_LIMIT | {"options": memories, "tokens": LIMIT, "at_once": 4},
    )
    check(session, LIMIT)
    assert summaries(session)
    for request in session.requests:
        sent = json.dumps(request.body)
        assert request.path == "/backend-api/codex/responses"
        assert "prompt_cache_breakpoint" not in sent
        assert sent.count("Likes tea.") == 1
