"""What both stores must do, and the format that they hold."""

import asyncio
import time
import tracemalloc
from inspect import isawaitable

import pytest

from ibex_context import ScoredMemory
from ibex_context.journal.entries import Block, Entry, PastCall, decoded, encoded
from ibex_context.journal.exchanges import Question, Update
from ibex_context.journal.in_memory import MemoryJournal
from ibex_context.journal.in_redis import RedisJournal
from ibex_context.sources.redis_client import redis_at
from tests.support.conversations import body_of
from tests.support.stores import Redis


@pytest.fixture(scope="module")
def redis():
    with Redis() as running:
        yield running


@pytest.fixture(scope="module")
def valkey():
    with Redis("valkey") as running:
        yield running


@pytest.fixture(params=["memory", "redis", "valkey"])
def store(request):
    """Calls one of its methods by name."""
    with asyncio.Runner() as runner:
        journal = MemoryJournal(1)
        if request.param != "memory":
            (redis := request.getfixturevalue(request.param)).client.flushall()
            journal = RedisJournal(redis_at(redis.url), 1)

        def call(name, *args):
            result = getattr(journal, name)(*args)
            return runner.run(result) if isawaitable(result) else result

        yield call
        if request.param != "memory":
            call("close")


def test_forget_erases_every_entry_that_has_that_owner(store):
    keys = [f"k{n}" for n in range(1200)]
    store("write", Update(["ana", "agent"], dict.fromkeys(keys, b"v"), b""))
    store("write", Update(["bo", "agent"], {"bo's": b"v"}, b""))
    store("forget", ["ana"])
    assert store("read", Question([], [*keys, "bo's"])).values == {"bo's": b"v"}
    store("forget", ["agent"])
    assert store("read", Question([], ["bo's"])).values == {}


def test_a_call_that_was_under_way_cannot_write_back_what_was_forgotten(store):
    question = Question(["ana"], ["k"])
    for _ in range(2):
        before = store("read", question)
        store("forget", ["ana"])
        store("write", Update(["ana"], {"k": b"old"}, before.forgotten))
        after = store("read", question)
        assert after.values == {}
    store("write", Update(["ana"], {"k": b"new"}, after.forgotten))
    assert store("read", question).values == {"k": b"new"}


@pytest.mark.parametrize("store", ["redis"], indirect=True)
def test_in_redis_all_expires_and_an_entry_that_forget_would_miss_is_not_read(store, redis):
    store("write", Update(["ana"], {"k": b"v"}, b""))
    store("forget", ["bo"])
    assert [3500 < redis.client.ttl(key) <= 3600 for key in redis.client.scan_iter()] == [True] * 3
    redis.client.delete("ibex-context:journal:owner:ana")  # as if it were evicted
    assert store("read", Question(["ana"], ["k"])).values == {}


def test_in_memory_an_entry_expires(monkeypatch):
    journal, now = MemoryJournal(hours=2), time.time()
    journal.write(Update([], {"k": b"v"}, b""))
    for hours, values in ((1.9, {"k": b"v"}), (2.1, {})):
        monkeypatch.setattr(time, "time", lambda hours=hours: now + 3600 * hours)
        assert journal.read(Question([], ["k"])).values == values


def test_in_memory_the_oldest_go_and_the_bound_is_true():
    tracemalloc.start()
    journal = MemoryJournal(most_bytes=2_000_000)
    for n in range(20_000):
        journal.write(Update([f"{n:032}", f"{-n:032}"], {f"{n:032x}": bytes(200)}, b""))
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 1_500_000 < used < 2_000_000
    keys = [f"{n:032x}" for n in (0, 19_999)]
    assert list(journal.read(Question([], keys)).values) == keys[1:]


@pytest.mark.parametrize("value", [b"", b"\x01", b"\x01damaged", b"\x02" + bytes(9)])
def test_an_entry_that_is_damaged_or_of_a_later_format_is_ignored(value):
    assert decoded(value) is None


def test_format_1_is_read_and_is_found_under_the_same_key(library, monkeypatch):
    """Neither may change, or an upgrade would lose every conversation's memories."""
    stored = bytes.fromhex(
        "01789c858dd909c2401445339d588160055a80d8421827d764c82c92f706bf25a480800d28595cca307f69c2"
        "5244a600eff739e7363d81c37112d471a85cd21949dc8cd2d10915898eb5c5bc49e2c64ce720a673cfde1b9a"
        "043f34a5c834237bbf7e66aa0ae97288616fbc2aa9ad63b577de295c77770beb2b0d6a2f37bb7a6e75095a30"
        "e4723c48c5419a79fd8957832a3cc1fde5bed8754cc7"
    )
    memory = ("m1", "Likes tea.", "factual", 0.5)
    call = PastCall(answers=1, time=2.0, digests={"tools": b"t"}, is_edited=True, last_change=1)
    entry = Entry(setup=b"s", turn=0, last=call, blocks=[Block(0, "N", [memory])], chosen=[memory])
    assert decoded(stored) == entry == decoded(encoded(entry))

    written = []
    monkeypatch.setattr(MemoryJournal, "write", lambda _, update: written.append(update))
    owner = {"org_id": "acme", "user_id": "ana"}
    library.prepare(body_of("openai_chat", "Hi"), memories=[ScoredMemory(*memory)], **owner)
    assert (written[0].owners, list(written[0].values)) == (
        ["a53c2bc9eaf6d1bb73803fa13408b4bc"],
        ["811e82b66166f6b7311ebe62da28f82d"],
    )
