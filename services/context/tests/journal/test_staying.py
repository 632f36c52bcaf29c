"""Memories stay in a conversation that has an owner."""

import json
import re
from itertools import pairwise

import pytest

from ibex_context import ContextAssembler, ContextError, ScoredMemory
from tests.support.blocks import words
from tests.support.conversations import MODELS, Call, Step, body_of
from tests.support.prompt_caches import PromptCache
from tests.support.provider_rules import APIS, ARRAY, problems, strings, unmarked

COMPACT = "Your task is to create a detailed summary of the conversation so far."


def note(name, size=0, content=None):
    return ScoredMemory(name, content or f"Note {name}. {words(size)}")


def notes_in(result):
    return re.findall(r"Note (\w+)\.", json.dumps(result.body))


def turns(count, name="Question"):
    return [Step(f"Answer {n}.", user=f"{name} {n + 1}.") for n in range(count)]


def reads(count, size=5, name="c"):
    return [Step("On.", [Call(f"{name}{n}", words(size), {"n": n})]) for n in range(count)]


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def ask(prepare, api):
    def call(steps, *names, system="Be kind.", task="Question 0.", **options):
        memories = [note(name) if isinstance(name, str) else name for name in names]
        body = body_of(api, task, steps, system=system)
        own = {"user_id": "ana", "model": MODELS[api], "nonce": None, "memories": memories}
        result = prepare(body, api, **own | options)
        assert problems(api, result.body) == []
        return result

    return call


def texts(api, result):
    """A breakpoint turns a string into a part."""
    pairs = strings(unmarked(result.body[ARRAY[api]]))
    return [text for key, text in pairs if key not in ("type", "mode")]


def assert_each_extends_the_last(api, results):
    for old, new in pairwise(texts(api, result) for result in results):
        assert new[: len(old)] == old


def test_a_later_turn_keeps_them_and_adds_only_what_the_body_lacks(ask, api):
    found = [[], ["peanut"], ["peanut", "tea"], [], ["tea", "jazz"]]
    results = [ask(turns(n), *names) for n, names in enumerate(found)]
    assert_each_extends_the_last(api, results)
    assert notes_in(last := results[-1]) == ["peanut", "tea", "jazz"]
    assert [one.exclusion for one in last.memories_used] == ["included"] * 2
    assert json.dumps(last.body).count("Text in ibex_memory tags") == 1
    bare = ask(turns(4), user_id="")
    assert last.memory_tokens == last.tokens_used - bare.tokens_used > results[3].memory_tokens


def test_a_new_request_after_a_long_turn_is_read_from_the_cache(ask, api):
    cache, steps = PromptCache(api, MODELS[api]), [*reads(20, 400), *turns(1)]
    results = [ask(steps[:n], "a" if n < 21 else "b", cache_breakpoints=True) for n in range(22)]
    *_, before, last = (cache.send(result.body) for result in results)
    assert_each_extends_the_last(api, results)
    assert last.read >= before.total - 5


def test_what_a_later_step_brings_waits_for_the_next_turn(ask, api):
    results = [ask([], "a"), ask(reads(1), "b", "a"), ask(reads(2))]
    assert [notes_in(result) for result in results] == [["a"]] * 3
    exclusions = {one.memory.memory_id: one.exclusion for one in results[1].memories_used}
    assert exclusions == {"a": "included", "b": "next_turn"}
    assert notes_in(ask([*reads(2), *turns(1)], "b")) == ["a", "b"]


@pytest.mark.parametrize(("cap", "size"), [(0, 1500), (1000, 330)])
def test_all_go_at_once_when_they_would_be_too_many(ask, cap, size):
    found = ["a", "b", "bc", "d"]
    results = [
        ask(
            turns(n),
            *(note(name, size * (name != "d")) for name in names),
            max_memory_tokens=cap,
        )
        for n, names in enumerate(found)
    ]
    assert ["".join(notes_in(result)) for result in results] == ["a", "ab", "bc", "bcd"]


def test_all_go_at_once_when_one_has_changed(ask):
    ask([], "a", "diet")
    result = ask(turns(1), note("diet", content="Note vegan."), "b")
    assert sorted(notes_in(result)) == ["b", "vegan"]


def test_a_memory_has_changed_even_if_another_has_its_new_text(ask):
    ask([], note("home", content="Note Paris."), note("work", content="Note Lyon."))
    assert notes_in(ask(turns(1), note("home", content="Note Lyon."))) == ["Lyon"]


def test_a_block_goes_with_its_step_and_may_then_come_again(ask):
    steps = [Step(words(400), user=f"Question {n}. {words(200)}") for n in range(1, 14)]
    results = [ask(steps[:n], *["a"] * (n == 1), max_input_tokens=4000) for n in range(13)]
    assert [notes_in(results[n]) for n in (1, 4, 12)] == [["a"], ["a"], []]
    assert notes_in(ask(steps, "a", max_input_tokens=4000)) == ["a"]


