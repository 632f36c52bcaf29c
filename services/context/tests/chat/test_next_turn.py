"""A trimmed conversation's next turn repeats none of the slow work, whoever wrote its JSON."""

import json
from unittest.mock import Mock

import pytest

from ibex_context import ContextFormatter
from ibex_context.budget.replay import Replay
from ibex_context.chat import clearing
from ibex_context.chat.preparing import ChatPreparer
from ibex_context.chat.splices import splice_of
from ibex_context.chat.values import PrepareRequest
from ibex_context.markup.memory_tags import NonceKey
from ibex_context.tokens.cache import CountCache, OrgCache
from ibex_context.tokens.models import ModelTable
from tests.support.conversations import Call, Step, body_of
from tests.support.provider_rules import APIS

PREPARER = ChatPreparer(ContextFormatter(), ModelTable(), NonceKey("key", 16))
REMINDER = "<system-reminder>Keep going — don’t stop.</system-reminder>"
ENCODERS = {
    "Python": json.dumps,
    "Go": lambda body: json.dumps(body, sort_keys=True).replace("<", r"\u003c"),
    "PHP": lambda body: json.dumps(body, indent=4).replace("/", r"\/"),
}


def steps(count, calls=2, user=REMINDER):
    def call(name, tool):
        return Call(name, f"src/{name}.py has <é> and " * 60, name=f"tool_{tool}")

    return [
        Step("On it.", [call(f"c{n}_{i}", i) for i in range(calls)], user, as_parts=n % 2 == 0)
        for n in range(count)
    ]


def prepare(cache, api, text, **options):
    options = {"model": "gpt-4o", "max_input_tokens": 9000, "nonce": "N", **options}
    return PREPARER.prepare(PrepareRequest(api=api, body=text, options=options), OrgCache(cache))


@pytest.fixture
def second_call(monkeypatch):
    """Sends a body twice. The second call must clear the same results without reading them."""

    def send_twice(api, text, **options):
        cache = CountCache()
        first = prepare(cache, api, text, **options)
        assert first.body.count(b"It mentioned: ") >= 3
        monkeypatch.setattr(clearing, "placeholder", Mock(side_effect=AssertionError("read again")))
        assert prepare(cache, api, text, **options) == first
        return first.body.decode()

    return send_twice


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("api", APIS)
def test_results_are_not_read_again(second_call, api, encoder):
    body = body_of(api, "Go.", steps(12))
    plain = prepare(CountCache(), api, json.dumps(body, ensure_ascii=False)).body
    sent = second_call(api, ENCODERS[encoder](body))
    assert json.loads(sent) == json.loads(plain)
    assert "It mentioned: src/c0_1.py]" in sent


@pytest.mark.parametrize("api", APIS)
def test_nor_are_those_beside_a_kept_one(second_call, api):
    text = json.dumps(body_of(api, "Go.", steps(12)))
    sent = second_call(api, text, keep_tools=["tool_0"], max_input_tokens=13_000)
    assert (sent.count("src/c0_0.py"), sent.count("src/c0_1.py")) == (60, 1)


@pytest.mark.parametrize("shape", [{"calls": 40}, {"user": "Some words. " * 1000}])
def test_nor_are_those_in_a_message_that_stays_large(second_call, shape):
    body = body_of("anthropic_messages", "Go.", steps(1, **shape) + steps(12)[1:])
    sent = second_call("anthropic_messages", json.dumps(body), max_input_tokens=15_000)
    assert "It mentioned: src/c0_1.py]" in sent


def test_nor_are_geminis_objects(second_call):
    body = body_of("gemini", "Go.", steps(12))
    for part in (part for item in body["contents"] for part in item["parts"]):
        if result := part.get("functionResponse"):
            result["response"] = {"stdout": next(iter(result["response"].values())), "code": 0}
    assert '"response":{"output":"[Result cleared' in second_call("gemini", json.dumps(body))


def test_nor_are_bedrocks_objects(second_call):
    body = body_of("bedrock_converse", "Go.", steps(12))
    for part in (part for item in body["messages"] for part in item["content"]):
        if result := part.get("toolResult"):
            result["content"] = [{"json": {"stdout": result["content"][0]["text"], "code": 0}}]
    assert '[{"text":"[Result cleared' in second_call("bedrock_converse", json.dumps(body))


