"""`ReportUsage`, and the lines and metrics that it gives."""

import hashlib

import pytest

from ibex_context import ScoredMemory
from ibex_context.client import Client, ServiceError
from tests.support.blocks import words
from tests.support.conversations import Step, body_of
from tests.support.servers import PATIENCE, Server, scrape, wait_for

TURNS = [Step("Yes.", user="And?")]


@pytest.fixture(scope="module")
def other():
    """A replica that has prepared nothing, and shares no secret."""
    with Server(metrics_addr="127.0.0.1:0") as server, Client(server.addr, timeout=PATIENCE) as one:
        yield server, one


@pytest.fixture
def prepare(server, request):
    with Client(server.addr, timeout=PATIENCE) as client:
        yield lambda steps=(), model="gpt-4o", **options: client.prepare(
            body_of("openai_chat", words(3000), steps, model=model),
            **{"session_id": request.node.originalname, "request_id": "r1"} | options,
        )


def line_for(other, receipt, cached):
    (server, client), usage = other, {"prompt_tokens": 3000, "completion_tokens": 100}
    before = len(server.lines(event="usage"))
    client.report_usage(receipt, usage | {"prompt_tokens_details": {"cached_tokens": cached}})
    return wait_for(lambda: server.lines(event="usage")[before:])[0]


def test_any_replica_logs_a_line_of_the_bill(prepare, other):
    line = line_for(other, prepare(team="search").receipt, 0)
    assert (
        line.items()
        >= {
            "team": "search",
            "model_entry": "gpt-4o",
            "conversation": "test_any_replica_logs_a_line_of_the_bill",
            "request_id": "r1",
            "input_tokens": 3000,
            "cache_read_tokens": 0,
            "cache_write_tokens": 0,
            "output_tokens": 100,
            "dollars": 0.0085,
            "saved_dollars": 0,
            "cache_break": "first",
        }.items()
    )
    name = 'ibex_context_dollars_total{family="gpt",route="none",team="search"}'
    assert scrape(other[0])[name] == 0.0085


def test_a_miss_that_no_change_explains_is_the_providers(prepare, other):
    prepare()
    receipt = prepare(TURNS).receipt
    assert [line_for(other, receipt, n)["cache_break"] for n in (2944, 0)] == ["", "provider"]


def test_a_model_with_no_price_has_null_dollars(prepare, other):
    line = line_for(other, prepare(model="acme").receipt, 0)
    assert (line["dollars"], line["saved_dollars"], line["model_entry"]) == (None, None, None)


def test_a_bad_report_changes_no_figure_and_null_counts_as_unreported(prepare, other):
    (server, client), good = other, prepare(team="bad").receipt
    flipped = good[:20] + "AB"[good[20] == "A"] + good[21:]
    cases = [(one, '{"prompt_tokens": 9}', "receipt") for one in ("", "é", good[:-4], flipped)]
    cases += [(good, one, "usage") for one in ("", "{}", "[" * 9999, '{"prompt_tokens": -1}')]
    for receipt, usage, field in cases:
        with pytest.raises(ServiceError, match=f"INVALID_FIELD: {field}"):
            client.report_usage(receipt, usage)
    client.report_usage(good, None)
    server.logged(event="no usage", team="bad")
    counts = {name: n for name, n in scrape(server).items() if 'team="bad"' in name}
    assert [('"unreported"' in name, n) for name, n in counts.items() if "_total" in name] == [
        (True, 1)
    ]


def test_teams_in_metrics_are_bounded(prepare, other):
    for number in range(260):
        other[1].report_usage(prepare(team=f"t{number}").receipt, {"prompt_tokens": 1})
    other[0].logged(event="usage", team="t259")
    series = [name for name in scrape(other[0]) if name.startswith("ibex_context_dollars_total")]
    assert (len(series) <= 203, any('team="other"' in name for name in series)) == (True, True)


def test_a_calls_own_line_says_what_governed_it(prepare, server):
    options = {"directive": "Be brief.", "directive_version_id": "v7", "user_id": "ana"}
    old, new = ScoredMemory("m1", "Old."), [ScoredMemory("m2", "New."), ScoredMemory("no id", "X")]
    prepare(memories=[old], **options)
    prepare(TURNS, memories=[old, *new], **options, request_id="second")
    assert (
        server.logged(request_id="second").items()
        >= {
            "conversation": "test_a_calls_own_line_says_what_governed_it",
            "cache_break": "",
            "directive_version_id": "v7",
            "directive_digest": hashlib.sha256(b"Be brief.").hexdigest()[:12],
            "memory_ids": ["m2"],
        }.items()
    )


def test_sessions_whose_ids_cannot_be_logged_stay_apart(prepare, other):
    lines = (line_for(other, prepare(session_id=one).receipt, 0) for one in ("a b", "café"))
    assert [len(name) for name in {line["conversation"] for line in lines}] == [12, 12]
