"""The simulated cache follows each provider's documented rule."""

import pytest

from tests.support.blocks import MARK, say, text, words
from tests.support.prompt_caches import PromptCache

LONG = words(2000)


def reads(api, model, *conversations, **fields):
    cache = PromptCache(api, model)
    return [cache.send({"messages": messages, **fields}) for messages in conversations]


def test_a_prefix_cache_matches_any_shared_start_that_is_long_enough():
    sent = [[say("user", words(count) + end)] for count in (2000, 500) for end in ("!", LONG)]
    first, second, _, short = reads("openai_chat", "gpt-4o", *sent)
    assert (first.read, short.read, second.written) == (0, 0, 0)
    assert second.read == pytest.approx(2000, rel=0.01)
    assert second.cost() == pytest.approx(0.1 * 2000 + 2000, rel=0.01)


@pytest.mark.parametrize(("between", "hits"), [(19, True), (20, False)])
def test_claudes_cache_matches_at_an_earlier_mark_up_to_twenty_blocks_back(between, hits):
    later = [text(LONG), *[text("a")] * between, text("b", cache_control=MARK)]
    sent = [say("user", [text(LONG, cache_control=MARK)])], [say("user", later)]
    first, second = reads("anthropic_messages", "claude-sonnet-4-6", *sent)
    assert (first.written, first.cost()) == (first.total, 1.25 * first.total)
    assert second.read == (first.total if hits else 0)


def test_claude_caches_nothing_without_a_mark():
    sent = [[say("user", LONG)]] * 2
    assert reads("anthropic_messages", "claude-sonnet-4-6", *sent)[1].read == 0
    assert reads("anthropic_messages", "claude-sonnet-4-6", *sent, cache_control=MARK)[1].read


def test_a_cache_of_breakpoints_matches_at_them_alone():
    def read(first, second):
        more = [say("assistant", "A"), say("user", "B")]
        sent = [say("user", first)], [say("user", second), *more]
        return reads("openai_chat", "gpt-5.6", *sent)[1].read > 2000

    plain, marked = text(LONG), text(LONG, prompt_cache_breakpoint={"mode": "explicit"})
    assert read([plain], [plain])
    assert not read([plain, text("A"), text("memories")], [plain])
    assert read([marked, text("memories")], [marked])
