"""What a replay holds grows no faster than a conversation, and not with a file's size."""

import json
import pickle
import tracemalloc

import pytest

from ibex_context.replay.formats import LogReader
from tests.support.conversations import Call, Step, body_of
from tests.support.logs import as_lines, codex_rows, reading_session


def recordings(lines):
    reader = LogReader()
    yield from reader.read("log", lines, pytest.fail)
    yield from reader.finish()


def bodies(conversations, steps, result="ok"):
    """They take turns, so none is whole before the file ends."""
    for count in range(1, steps + 1):
        for number in range(conversations):
            done = [Step("On.", [Call(f"c{n}", f"{number} {n} {result}")]) for n in range(count)]
            yield json.dumps(body_of("openai_chat", f"Task {number}", done))


def marked_body(steps):
    body = body_of("anthropic_messages", "Go.", [Step("On.", [Call("c", "ok")])] * steps)
    body["messages"][-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
    return [body]


def marked_bodies(steps):
    return [body for count in range(1, steps + 1) for body in marked_body(count)]


@pytest.mark.parametrize(
    "rows_of", [lambda n: reading_session(n).rows, codex_rows, marked_body, marked_bodies]
)
def test_requests_share_their_history(rows_of):
    def references(steps):
        (found,) = recordings(as_lines(rows_of(steps)).splitlines())
        requests = pickle.loads(pickle.dumps(found)).requests  # as a worker gets them
        assert len(requests[-1].items) >= 2 * steps - 1
        lists = {id(part): part for one in requests for part in (one.history, one.own)}
        return sum(map(len, lists.values()))

    assert references(120) < 4.2 * references(30)


def claudes_compacted():
    rows = reading_session(20).rows
    later = as_lines([rows[0] | {"isCompactSummary": True}, *rows[1:3]]).replace("msg_s", "later")
    return [*as_lines(rows).splitlines(), *later.splitlines()]


def codexs_compacted():
    rows, compaction = codex_rows(21), {"type": "compacted", "payload": {"message": "So far."}}
    return as_lines([*rows[:-3], compaction, *rows[-3:]]).splitlines()


@pytest.mark.parametrize("lines", [claudes_compacted, codexs_compacted])
def test_a_compaction_lets_go_of_what_came_before(lines):
    _, after = recordings(lines())
    assert after.opening.history == after.opening.items


@pytest.mark.parametrize(
    ("count", "result"), [(100, "word " * 4000), (600, "ok")], ids=["large", "many"]
)
def test_bodies_do_not_wait_in_memory(count, result):
    def held(conversations):
        reader = LogReader()
        reader.read("log", bodies(conversations, 3, result), pytest.fail)
        assert len(next(found := reader.finish()).requests) == 3
        size = tracemalloc.get_traced_memory()[0]
        assert len(list(found)) == conversations - 1
        return size

    held(count)  # which fills the cache of digests, whose size is bounded
    tracemalloc.start()
    try:
        assert held(count) - held(count // 10) < 100_000
    finally:
        tracemalloc.stop()


def test_bodies_come_back_as_they_went_with_one_copy_of_each_message():
    lines = list(bodies(3, 5))
    found = list(recordings(lines))
    sent = [one.body(request).encoded() for one in found for request in one.requests]
    assert list(map(json.loads, sent)) == [json.loads(x) for n in range(3) for x in lines[n::3]]
    items = [item for request in found[0].requests for item in request.items]
    assert len(set(map(id, items))) == len(set(items))
