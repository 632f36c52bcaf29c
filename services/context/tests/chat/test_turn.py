"""`turn`, the default placement of memories, and which message is the newest request."""

import json

import pytest

from ibex_context import ContextAssembler, ScoredMemory
from ibex_context.chat.directive_only import read_uncounted
from ibex_context.chat.values import PrepareRequest
from ibex_context.client import Client
from tests.support.blocks import LONG_MARK, MARK, MEMORIES, M, exchange, say, text, words
from tests.support.conversations import MODELS, Call, Step, body_of
from tests.support.prompt_caches import PromptCache
from tests.support.provider_rules import APIS, ARRAY, problems
from tests.support.servers import PATIENCE, Server

ANTHROPIC = "anthropic_messages"
TURN = {"nonce": None}
REMINDER = f"<system-reminder>{words(50)}</system-reminder>"
MANY = [ScoredMemory(f"m{n}", words(40), score=n) for n in range(30)]


def work(count, first=0, size=100):
    return [Step(calls=[Call(f"c{n}", words(size))]) for n in range(first, first + count)]


@pytest.mark.parametrize("api", APIS)
def test_each_steps_body_extends_the_last_ones(prepare, api):
    steps = [Step("Yes?", user="Fix it."), *work(5), Step("Hm.", user=REMINDER), *work(5, 5)]
    arrays = []
    for count in range(1, len(steps) + 1):
        body = body_of(api, "Hi", steps[:count], model="gpt-4o")
        done = prepare(body, api, memories=MANY, max_input_tokens=9000, **TURN)
        arrays.append(done.body[ARRAY[api]])
        assert arrays[-1][3:] == body[ARRAY[api]][3:]
        assert 700 < done.memory_tokens <= 900
    assert all(array == arrays[-1][: len(array)] for array in arrays)
    assert f'nonce=\\"{done.nonce}' in json.dumps(arrays[0][2])


@pytest.mark.parametrize("api", APIS)
def test_the_newest_request_outlasts_a_reminder_and_keeps_its_memories(prepare, api):
    steps = [Step("Yes?", user="Fix it."), *work(5), Step("Hm.", user=REMINDER), *work(80, 5)]
    done = prepare(
        body_of(api, "Hi", steps),
        api,
        memories=MEMORIES,
        max_input_tokens=2000,
        memory_placement="turn",
    )
    assert json.dumps(f"Fix it.\n\n{M}") in json.dumps(done.body)
    assert "system-reminder" not in json.dumps(done.body)
    assert problems(api, done.body) == []


def test_a_request_reads_the_same_as_a_string_and_as_a_marked_part(prepare):
    first, second = (
        prepare({"messages": [say("user", content)]}, ANTHROPIC, memories=MEMORIES, **TURN).body
        for content in ([text("Hi", cache_control=MARK)], "Hi")
    )
    assert first["messages"][0]["content"] == [
        text(second["messages"][0]["content"], cache_control=MARK)
    ]


def test_the_nonce_follows_the_key_the_request_and_the_memories():
    def nonce(key="k", words="Hi", memories=MEMORIES):
        library = ContextAssembler(nonce_key=key)
        return library.prepare({"messages": [say("user", words)]}, memories=memories, **TURN).nonce

    others = [nonce(key=""), nonce(key=""), nonce(key="j"), nonce(words="Ho"), nonce(memories=MANY)]
    assert nonce() == nonce()
    assert len({nonce(), *others}) == 6
    assert set(map(len, others)) == {22}


@pytest.mark.slow
def test_workers_share_the_key_and_so_do_replicas_that_share_it_or_a_token():
    def nonces(**settings):
        """Only the second worker takes a large body."""
        with (
            Server(workers=2, **settings) as server,
            Client(server.addr, timeout=PATIENCE, token="a") as client,
        ):
            bodies = ({"messages": [say("user", "Hi")], "pad": " " * n} for n in (0, 99_999))
            return {client.prepare(body, memories=MEMORIES, **TURN).nonce for body in bodies}

    assert len(nonces()) == 1
    assert len(nonces() | nonces()) == 2
    assert len(nonces(nonce_key="k") | nonces(nonce_key="k", grpc_service_token="a")) == 1
    assert len(nonces(grpc_service_token="a") | nonces(grpc_service_token="a,b")) == 1
    assert len(nonces(grpc_service_token="a") | nonces(grpc_service_token="b,a")) == 2


