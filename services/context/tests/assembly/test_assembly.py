import random
import re
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ibex_context import (
    CATEGORY_ORDER,
    AssembleRequest,
    ContextAssembler,
    ContextError,
    ContextFormatter,
    FormatRequest,
    Message,
    MessageEdit,
    PackedMemories,
    ScoredMemory,
    ToolCall,
)
from tests.support import strategies
from tests.support.counting import count_tokens
from tests.support.reader import read
from tests.support.samples import SAMPLES, excerpt

MODELS = ["gpt-4o", "gpt-4"]  # one for each encoding


@pytest.fixture
def oldest_first(assemble):
    return partial(assemble, trimming="oldest_first")


def recount(result):
    return count_tokens([result.assembled_context], result.encoding)[0]


def words(count):
    return " ".join(["word"] * count)


def turns(count, size=20):
    return [Message("user", words(size)) for _ in range(count)]


def notes(count, size=20):
    return [ScoredMemory(f"m{i}", words(size), "factual") for i in range(count)]


def tokens_needed(assemble, **fields):
    with pytest.raises(ContextError) as caught:
        assemble(**fields)
    assert caught.value.reason == "BUDGET_TOO_SMALL"
    return int(caught.value.details["tokens_needed"])


def seeded_request(rng, kind, shape):
    def text():
        return excerpt(rng, kind, 40)

    messages = [Message("system", text())]
    for exchange in range(3):
        messages.append(Message("user", text()))
        for step in range(rng.randint(exchange // 2, 2)):
            calls = [
                ToolCall(f"c{exchange}{step}{i}", "f", text()) for i in range(rng.randint(1, 2))
            ]
            messages.append(Message("assistant", tool_calls=calls))
            messages += [Message("tool", text(), tool_call_id=call.id) for call in calls]
    return {
        "directive": f"Note: {text()}" if "directive" in shape else "",
        "recent_messages": messages,
        "memories": [
            ScoredMemory(f"m{i}", text(), rng.choice(CATEGORY_ORDER), rng.random())
            for i in range(5)
        ],
        "tool_schemas": [text(), text()] if "tools" in shape else [],
    }


@pytest.mark.parametrize("shape", ["bare", "directive", "tools", "directive and tools"])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kind", SAMPLES)
def test_every_budget_is_met_exactly(oldest_first, kind, model, shape):
    fields = seeded_request(random.Random(kind + model + shape), kind, shape) | {"model": model}
    whole = oldest_first(**fields)
    needed = tokens_needed(oldest_first, **fields, max_context_tokens=1)
    assert tokens_needed(oldest_first, **fields, max_context_tokens=needed - 1) == needed
    assert oldest_first(**fields, max_context_tokens=needed).tokens_used == needed

    for limit in range(needed, whole.tokens_used + 1):
        result = oldest_first(**fields, max_context_tokens=limit)
        text = result.assembled_context
        assert result.tokens_used == recount(result) <= limit
        calls = re.findall(r"^tool_call: \[(\w+)\]", text, re.MULTILINE)
        assert calls == re.findall(r"^tool: \[(\w+)\]", text, re.MULTILINE)
        roles = [label for label in read(text).labels if label != "tool_call"]
        assert len(roles) + result.messages_dropped == len(fields["recent_messages"])
        assert roles[:2] == ["system", "user"]
    assert text == whole.assembled_context


@given(
    strategies.texts,
    strategies.conversations,
    strategies.memories,
    st.lists(strategies.texts, max_size=2),
    st.sampled_from(MODELS),
    st.integers(0, 100),
)
def test_any_text_is_counted_exactly(assemble, directive, messages, memories, tools, model, cut):
    fields = {"directive": directive, "recent_messages": messages, "tool_schemas": tools}
    whole = assemble(**fields, memories=memories, model=model)
    kept = [
        memory
        for memory in memories
        if any(
            used.memory is memory and used.exclusion == "included" for used in whole.memories_used
        )
    ]
    request = FormatRequest(**fields, memories=PackedMemories(kept), nonce="N")
    assert whole.assembled_context == ContextFormatter().format(request).assembled_context
    assert whole.tokens_used == recount(whole)

    limit = max(1, whole.tokens_used - cut)
    fields |= {"memories": memories, "model": model, "max_context_tokens": limit}
    try:
        result = assemble(**fields)
    except ContextError:
        assert tokens_needed(assemble, **fields) > limit
    else:
        assert result.tokens_used == recount(result) <= limit


def test_an_agent_loop_keeps_its_task_and_its_newest_steps(oldest_first):
    messages = [Message("system", "Rules."), *turns(2), Message("user", "The task.")]
    for step in range(500):
        messages.append(Message("assistant", tool_calls=[ToolCall(f"c{step}", "f", "{}")]))
        messages.append(Message("tool", words(30), tool_call_id=f"c{step}"))
    result = oldest_first(recent_messages=messages, max_context_tokens=1000)
    assert result.assembled_context.startswith("system: Rules.\nuser: The task.\nassistant:\n")
    kept = [int(step) for step in re.findall(r"tool: \[c(\d+)\]", result.assembled_context)]
    assert kept == list(range(480, 500))
    assert result.messages_dropped == 2 + 2 * 480


def test_history_has_no_gaps(oldest_first):
    messages = [Message("user", "old"), Message("user", words(200)), Message("user", "new")]
    assert (
        oldest_first(recent_messages=messages, max_context_tokens=100).assembled_context
        == "user: new"
    )


@pytest.mark.parametrize("share", [0, 0.3, 0.8])
def test_memories_claim_their_share_when_both_overflow(share):
    request = AssembleRequest(
        directive="d", recent_messages=turns(900), memories=notes(400), max_context_tokens=10_000
    )
    result = ContextAssembler(memory_share=share).assemble(
        replace(request, trimming="oldest_first")
    )
    assert result.memory_tokens == pytest.approx(10_000 * share, abs=120)
    assert result.tokens_used > 9950


def test_each_side_gets_what_the_other_leaves(oldest_first):
    few_turns = oldest_first(recent_messages=turns(3), memories=notes(99), max_context_tokens=1000)
    assert (few_turns.messages_dropped, few_turns.memory_tokens > 850) == (0, True)
    few_notes = oldest_first(recent_messages=turns(99), memories=notes(1), max_context_tokens=1000)
    assert (few_notes.memories_included, few_notes.history_tokens > 900) == (1, True)
    too_large = oldest_first(
        recent_messages=turns(99), memories=notes(1, 900), max_context_tokens=1000
    )
    assert (too_large.memories_included, too_large.history_tokens > 975) == (0, True)


def test_available_tokens_caps_the_memory_section_alone(assemble):
    block = assemble(memories=notes(1)).memory_tokens
    for cap, included in [(block - 1, 0), (3 * block - 1, 2), (3 * block, 3)]:
        result = assemble(recent_messages=turns(50), memories=notes(9), available_tokens=cap)
        assert (result.memories_included, result.messages_dropped) == (included, 0)


def test_the_limit_is_the_callers_or_else_the_windows_or_else_none(oldest_first):
    history = turns(100, 100)
    by_window = oldest_first(recent_messages=history, model="gpt-4")
    assert by_window.token_limit == 6964
    assert 6800 < by_window.tokens_used <= 6964
    by_caller = oldest_first(recent_messages=history, model="gpt-4", max_context_tokens=20_000)
    unknown = oldest_first(recent_messages=history, model="mystery")
    assert (by_caller.messages_dropped, by_caller.token_limit) == (0, 20_000)
    assert (unknown.messages_dropped, unknown.token_limit, unknown.tokens_exact) == (0, None, False)


def test_history_that_is_left_out_comes_first_in_a_window(assemble):
    fields = {"directive": "d", "memories": notes(200), "model": "gpt-4", "include_history": False}
    history = turns(60, 100)
    unseen = 60 * (4 + 100) + 3  # as OpenAI bills them

    some = assemble(recent_messages=history, **fields)
    assert 6964 - 50 < some.tokens_used + unseen <= 6964
    assert (some.history_tokens, some.messages_dropped, some.warnings) == (0, 0, [])

    for overfull in (turns(70, 100), turns(1, 7000)):
        none = assemble(recent_messages=overfull, **fields)
        assert none.assembled_context == assemble(directive="d").assembled_context
        assert none.warnings == ["history_over_limit"]

    capped = assemble(recent_messages=turns(70, 100), **fields, max_context_tokens=1000)
    assert 950 < capped.tokens_used <= 1000


def test_filtering_and_ranks(assemble):
    memories = [
        ScoredMemory("copy", "lower", score=1),
        ScoredMemory("copy", "higher", score=2),
        ScoredMemory("copy", " ", score=9),
        ScoredMemory("", "no id", score=2),
        ScoredMemory("", "no id either", score=1),
        ScoredMemory("fourth", "beyond the cap", score=1),
    ]
    result = assemble(memories=memories, max_memories=3)
    assert [(used.memory.content, used.rank, used.exclusion) for used in result.memories_used] == [
        ("no id", 3, "included"),
        ("no id either", 5, "included"),
        ("higher", 2, "included"),
        (" ", 1, "filter"),
        ("lower", 4, "filter"),
        ("beyond the cap", 6, "filter"),
    ]


@pytest.mark.parametrize("field", ["max_context_tokens", "available_tokens", "max_memories"])
def test_a_negative_cap_is_refused(assemble, field):
    with pytest.raises(ContextError, match=f"{field}: must be 0 or more"):
        assemble(**{field: -1})


def test_a_window_that_is_too_small_is_blamed_on_the_model(oldest_first):
    with pytest.raises(ContextError) as caught:
        oldest_first(recent_messages=turns(1, 7000), model="gpt-4")
    assert caught.value.details == {"field": "model", "tokens_needed": "7002", "limit": "6964"}


def test_a_planned_reply_is_reserved_where_it_shares_the_window(assemble):
    assert assemble(model="o3", max_output_tokens=64_000).token_limit == 136_000
    assert assemble(model="gpt-5", max_output_tokens=64_000).token_limit == 272_000 - 4096
    assert tokens_needed(assemble, directive="d", model="o3", max_output_tokens=200_000) > 0


@pytest.mark.parametrize("trimming", ["oldest_first", "stable"])
@pytest.mark.parametrize("model", [*MODELS, "qwen3.5-27b"])
def test_tokens_needed_is_enough_for_any_fresh_nonce(assemble, model, trimming):
    for seed in range(100):
        fields = seeded_request(
            random.Random(seed), "json", ["directive", "directive tools"][seed % 2]
        )
        fields |= {"model": model, "trimming": trimming, "nonce": None}
        needed = tokens_needed(assemble, **fields, max_context_tokens=1)
        for nonce in (None, "a1B2c3D4e5F6g7H8i9J0k_", "-" * 22):
            assert (
                assemble(**fields | {"nonce": nonce}, max_context_tokens=needed).tokens_used
                <= needed
            )


@given(strategies.conversations, strategies.memories, st.sampled_from(MODELS), st.integers(1, 300))
def test_stable_trimming_is_exact_and_keeps_the_structure(
    assemble, messages, memories, model, limit
):
    messages = [replace(m, content=m.content and m.content * 9) for m in messages]
    fields = {
        "recent_messages": messages,
        "memories": memories,
        "model": model,
        "trimming": "stable",
    }
    try:
        result = assemble(**fields, max_context_tokens=limit)
    except ContextError as error:
        limit = int(error.details["tokens_needed"])
        result = assemble(**fields, max_context_tokens=limit)
    assert result.tokens_used == recount(result) <= limit
    dropped = {edit.index for edit in result.edits if edit.action == "dropped"}
    kept = assemble(recent_messages=[m for i, m in enumerate(messages) if i not in dropped])
    assert read(result.assembled_context).labels == read(kept.assembled_context).labels


def test_oldest_first_reports_what_it_dropped(oldest_first):
    result = oldest_first(recent_messages=turns(3), max_context_tokens=30)
    assert result.edits == [MessageEdit(index, "dropped", 23) for index in (0, 1)]


def test_a_negative_score_ranks_as_it_is_and_still_fills_room(assemble):
    memories = [ScoredMemory(f"m{n}", "Fact.", score=s) for n, s in enumerate([-0.5, -0.02, 0.1])]
    assert [used.rank for used in assemble(memories=memories).memories_used] == [3, 2, 1]
    two = assemble(
        memories=memories, available_tokens=assemble(memories=memories[1:]).memory_tokens
    )
    assert [used.memory.memory_id for used in two.memories_used] == ["m1", "m2", "m0"]


def test_only_the_best_copy_of_a_text_competes_on_request(assemble):
    memories = [ScoredMemory(f"m{n}", "Likes tea." + " " * n, score=9 - n) for n in range(3)]
    fields = {"memories": [*memories, ScoredMemory("other", "Has a cat.")], "max_memories": 3}
    texts = (assemble(**fields, distinct_content=on).assembled_context for on in (False, True))
    assert [(text.count("tea"), text.count("cat.")) for text in texts] == [(3, 0), (1, 1)]


@pytest.mark.parametrize("role", ["observation", "IPython"])
def test_other_names_for_a_tool(assemble, role):
    result = assemble(recent_messages=[Message(role, "4\nObservation: it is cold")])
    assert result.assembled_context == "tool: 4\nObservation: it is cold"
