"""What a replay holds grows no faster than a conversation, and not with a file's size."""

import json
import pickle
import tracemalloc

import pytest

from ibex_context.replay import joining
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


@pytest.mark.parametrize("rows_of", [lambda n: reading_session(n).rows, codex_rows, marked_body])
def test_requests_share_their_history(rows_of):
    def references(steps):
        (found,) = recordings(as_lines(rows_of(steps)).splitlines())
        requests = pickle.loads(pickle.dumps(found)).requests  # as a worker gets them
        assert len(requests[-1].items) >= 2 * steps - 1
        lists = {id(part): part for one in requests for part in (one.history, one.own)}
        return sum(map(len, lists.values()))

    assert references(200) < 4.2 * references(50)


def test_a_compaction_lets_go_of_what_came_before():
    rows = reading_session(20).rows
    later = as_lines([rows[0] | {"isCompactSummary": True}, *rows[1:3]]).replace("msg_s", "later")
    _, after = recordings([*as_lines(rows).splitlines(), *later.splitlines()])
    assert len(after.opening.history) == 1


def test_bodies_do_not_wait_in_memory(monkeypatch):
    monkeypatch.setattr(joining, "_MOST_IN_MEMORY", 100_000)
    result = "word " * 4000
    tracemalloc.start()
    try:
        sizes = [len(one.requests) for one in recordings(bodies(200, 3, result))]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sizes == [3] * 200
    assert peak < 200 * 3 * len(result) / 4


def test_bodies_come_back_from_the_file_as_they_went(monkeypatch):
    monkeypatch.setattr(joining, "_MOST_IN_MEMORY", 1000)
    lines = list(bodies(3, 5))
    sent = [one.body(request).encoded() for one in recordings(lines) for request in one.requests]
    assert list(map(json.loads, sent)) == [json.loads(x) for n in range(3) for x in lines[n::3]]