@pytest.mark.parametrize(("api", "model"), [*MODELS.items(), ("openai_chat", "claude-sonnet-4-6")])
def test_a_new_request_loses_the_cache_only_from_the_old_memories(prepare, api, model):
    turns = [[Step("Done.", user=f"Request {n}."), *work(15, 15 * n)] for n in range(4)]
    steps, cache, usages = [s for turn in turns for s in turn], PromptCache(api, model), []
    for count in range(1, len(steps) + 1):
        body = body_of(api, "Hi", steps[:count], model=model, system=words(1200))
        done = prepare(body, api, memories=MEMORIES, cache_breakpoints=True, **TURN)
        assert problems(api, done.body, check_types=False) == []
        usages.append(cache.send(done.body))
    assert usages[48].read > usages[31].total - 150
    assert all(usages[n].read >= usages[n - 1].total - 5 for n in range(49, 64))


def test_marks_that_are_added_live_as_long_as_the_later_ones(prepare):
    messages = [
        say("user", "Hi"),
        say("assistant", "A"),
        say("user", "Go"),
        *exchange("c", "4", cache_control=LONG_MARK),
    ]
    done = prepare({"messages": messages}, ANTHROPIC, memories=MEMORIES, **TURN)
    assert done.body["messages"][1] == say("assistant", [text("A", cache_control=LONG_MARK)])


@pytest.mark.parametrize(
    "messages",
    [
        [say("user", [text(REMINDER), text("Why?")])],
        [say("user", f"{REMINDER}\nWhy?\n{REMINDER}")],
        [say("user", "Why?"), say("assistant", "Hm."), say("user", REMINDER)],
        [say("user", "Why?"), *exchange("c", "4")],
    ],
)
def test_the_search_query_is_the_newest_requests_own_text(messages):
    request = PrepareRequest(api=ANTHROPIC, body=json.dumps({"messages": messages}))
    assert read_uncounted(request)[0].words == "Why?"


def test_after_a_compaction_the_memories_still_stay_put(prepare):
    messages = [say("user", "Fix it."), *exchange("c0", words(100))]
    messages[1]["content"].insert(0, {"type": "compaction", "content": "So far."})
    arrays = []
    for step in range(1, 40):
        body = {"model": "claude-opus-5-5", "messages": messages}
        done = prepare(body, ANTHROPIC, memories=MANY, max_input_tokens=4000, **TURN)
        arrays.append(done.body["messages"])
        assert 0 < done.memory_tokens <= 400
        assert done.nonce in json.dumps(arrays[-1][2])
        messages = messages + exchange(f"c{step}", words(100))
    assert all(array == arrays[9][: len(array)] for array in arrays[:9])


def test_memories_follow_the_requests_content_and_no_other_field(prepare):
    body = {"messages": [say("user", [text("Hi")], refusal="No.")]}
    done = prepare(body, memories=MEMORIES, memory_placement="turn")
    assert done.body["messages"] == [say("user", [text(f"Hi\n\n{M}")], refusal="No.")]


@pytest.mark.parametrize("placement", ["turn", "end", "system"])
def test_the_same_request_gives_the_same_body(prepare, placement):
    body, options = body_of(ANTHROPIC, "Hi", work(2)), {"memory_placement": placement, **TURN}
    first, second = (prepare(body, ANTHROPIC, memories=MEMORIES, **options) for _ in range(2))
    assert first == second
    assert first.nonce != prepare(body, ANTHROPIC, memories=MANY, **options).nonce


def test_memories_in_the_system_prompt_keep_their_nonce_from_turn_to_turn(prepare):
    bodies = (body_of(ANTHROPIC, "Hi", [Step("Yes?", user="Go.")] * n) for n in range(2))
    options = {"memories": MEMORIES, "memory_placement": "system", **TURN}
    assert len({prepare(body, ANTHROPIC, **options).body["system"] for body in bodies}) == 1


@pytest.mark.parametrize("steps", [0, 135, 300])
def test_with_no_cap_all_that_fit_in_a_tenth_of_the_limit_are_kept(prepare, steps):
    body = body_of("openai_chat", "Hi", work(steps, size=800), max_tokens=1000)
    many = [ScoredMemory(f"m{n}", words(1230)) for n in range(10)]
    done = prepare(body, memories=many)
    assert {used.exclusion for used in done.memories_used} == {"included"}
    assert 0.098 < done.memory_tokens / done.token_limit <= 0.1
