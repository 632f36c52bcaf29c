"""`clear_above_tokens` also clears whenever the prompt cache is lost anyway."""

import json
import time

import pytest

from ibex_context import ContextAssembler
from tests.support.blocks import LONG_MARK, MARK, result, say, text, use, words
from tests.support.conversations import Call, Step, body_of
from tests.support.provider import Provider
from tests.support.provider_rules import APIS, problems

CLAUDE, EARLY = "anthropic_messages", {"clear_above_tokens": 5000}
# So much is said between them that clearing would never pay.
STEPS = [Step(words(3000), [Call(f"c{n}", words(400))]) for n in range(12)]


@pytest.fixture
def pause(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return lambda seconds: now.append(now.pop() + seconds)


def cleared(prepare, count, api=CLAUDE, body=(), **options):
    made = body_of(api, "Go.", STEPS[:count], **{"system": "S", "tools": 1} | dict(body))
    own = {"model": "claude-sonnet-4-6", "cache_breakpoints": True, **EARLY}
    done = prepare(made, api, **own | options)
    assert problems(api, done.body, check_types=False) == []
    return len(done.edits)


@pytest.mark.parametrize(
    ("mark", "seconds", "count"),
    [(MARK, 299, 0), (MARK, 301, 4), (LONG_MARK, 3599, 0), (LONG_MARK, 3601, 4)],
)
def test_after_a_pause_all_but_five_go_and_stay_gone(prepare, pause, mark, seconds, count):
    body = {"cache_control": mark}
    assert cleared(prepare, 8, body=body) == 0
    pause(seconds)
    assert [cleared(prepare, n, body=body) for n in (9, 9, 10, 12)] == [count] * 4


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "change",
    [
        {"model": "claude-opus-4-6"},
        {"directive": "D"},
        {"body": {"tools": 2}},
        {"body": {"system": "T"}},
    ],
    ids=str,
)
def test_so_they_do_when_what_comes_first_has_changed(prepare, api, change):
    assert [cleared(prepare, 8, api), *(cleared(prepare, n, api, **change) for n in (9, 10))] == [
        0,
        4,
        4,
    ]


@pytest.mark.parametrize(
    "options", [{"clear_above_tokens": 0}, {"clear_above_tokens": 99_000}, {"model": "gpt-5"}]
)
def test_not_without_the_option_or_below_it_or_where_no_lifetime_is_promised(
    prepare, pause, options
):
    cleared(prepare, 8, **options)
    pause(9999)
    assert cleared(prepare, 9, **options) == 0


def test_another_branch_keeps_the_cache_warm(prepare, pause):
    def ask(request):
        body = body_of(CLAUDE, "Go.", [*STEPS[:8], Step("Done.", user=request)], cache_control=MARK)
        return prepare(body, CLAUDE, **EARLY).edits

    for first in ("Or this?", "Your task is to create a detailed summary of the conversation."):
        prepare(body_of(CLAUDE, "Go.", STEPS[:8], cache_control=MARK), CLAUDE, **EARLY)
        pause(250)
        ask(first)
        pause(100)
        assert ask(f"Not: {first}") == []


def test_the_cut_stays_when_the_client_goes_back_to_its_first_model(prepare):
    models = ["claude-sonnet-4-6", *["claude-opus-4-6"] * 2, "claude-sonnet-4-6"]
    assert [cleared(prepare, n, model=one) for n, one in enumerate(models, 8)] == [0, 4, 4, 6]


def test_a_paused_turn_is_resumed_with_the_same_edits(prepare, pause):
    body = body_of(CLAUDE, "Go.", STEPS, cache_control=MARK)
    prepare(body, CLAUDE, **EARLY)
    pause(400)
    body["messages"].append(say("assistant", [use("s", "server_tool_use")]))
    assert prepare(body, CLAUDE, **EARLY).edits == []


def test_two_replicas_do_not_take_each_others_calls_for_a_pause(pause):
    replicas = [ContextAssembler() for _ in range(2)]
    for count in range(13):
        pause(200)
        prepare = replicas[count % 2].prepare
        assert cleared(lambda body, api, at=prepare, **own: at(body, api=api, **own), count) == 0


class Thinker:
    """A conversation with a model that binds its thinking, and a provider that checks it."""

    def __init__(self, **fields):
        self.messages, self.library = [say("user", "Go.")], ContextAssembler()
        self._provider, self._fields = Provider(10**6, steps=1), fields

    def step(self, then_request=False):
        """Returns how many results were cleared, and how many thoughts the model read."""
        body = {"model": "claude-opus-5-6", "max_tokens": 9, "cache_control": MARK, **self._fields}
        done = self.library.prepare(body | {"messages": self.messages}, api=CLAUDE, **EARLY)
        sent = json.dumps(done.body).encode()
        status, _, reply = self._provider.answer("/v1/messages", done.headers, sent)
        assert status == 200, reply
        self.sent_thoughts = sent.count(b'"signature"')
        thought, call = json.loads(reply)["content"][0], f"c{len(self.messages)}"
        self.messages.append(
            say("assistant", [thought, text("Done.") if then_request else use(call)])
        )
        self.messages.append(say("user", "More." if then_request else [result(call, words(900))]))
        return len(done.edits), self._provider.thinking_kept[-1]


@pytest.mark.parametrize("fields", [{}, {"thinking": {"type": "between_tools"}}])
def test_bound_thinking_waits_for_a_pause_at_a_new_request(pause, fields):
    thinker = Thinker(**fields)
    assert [thinker.step() for _ in range(8)] == [(0, n) for n in range(8)]
    pause(400)
    assert thinker.step(then_request=True) == (0, 8)  # in the middle of a turn
    assert thinker.step(then_request=True) == (0, 9)  # at a request, but the cache is warm
    pause(400)
    assert [thinker.step() for _ in range(3)] == [(3, 0), (3, 1), (3, 2)]
    assert thinker.sent_thoughts == 2

    thinker.library = ContextAssembler()  # the journal is lost
    assert [thinker.step()[0] for _ in range(3)] == [0] * 3


def test_a_replica_that_missed_a_clearing_still_sends_a_valid_body(pause):
    thinker, other = Thinker(), ContextAssembler()
    for number in range(9):
        thinker.step(then_request=number == 8)
    pause(400)
    body = {"model": "claude-opus-5-6", "cache_control": MARK, "messages": thinker.messages}
    other.prepare(body, api=CLAUDE, **EARLY)  # its answer is lost
    assert thinker.step()[0] == 3
    thinker.library = other
    assert thinker.step()[0] == 0