def test_the_cut_is_the_same_as_with_no_journal(ask, api):
    steps, alone = [], ContextAssembler(journal_hours=0)
    for n in range(12):
        steps += [*reads(2, 300, f"t{n}_"), Step("Done.", user=f"Question {n + 1}.")]
        memories, options = [note(f"m{n}", 100)], {"max_input_tokens": 4000, "user_id": "ana"}
        result = ask(steps, *memories, **options)
        body = body_of(api, "Question 0.", steps, system="Be kind.")
        plain = alone.prepare(body, api=api, model=MODELS[api], memories=memories, **options)
        assert (result.edits, result.tokens_used <= 4000) == (plain.edits, True)
    assert result.edits


def test_an_edit_a_regeneration_and_a_new_start_keep_only_what_came_before(ask):
    for n, name in enumerate("abc"):
        ask(turns(n), name)
    assert notes_in(ask(turns(2), "x")) == ["a", "b", "x"]
    assert notes_in(ask([*turns(1), Step("Answer 1.", user="Or rather.")], "y")) == ["a", "b", "y"]
    assert notes_in(ask([Step("Another answer.", user="Then?")], "z")) == ["a", "z"]
    assert notes_in(ask([], "new")) == ["new"]


def test_they_are_found_after_the_client_changes_what_was_not_said(ask):
    first = [Step("On.", [Call("c", words(50))], thinking="Hm."), *turns(1)]
    ask([], "a"), ask(first[:1]), ask(first, "b")
    later = [Step("On.", [Call("c", "[gone]")], as_parts=True), *turns(2)]
    assert notes_in(ask(later, system="It is Tuesday.")) == ["a", "b"]


def test_two_conversations_with_other_system_prompts_keep_their_own(ask):
    ask([], "a", system="One."), ask([], "b", system="Two.")
    assert [notes_in(ask(turns(1), system=one)) for one in ("One.", "Two.")] == [["a"], ["b"]]


def test_with_no_owner_they_move(ask):
    ask([], "a", user_id="")
    assert notes_in(ask(turns(1), "b", user_id="")) == ["b"]


def test_a_summary_extends_the_last_call_and_gains_none(ask, api):
    steps, options = [*turns(1), *reads(40, 900)], {"clear_above_tokens": 1}
    ask([], "a", **options)
    *_, last = (ask(steps[:n], "b", **options) for n in range(1, len(steps) + 1))
    summary = ask([*steps, Step("Done.", user=COMPACT)], "c", **options)
    assert_each_extends_the_last(api, [last, summary])
    assert (notes_in(summary), summary.edits) == (["a", "b"], last.edits)
    assert last.edits


@pytest.mark.parametrize(
    ("api", "fields", "last"),
    [
        ("anthropic_messages", {"compaction": {"type": "summarize"}}, []),
        ("openai_responses", {}, [{"type": "compaction_trigger"}]),
    ],
)
def test_so_does_one_that_is_asked_for_straight_after_an_answer(ask, prepare, api, fields, last):
    steps = [Step(words(300), user=f"Question {n}. {words(300)}") for n in range(1, 20)]
    options = {"user_id": "ana", "max_input_tokens": 4000, "nonce": None}
    for count in range(len(steps)):
        before = ask(steps[:count], f"m{count}", **options)
        body = body_of(api, "Question 0.", [*steps[:count], Step(words(300))], system="Be kind.")
        summary = prepare(body | fields | {ARRAY[api]: body[ARRAY[api]] + last}, api, **options)
        assert_each_extends_the_last(api, [before, summary])


def test_with_no_owner_a_summary_has_them_only_if_they_are_the_last_calls(ask):
    ask(reads(2), "a", user_id="")
    steps = [*reads(2), Step("Done.", user=COMPACT)]
    assert [notes_in(ask(steps, name, user_id="")) for name in "ab"] == [["a"], []]


def test_forget_takes_them_from_one_owner_alone(ask, library):
    owners = [{"org_id": org, "user_id": user} for org in ("", "acme") for user in ("ana", "bo")]
    for owner in owners:
        ask([], "a", **owner)
    library.forget(org_id="acme", user_id="ana")
    assert [notes_in(ask(turns(1), **owner)) for owner in owners] == [["a"], ["a"], [], ["a"]]


@pytest.mark.parametrize("owner", [{}, {"org_id": "acme"}, {"user_id": 42}])
def test_forget_needs_an_owner(library, owner):
    with pytest.raises(ContextError, match="user_id"):
        library.forget(**owner)
