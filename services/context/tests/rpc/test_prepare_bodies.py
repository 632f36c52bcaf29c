"""The server reads a body as UTF-8, and the library as text. Both must make the same of it."""

import json

import pytest

from ibex.context.v1 import context_pb2 as pb
from ibex_context import ContextError
from tests.support.servers import Server, refusal

BODY = '{"model": "gpt-4o", "messages": [{"role": "user", "content": "渡轮 🙂 \\u00e9"}]}'


@pytest.mark.parametrize("directive", ["", "Sé bref."])
def test_both_give_the_same_body_and_count(server, prepare, directive):
    reply = server.prepare(body=BODY, directive=directive)
    expected = prepare(BODY, directive=directive)
    assert (reply.body, reply.tokens_used) == (expected.body, expected.tokens_used)


@pytest.mark.parametrize("body", ["", "\ufeff{}", "{\0}\0", '{"渡轮": ?}', '"🙂"'])
def test_both_refuse_for_the_same_cause(server, prepare, body):
    with pytest.raises(ContextError) as caught:
        prepare(body)
    assert refusal(server.prepare, body=body)[2] == str(caught.value)


def test_a_body_that_is_not_utf8_is_a_malformed_request(server):
    payload = pb.PrepareChatRequest(api="openai_chat", body=BODY).SerializeToString()
    broken = payload.replace("🙂".encode(), b"\xff" * 4)
    assert refusal(server.raw, "PrepareChat", broken)[1] == "MALFORMED_REQUEST"


def test_a_user_id_keeps_cached_work_apart_and_is_never_logged():
    def misses(number, **ids):
        body = json.dumps({"messages": [{"role": "user", "content": "Guess what I said."}]})
        server.prepare(body=body, request_id=f"user{number}", **ids)
        return server.logged(request_id=f"user{number}")["count_cache_misses"] > 0

    with Server() as server:
        ana = {"user_id": "ana@example.com"}
        callers = [ana, ana, {"user_id": "Ana@example.com"}, {}, ana | {"org_id": "acme"}]
        assert [misses(n, **ids) for n, ids in enumerate(callers)] == [True, False] + [True] * 3
        assert refusal(server.prepare, user_id="é" * 129)[3] == {"field": "user_id"}
        assert "example.com" not in server.output()
