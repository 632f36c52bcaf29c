"""Each cause of a cache break, on each API."""

import time

import pytest

from ibex_context import ContextAssembler, ScoredMemory
from tests.support.blocks import LONG_MARK, MARK, words
from tests.support.conversations import MODELS, Call, Step, body_of
from tests.support.provider_rules import APIS

STEPS = [Step("On.", [Call(f"c{n}", words(1500))]) for n in range(3)]
STEPS += [Step("Done.", user="More."), Step("Sure.", user="Again.")]
SETTINGS = {
    "openai_chat": {"reasoning_effort": "low"},
    "openai_responses": {"reasoning": {"effort": "low"}},
    "anthropic_messages": {"tool_choice": {"type": "any"}},
    "gemini": {"generationConfig": {"thinkingConfig": {"thinkingLevel": "low"}}},
    "bedrock_converse": {"additionalModelRequestFields": {"thinking": {"type": "adaptive"}}},
}


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def cause(prepare, api):
    def call(steps, *, task="Go.", system="S", tools=1, fields=(), **options):
        body = body_of(api, task, steps, system=system, tools=tools, **dict(fields))
        own = {"model": MODELS[api], "directive": "D", "nonce": None}
        return prepare(body, api, **own | options).cache_break

    return call


def test_a_body_that_extends_the_last_or_repeats_it_has_none(cause):
    causes = [cause(STEPS[:count]) for count in (0, 0, 1, 2, 2, 3, 4, 5)]
    assert causes == ["first"] + [""] * 7


@pytest.mark.parametrize("is_repeat", [False, True])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("model", {"model": "gpt-4o-mini", "tools": 2}),
        ("tools", {"tools": 2, "directive": "E"}),
        ("directive", {"directive": "E", "system": "T"}),
        ("system", {"system": "T", "max_input_tokens": 1200}),
        ("settings", {}),
        ("history", {"task": "Go on."}),
        ("memories", {"memories": [ScoredMemory("m", "Hm.")], "memory_placement": "system"}),
        ("trimming", {"max_input_tokens": 4300}),
    ],
)
def test_the_first_cause_is_named_once(cause, api, name, change, is_repeat):
    change = change or {"fields": SETTINGS[api]}
    for count in range(4 + is_repeat):
        cause(STEPS[:count])
    assert [cause(STEPS[:4], **change), cause(STEPS, **change)] == [name, ""]


@pytest.mark.parametrize("session_id", ["", "s"])
@pytest.mark.parametrize(
    "edit", [Step("On.", [Call("c1", "[gone]")]), Step("Other words.", [Call("c1", words(1500))])]
)
def test_a_client_that_rewrites_its_history(cause, request, session_id, edit):
    own = {"session_id": session_id, "user_id": request.node.name}
    for count in range(5):
        cause(STEPS[:count], **own)
    assert cause([STEPS[0], edit, *STEPS[2:]], **own) == "history"


def test_memories_that_move_break_it_and_those_that_stay_do_not(cause):
    for user_id, expected in (("", "memories"), ("ana", "")):
        memories = ([ScoredMemory(f"m{n}", f"Note {n}.")] for n in range(3))
        causes = [cause(STEPS[3:n], memories=next(memories), user_id=user_id) for n in (3, 4, 5)]
        assert causes == ["first", expected, expected]


def test_a_call_that_was_missed_is_no_pause_and_a_side_call_is_its_own(cause, monkeypatch):
    claude, now = {"model": "claude-sonnet-4-6", "cache_breakpoints": True}, time.time()
    assert [cause([], **claude), cause([], system="Make a title.")] == ["first", "first"]
    assert cause(STEPS[:1], **claude) == ""
    monkeypatch.setattr(time, "time", lambda: now + 999)
    assert cause(STEPS[:3], **claude) == "unknown"


@pytest.mark.parametrize(
    ("api", "fields", "pause", "expected"),
    [
        ("anthropic_messages", {"cache_control": MARK}, 290, ""),
        ("anthropic_messages", {"cache_control": MARK}, 310, "expired"),
        ("anthropic_messages", {"cache_control": LONG_MARK}, 3500, ""),
        ("anthropic_messages", {"cache_control": LONG_MARK}, 3700, "expired"),
        ("openai_chat", {}, 310, "expired"),
        ("bedrock_converse", {}, 310, "expired"),
    ],
)
def test_claudes_cache_expires(cause, monkeypatch, fields, pause, expected):
    options, now = {"model": "claude-sonnet-4-6", "cache_breakpoints": True}, time.time()
    cause([], fields=fields, **options)
    monkeypatch.setattr(time, "time", lambda: now + pause)
    assert cause(STEPS[:1], fields=fields, **options) == expected


def test_with_no_journal_it_is_unknown():
    body = body_of("openai_chat", "Hi")
    assert ContextAssembler(journal_hours=0).prepare(body).cache_break == "unknown"
