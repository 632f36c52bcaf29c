"""The search in an operator's own memory store."""

import json
import threading

import pytest

from tests.support.conversations import MODELS, Call, Step, body_of
from tests.support.http_server import HttpServer
from tests.support.provider_rules import APIS
from tests.support.servers import PATIENCE, Server, run_cli, scrape, wait_for
from tests.support.stores import ORG

STEPS = [Step("On.", [Call(f"c{n}", "ok")]) for n in range(4)]


class Store(HttpServer):
    """It gives each search a new memory, unless it has a `reply`."""

    def __init__(self):
        self.asked, self.reply, self.go = [], None, threading.Event()
        self.go.set()

    def answer(self, path, headers, data):
        self.asked.append((path, headers["Authorization"], asked := json.loads(data)))
        self.go.wait(PATIENCE)
        fresh = {"results": [{"content": f"{asked['user_id']}'s note {len(self.asked)}."}]}
        status, reply = self.reply or (200, fresh)
        return status, "application/json", json.dumps(reply).encode()


@pytest.fixture(scope="module")
def pair():
    with Store() as store:
        settings = {"memory_search_url": f"{store.url}/find", "memory_api_token": "s3cr3t"}
        patient = {"memory_search_timeout_ms": "20s", "metrics_addr": "127.0.0.1:0"}
        with Server(**settings, **patient) as server:
            yield server, store
            assert "s3cr3t" not in server.output()


@pytest.fixture
def store(pair):
    pair[1].__init__()
    return pair[1]


@pytest.fixture
def ask(pair, store, request):
    def call(steps=(), api="openai_chat", task=request.node.name, **fields):
        body = json.dumps(body_of(api, task, steps))
        return pair[0].prepare(**{"user_id": "s3cr3t"} | fields, api=api, body=body)

    return call


def test_it_asks_once_as_the_contract_says(ask, store):
    reply = ask(task="What should I order?", user_id="ana@example.com")
    asked = {"user_id": "ana@example.com", "query": "What should I order?", "limit": 20}
    assert store.asked == [("/find", "Bearer s3cr3t", asked)]
    assert ("ana@example.com's note 1." in reply.body, reply.degraded_sources) == (True, [])


@pytest.mark.parametrize(
    "fields",
    [{"user_id": ""}, {"memories": [{}]}, {"options": {"skip_cold_memories": True}}, {"task": " "}],
)
def test_it_asks_only_for_a_user_whose_request_has_words_and_no_memories(ask, store, fields):
    assert "note" not in ask(**fields).body
    assert store.asked == []


def test_only_content_is_needed_and_a_bad_or_foreign_result_is_dropped_alone(ask, store):
    good = [{"content": "A"}, {"content": "B"}, {"content": "C", "id": 0, "category": None}]
    good += [{"content": "D", "score": 2, "user_id": "s3cr3t", "more": {}}]
    bad = [{}, 7, {"content": "X", "user_id": "bo"}, {"content": "X", "id": "a\nb"}]
    bad += [{"content": "X", "score": float("nan")}, {"content": "\ud800"}]
    store.reply = 200, {"results": bad + good}
    used = [(one.memory_id, one.composite_score, one.exclusion) for one in ask().memories_used]
    assert sorted(used) == [(*one, "included") for one in (("", 1), ("", 1), ("", 2), ("0", 1))]


@pytest.mark.parametrize("api", APIS)
def test_a_turn_keeps_its_first_outcome_and_each_user_their_own(ask, store, api):
    for count in range(4):
        for number, user in enumerate(("ana", "bo"), 1):
            body = ask(STEPS[:count], api, user_id=user, model=MODELS[api]).body
            assert (body.count("'s note"), f"{user}'s note {number}." in body) == (1, True)
    again = [*STEPS, Step("Done.", user="Once more.")]
    assert "ana's note 3." in ask(again, api, user_id="ana").body


def test_a_new_turn_with_the_same_words_searches_again_and_leaves_the_old_one_alone(ask):
    other = [Step("On.", [Call(f"other{n}", "ok")]) for n in range(2)]
    calls = [[], STEPS[:1], [], other[:1], STEPS[:2], other]
    assert ["note 2." in ask(steps).body for steps in calls] == [0, 0, 1, 1, 0, 1]


def test_a_turn_whose_start_was_not_seen_searches_once(ask, store):
    assert ["note 1." in ask(STEPS[:count]).body for count in (2, 3, 4)] == [True] * 3


@pytest.mark.parametrize("reply", [(500, {}), (200, []), (200, {"results": None})])
def test_it_fails_open_and_the_turn_stays_without(ask, store, reply):
    store.reply = reply
    first = ask()
    store.reply = None
    assert (first.degraded_sources, "note" in first.body) == (["memory_search"], False)
    assert ("note" in ask(STEPS[:1]).body, len(store.asked)) == (False, 1)


def test_a_stalled_store_is_given_up_within_the_deadline_and_counted_once(ask, store, pair):
    store.go.clear()
    try:
        assert ask(timeout=4).degraded_sources == ["memory_search"]
    finally:
        store.go.set()
    ask(STEPS[:1])
    assert pair[0].logged(memory_search_lookup="timeout")
    name = 'ibex_context_lookups_total{outcome="timeout",source="memory_search"}'
    assert wait_for(lambda: scrape(pair[0])[name]) == 1


def test_beyond_loopback_it_needs_a_token():
    done = run_cli("serve", memory_search_url="http://127.0.0.1:1", grpc_addr="0.0.0.0:0")
    assert "MEMORY_SEARCH_URL: needs IBEX_CONTEXT_GRPC_SERVICE_TOKEN" in done.stderr


def test_a_call_to_another_model_and_a_sliding_window_leave_a_turn_alone(pair, store):
    def note(start, stop, model="gpt-4o"):
        body = body_of("openai_chat", "Hi", [Step("Hello.", user="Slide."), *STEPS], model=model)
        body["messages"] = body["messages"][start:stop]
        return pair[0].prepare(body=json.dumps(body), user_id="ana").body.count("note 1.")

    assert [note(0, 3), note(0, 3, "gpt-4o-mini"), note(1, 5), note(2, 7)] == [1, 0, 1, 1]


def test_the_query_leaves_out_what_gemini_cli_says_of_its_session(ask, store):
    ask(task="<session_context>Linux.</session_context>\nWhy?")
    assert store.asked[0][2]["query"] == "Why?"


def test_a_question_about_that_tag_is_searched_for_whole(ask, store):
    ask(task=(task := "Is <session_context></session_context> valid?"))
    assert store.asked[0][2]["query"] == task


@pytest.mark.parametrize(
    ("org", "found"), [("acme", "AB"), ("globex", "B"), ("", "B"), (ORG.upper(), "BC"), ("7", "BD")]
)
def test_it_names_the_org_and_drops_another_orgs_result(ask, store, org, found):
    orgs = {"A": "acme", "B": None, "C": ORG, "D": 7}
    store.reply = 200, {"results": [{"content": k, "id": k, "org_id": v} for k, v in orgs.items()]}
    reply = ask(org_id=org, user_id="42")
    assert "".join(used.memory_id for used in reply.memories_used) == found
    assert store.asked[0][2].get("org_id") == (org.lower() or None)
