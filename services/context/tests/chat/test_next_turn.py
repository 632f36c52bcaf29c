"""A trimmed conversation's next turn repeats none of the slow work, whoever wrote its JSON."""

import json
from dataclasses import replace
from unittest.mock import Mock

import pytest

from ibex_context.apis import shortening
from ibex_context.apis.body import Body
from ibex_context.base.cache import Cache, TenantCache
from ibex_context.chat.prepare import ChatPreparer
from ibex_context.chat.values import PrepareRequest
from ibex_context.markup.memory_tags import NonceKey
from ibex_context.tokens.models import ModelTable
from ibex_context.trimming import stable
from tests.support.conversations import Call, Step, body_of
from tests.support.provider_rules import APIS

PREPARER = ChatPreparer(ModelTable(), NonceKey("key", 16))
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
    done = PREPARER.prepare(PrepareRequest(api=api, body=text, options=options), TenantCache(cache))
    return replace(done, body=done.body.encoded())


@pytest.fixture
def second_call(monkeypatch):
    """Sends a body twice. The second call must clear the same results without reading them."""

    def send_twice(api, text, **options):
        cache = Cache()
        first = prepare(cache, api, text, **options)
        assert first.body.count(b"It mentioned: ") >= 3
        monkeypatch.setattr(
            shortening, "_placeholder", Mock(side_effect=AssertionError("read again"))
        )
        assert prepare(cache, api, text, **options) == first
        return first.body.decode()

    return send_twice


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("api", APIS)
def test_results_are_not_read_again(second_call, api, encoder):
    body = body_of(api, "Go.", steps(12))
    plain = prepare(Cache(), api, json.dumps(body, ensure_ascii=False)).body
    sent = second_call(api, ENCODERS[encoder](body))
    assert json.loads(sent) == json.loads(plain)
    assert "It mentioned: src/c0_1.py. It ended" in sent


@pytest.mark.parametrize("api", APIS)
def test_nor_are_those_beside_a_kept_one(second_call, api):
    text = json.dumps(body_of(api, "Go.", steps(12)))
    sent = second_call(api, text, keep_tools=["tool_0"], max_input_tokens=13_000)
    assert (sent.count("src/c0_0.py"), sent.count("It mentioned: src/c0_1.py.")) == (60, 1)


@pytest.mark.parametrize("shape", [{"calls": 20}, {"user": "Some words. " * 1000}])
def test_nor_are_those_in_a_message_that_stays_large(second_call, shape):
    body = body_of("anthropic_messages", "Go.", steps(1, **shape) + steps(12)[1:])
    sent = second_call("anthropic_messages", json.dumps(body), max_input_tokens=15_000)
    assert "It mentioned: src/c0_1.py. It ended" in sent


def test_nor_are_geminis_objects(second_call):
    body = body_of("gemini", "Go.", steps(12))
    for part in (part for item in body["contents"] for part in item["parts"]):
        if result := part.get("functionResponse"):
            result["response"] = {"stdout": next(iter(result["response"].values())), "code": 0}
    assert '"response":{"code":0,"stdout":"[Result cleared' in second_call(
        "gemini", json.dumps(body)
    )


def test_nor_are_bedrocks_objects(second_call):
    body = body_of("bedrock_converse", "Go.", steps(12))
    for part in (part for item in body["messages"] for part in item["content"]):
        if result := part.get("toolResult"):
            result["content"] = [{"json": {"stdout": result["content"][0]["text"], "code": 0}}]
    assert '[{"text":"[Result cleared' in second_call("bedrock_converse", json.dumps(body))


def test_a_name_that_is_spelt_with_escapes_is_still_listed():
    text, cache = json.dumps(body_of("openai_chat", "Go.", steps(12))), Cache()
    expected = json.loads(prepare(Cache(), "openai_chat", text).body)
    for _ in range(2):
        done = prepare(cache, "openai_chat", text.replace(".py", r"\u002epy"))
        assert json.loads(done.body) == expected


def test_a_result_whose_key_is_there_twice_is_cleared_for_either_parser():
    text = json.dumps(body_of("gemini", "Go.", steps(12)))
    twice = text.replace('"response": ', '"response": {"output": "The first."}, "response": ')
    sent = prepare(Cache(), "gemini", twice).body
    assert json.loads(sent) == json.loads(prepare(Cache(), "gemini", text).body)
    assert 0 < sent.count(b"The first.") <= 24 - sent.count(b"Result cleared")


def test_a_result_that_is_geminis_lone_part_is_cleared():
    body = body_of("gemini", "Go.", steps(24, calls=1, user=""))
    in_lists = prepare(Cache(), "gemini", json.dumps(body))
    for item in body["contents"][2::2]:
        [item["parts"]] = item["parts"]
    alone = prepare(Cache(), "gemini", json.dumps(body))
    assert alone.edits == in_lists.edits
    assert alone.body.count(b"Result cleared") == in_lists.body.count(b"Result cleared") > 3


@pytest.mark.parametrize("options", [{}, {"clear_above_tokens": 90_000}])
@pytest.mark.parametrize("api", APIS)
def test_a_conversation_that_fits_is_neither_priced_nor_retraced(monkeypatch, api, options):
    text = json.dumps(body_of(api, "Go.", steps(12)))
    monkeypatch.setattr(shortening, "_placeholder", price := Mock(wraps=shortening._placeholder))
    monkeypatch.setattr(stable, "_Trimmer", retrace := Mock(wraps=stable._Trimmer))
    whole = prepare(Cache(), api, text, max_input_tokens=100_000, **options).tokens_used
    assert (price.call_count, retrace.call_count) == (0, 0)
    prepare(Cache(), api, text, max_input_tokens=whole - 1, **options)
    assert price.called
    assert retrace.called


def test_a_body_that_was_read_beforehand_is_not_edited():
    body = Body(text := json.dumps(body_of("anthropic_messages", "Go.", steps(12))))
    assert prepare(Cache(), "anthropic_messages", body, directive="D").changed
    assert body.encoded() == text.encode()
