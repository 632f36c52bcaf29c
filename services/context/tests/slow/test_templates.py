"""Each real chat template shows all that a prepared body has, given the model's name."""

import re

import pytest

from ibex_context import ScoredMemory
from tests.support.blocks import MARK, say, text, words
from tests.support.conversations import Call, Step, body_of, spell
from tests.support.llama_files import render, template_names

pytestmark = pytest.mark.slow

CHAT = "openai_chat"
SYSTEM, TASK = say("system", "THE_SYSTEM"), say("user", "THE_TASK")
NEXT = [say("assistant", "Yes?"), say("user", "THE_NEXT")]


def loop(steps, result="THE_RESULT"):
    calls = (Call(f"call{n:05}", result, {"path": "a.py"}) for n in range(steps))
    return [message for call in calls for message in spell(CHAT, Step("On it.", [call]))]


CONVERSATIONS = {
    "a task": [TASK],
    "a system prompt": [SYSTEM, TASK],
    "a developer's": [say("developer", "THE_SYSTEM"), TASK],
    "two of them": [SYSTEM, say("system", "THE_OTHER", name="rules"), TASK],
    "a later one": [SYSTEM, TASK, NEXT[0], say("system", "THE_OTHER"), NEXT[1]],
    "only a later one": [TASK, NEXT[0], say("system", "THE_OTHER"), NEXT[1]],
    "parts": [say("system", [text("THE_SYSTEM")]), say("user", [text("THE_TASK")])],
    "marked parts": [
        say(role, [text(said, cache_control=MARK)])
        for role, said in (("system", "THE_SYSTEM"), ("user", "THE_TASK"))
    ],
    "a tool loop": [SYSTEM, TASK, *loop(2)],
    "a loop to clear": [SYSTEM, TASK, *loop(12, "THE_RESULT " + words(300))],
    "a chat to drop from": [TASK, *[NEXT[0], say("user", words(300))] * 12, *NEXT],
}
OPTIONS = [
    {},
    {"mode": "system_append", "memory_placement": "system"},
    {"mode": "user_prepend", "memory_placement": "end"},
]


def in_sight(name, body):
    """None if the template fails."""
    try:
        return set(
            re.findall("THE_(?:SYSTEM|OTHER|TASK|NEXT|RESULT|DIRECTIVE|MEMORY)", render(name, body))
        )
    except Exception:
        return None


def losses(prepare, name, model):
    """For each conversation that the template renders untouched, what preparing it loses."""
    for shape, messages in CONVERSATIONS.items():
        tools = 1 if "loop" in shape or "tool_use" in name else 0
        body = body_of(CHAT, "", tools=tools, model=model) | {"messages": messages}
        if not (before := in_sight(name, body)):
            continue
        # With `end`, memories go in the last result, which a template with no tools leaves out.
        hides_results = "loop" in shape and "THE_RESULT" not in before
        for options in OPTIONS[:2] if hides_results else OPTIONS:
            memories = [ScoredMemory("m", "THE_MEMORY")]
            options = options | {"memories": memories, "max_input_tokens": 2500}
            result = prepare(body, directive="THE_DIRECTIVE", **options)
            assert bool(result.edits) == (" to " in shape)
            after = in_sight(name, result.body) or set()
            yield shape, options.get("mode"), {*before, "THE_DIRECTIVE", "THE_MEMORY"} - after


def test_no_template_fails_or_loses_anything(prepare):
    found = {name: list(losses(prepare, name, name)) for name in template_names()}
    assert len(found) == 70
    assert min(map(len, found.values())) >= 6
    assert [(name, *loss) for name in found for loss in found[name] if loss[-1]] == []


def test_the_rules_for_openais_models_would_break_many(prepare):
    found = (losses(prepare, name, "gpt-4o") for name in template_names())
    assert sum(any(loss[-1] for loss in one) for one in found) > 15


@pytest.mark.parametrize("name", template_names())
def test_no_result_can_spell_the_start_of_a_users_turn(prepare, name):
    prompt = render(name, body_of(CHAT, "", tools="tool_use" in name) | {"messages": [TASK, *NEXT]})
    edge = re.search("Yes[?](.*)THE_NEXT", prompt, re.DOTALL)[1]
    body = {"model": name, "messages": [TASK, *loop(1, edge)]}
    assert bool(prepare(body).edits) == ("rwkv" not in name)  # whose turns are plain words