def test_a_name_that_is_spelt_with_escapes_is_still_listed():
    text, cache = json.dumps(body_of("openai_chat", "Go.", steps(12))), CountCache()
    expected = json.loads(prepare(CountCache(), "openai_chat", text).body)
    for _ in range(2):
        done = prepare(cache, "openai_chat", text.replace(".py", r"\u002epy"))
        assert json.loads(done.body) == expected


def test_a_result_whose_key_is_there_twice_is_cleared_for_either_parser():
    text = json.dumps(body_of("gemini", "Go.", steps(12)))
    twice = text.replace('"response": ', '"response": {"output": "The first."}, "response": ')
    sent = prepare(CountCache(), "gemini", twice).body
    assert json.loads(sent) == json.loads(prepare(CountCache(), "gemini", text).body)
    assert sent.count(b"The first.") == 24 - sent.count(b"Result cleared")


def test_a_result_that_is_geminis_lone_part_is_cleared():
    body = body_of("gemini", "Go.", steps(24, calls=1, user=""))
    in_lists = prepare(CountCache(), "gemini", json.dumps(body))
    for item in body["contents"][2::2]:
        [item["parts"]] = item["parts"]
    alone = prepare(CountCache(), "gemini", json.dumps(body))
    assert alone.edits == in_lists.edits
    assert alone.body.count(b"Result cleared") == in_lists.body.count(b"Result cleared") > 3


def test_splices_count_towards_the_size_of_the_cache_and_are_not_kept_for_short_texts():
    def weight(texts, length):
        output = {"type": "shell_call_output", "call_id": "s", "output": ["1 " * length] * texts}
        body = body_of("openai_responses", "Go.", steps(6))
        body["input"][1:1] = [{"type": "shell_call", "call_id": "s", "action": {}}, output]
        done = prepare(cache := CountCache(), "openai_responses", json.dumps(body), **options)
        assert done.body.count(b"Result cleared") >= texts
        return cache._weight()

    options = {"clear_above_tokens": 1, "keep_results": 1, "max_input_tokens": 500_000}
    assert weight(200, length=150) > weight(100, length=150) + 50
    assert weight(200, length=30) == weight(100, length=30)


def test_a_span_is_searched_for_only_so_many_words():
    def splice(words):
        item = " ".join(words).encode()
        return splice_of(item, slice(0, len(item)), item, result=0, size=0)

    assert splice(map(str, range(500)))
    assert not splice(map(str, range(1000)))


@pytest.fixture
def replayed(monkeypatch):
    """How many entries each call has had to replay."""
    counts, extend = [], Replay.extend

    def counted(self, entries):
        counts.append(len(entries))
        extend(self, entries)

    monkeypatch.setattr(Replay, "extend", counted)
    return counts


def test_a_client_that_moves_its_cache_marks_replays_only_the_new_step(replayed):
    cache, api = CountCache(), "anthropic_messages"
    for count in range(12, 16):
        body = body_of(api, "Go.", steps(count))
        for message in body["messages"][-3::2]:
            message["content"][-1]["cache_control"] = {"type": "ephemeral"}
        warm = prepare(cache, api, json.dumps(body))
    assert replayed == [25, 2, 2, 2]
    assert warm == prepare(CountCache(), api, json.dumps(body))


@pytest.mark.parametrize("from_end", [1, 4, 7, 8, 9, 10, 40])
def test_the_replay_starts_again_if_any_message_has_grown(replayed, from_end):
    cache, body = CountCache(), body_of("openai_chat", "Go.", steps(13, user=""))
    prepare(cache, "openai_chat", json.dumps(body))
    message = body["messages"][-from_end]
    text = message["content"]
    message["content"] += " More." if isinstance(text, str) else [{"type": "text", "text": "More."}]
    prepare(cache, "openai_chat", json.dumps(body))
    assert replayed == [40, 40]


@pytest.mark.parametrize("options", [{"clear_above_tokens": 1}, {"max_input_tokens": 4000}])
@pytest.mark.parametrize(("ending", "entries"), [("the same", 0), ("theName", 9)])
def test_or_if_a_late_result_of_the_same_size_saves_less(replayed, options, ending, entries):
    def send(cache, ending):
        late = [Step("Now.", [Call(f"c{n}", "word " * 1200 + ending)]) for n in range(4)]
        text = json.dumps(body_of("openai_chat", "Go.", late))
        return prepare(cache, "openai_chat", text, keep_results=1, **options)

    cache = CountCache()
    first, second = send(cache, "the name"), send(cache, ending)
    assert (first.tokens_before, replayed) == (second.tokens_before, [9, entries])
    assert second == send(CountCache(), ending)
