"""Two real servers that share a real Redis, well and ill."""

import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count, pairwise

import pytest

from ibex_context import ScoredMemory
from ibex_context.client import Client, ServiceError
from tests.support.blocks import MARK, result, say, words
from tests.support.conversations import Call, Step, body_of
from tests.support.http_server import HttpServer
from tests.support.provider import Provider
from tests.support.servers import PATIENCE, Server, free_port, run_cli, scrape, wait_for
from tests.support.stores import PASSWORD, Redis

pytestmark = pytest.mark.slow


@pytest.fixture
def parts():
    with ExitStack() as stack:
        redis = stack.enter_context(Redis())
        settings = {"journal_url": redis.url, "metrics_addr": "127.0.0.1:0"}
        servers = [stack.enter_context(Server(**settings)) for _ in range(2)]
        yield (
            redis,
            servers,
            [stack.enter_context(Client(s.addr, timeout=PATIENCE)) for s in servers],
        )
        assert not any(PASSWORD in server.output() for server in servers)


def steps(number):
    """Each turn has two steps."""
    return [
        Step("Done.", user=f"Request {n}.") if n % 2 else Step("On.", [Call(f"c{n}", "ok")])
        for n in range(number)
    ]


def ask(client, user, number, task="Go."):
    memories = [ScoredMemory("", f"Note {user} {number // 2}.")]
    done = client.prepare(
        body_of("openai_chat", task, steps(number)), user_id=user, memories=memories
    )
    return done, re.findall(r"Note (\w+) (\d+)", json.dumps(done.body))


def test_alternate_calls_extend_each_other_until_either_forgets(parts):
    redis, servers, clients = parts
    bodies = [ask(clients[n % 2], "secret", n)[0].body["messages"] for n in range(12)]
    assert all(new[: len(old)] == old for old, new in pairwise(bodies))
    assert str(bodies[-1]).count("Note") == 6
    assert not any(b"secret" in key for key in redis.client.scan_iter())
    assert run_cli("forget", "--user-id", "secret", "--addr", servers[0].addr).returncode == 0
    assert [key.split(b":")[2] for key in redis.client.scan_iter()] == [b"forgotten"]
    assert ask(clients[1], "secret", 12)[1] == [("secret", "6")]


def test_a_call_with_1000_turns_takes_two_round_trips(parts):
    redis, _, (client, _) = parts
    ask(client, "ana", 1998)
    with redis.client.monitor() as monitor:
        _, notes = ask(client, "ana", 2000)
        redis.client.echo("end")
        sent = []
        while (one := monitor.next_command())["command"] != "ECHO end":
            sent += [one["command"].split()[0]] * (one["client_type"] != "lua")
    assert (sent.count("EVAL"), len(notes)) == (2, 2)
    assert set(sent) <= {"EVAL", "HELLO", "AUTH", "CLIENT"}  # those are the test's own


def test_no_call_fails_while_redis_is_stalled_killed_emptied_and_full(parts):
    redis, servers, clients = parts
    stop, outcomes = threading.Event(), []

    def converse(user):
        for task in count():
            for number in range(8):
                done, notes = ask(clients[number % 2], user, number, f"Task {task}.")
                assert (user, str(number // 2)) in notes
                assert {name for name, _ in notes} == {user}
                outcomes.append((list(done.degraded_sources), len(notes) > 1))
                if stop.is_set():
                    return

    def wait_for_many(outcome):
        start = len(outcomes)
        wait_for(lambda: outcomes[start:].count(outcome) > 30 or any(t.done() for t in talks))

    well, ill = ([], True), (["journal"], False)
    with ThreadPoolExecutor(6) as pool:
        talks = [pool.submit(converse, f"user{n}") for n in range(6)]
        try:
            for event, outcome in [
                (int, well),
                (lambda: redis.process.send_signal(signal.SIGSTOP), ill),
                (lambda: redis.process.send_signal(signal.SIGCONT), well),
                (redis.stop, ill),
                (redis.start, well),
                (lambda: redis.client.flushall(), well),
                (lambda: redis.client.config_set("maxmemory", 1), ill),
            ]:
                event()
                wait_for_many(outcome)
        finally:
            stop.set()
        assert [talk.result() for talk in talks] == [None] * 6
    assert scrape(servers[0])['ibex_context_lookups_total{outcome="timeout",source="journal"}']
    clients[0].forget(user_id="user0")  # even when it is full


def test_forget_fails_if_redis_cannot_confirm_it(parts):
    parts[0].process.kill()
    with pytest.raises(ServiceError, match="UNAVAILABLE: JOURNAL_UNAVAILABLE"):
        parts[2][0].forget(user_id="ana")


def test_with_no_hours_nothing_is_stored():
    with (
        Redis() as redis,
        Server(journal_url=redis.url, journal_hours=0) as server,
        Client(server.addr, timeout=PATIENCE) as client,
    ):
        assert [len(ask(client, "ana", number)[1]) for number in range(4)] == [1] * 4
        assert redis.client.keys() == []


def test_while_redis_is_down_a_turn_still_searches_once():
    class Store(HttpServer):
        def answer(self, *_):
            results = [{"content": f"Note {next(numbers)}."}]
            return 200, "application/json", json.dumps({"results": results}).encode()

    numbers, loop = count(), [Step("On.", [Call(f"c{n}", "ok")]) for n in range(3)]
    calls = [loop[:n] for n in range(4)] + [[*loop, Step("Done.", user="More.")]]
    with (
        Store() as store,
        Server(
            journal_url=f"redis://127.0.0.1:{free_port()}", memory_search_url=store.url
        ) as server,
    ):
        bodies = (json.dumps(body_of("openai_chat", "Go.", one)) for one in calls)
        sent = [server.prepare(body=body, user_id="ana").body for body in bodies]
    assert [re.findall(r"Note (\d)", body) for body in sent] == [["0"]] * 4 + [["1"]]


def test_thinking_is_not_trusted_after_a_retry_that_redis_missed(parts):
    def send(messages, memory):
        body = {"model": "claude-opus-5-5", "max_tokens": 9, "messages": messages}
        body["thinking"] = {"type": "between_tools"}
        memories = [ScoredMemory(memory, f"Note {memory}.")]
        done = client.prepare(body, api="anthropic_messages", user_id="ana", memories=memories)
        status, _, reply = provider.answer("/v1/messages", {}, json.dumps(done.body).encode())
        assert status == 200, reply
        return json.loads(reply)["content"]

    (redis, _, (client, _)), provider = parts, Provider(10_000, steps=1)
    send(messages := [say("user", "Hi")], "a")
    send(messages := [*messages, say("assistant", "Hello."), say("user", "Go.")], "b")
    redis.process.send_signal(signal.SIGSTOP)
    answer = send(messages, "b")
    redis.process.send_signal(signal.SIGCONT)
    wait_for(lambda: not ask(client, "bo", 0)[0].degraded_sources)
    send([*messages, say("assistant", answer), say("user", [result(answer[-1]["id"], "ok")])], "b")


@pytest.mark.parametrize("is_shared", [False, True])
def test_two_replicas_take_only_a_real_pause_for_one(tmp_path, is_shared):
    """Calls are 200 seconds apart, and then there is one pause of 400."""
    clock = tmp_path / "clock"
    prelude = (
        f"import time, pathlib\ntime.time = lambda: int(pathlib.Path({str(clock)!r}).read_text())"
    )
    loop = [Step(words(3000), [Call(f"c{n}", words(400))]) for n in range(12)]
    clock.write_text("1")
    with Redis() as redis, ExitStack() as stack:
        settings = {"journal_url": redis.url * is_shared, "prelude": prelude}
        servers, replies = [stack.enter_context(Server(**settings)) for _ in range(2)], []
        for number in range(12):
            (next_time := clock.with_suffix(".new")).write_text(
                str(1 + 200 * (number + (number > 9)))
            )
            next_time.replace(clock)
            body = json.dumps(
                body_of("anthropic_messages", "Go.", loop[:number], cache_control=MARK)
            )
            replies.append(
                servers[number % 2].prepare(
                    api="anthropic_messages", body=body, clear_above_tokens=1
                )
            )
    assert [len(reply.edits) for reply in replies] == [0] * 10 + [5 * is_shared] * 2
    assert [reply.cache_break for reply in replies].count("expired") == is_shared
