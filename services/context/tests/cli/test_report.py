"""`ibex-context report`."""

import csv
import gzip
import json

import pytest

from tests.support.servers import run_cli


def line(day, team, dollars, cause="", read=0, **fields):
    return {
        "event": "usage",
        "timestamp": f"2027-01-0{day}T10:00:00+00:00",
        "route": "openai",
        "team": team,
        "model_entry": "gpt-5",
        "conversation": "one",
        "input_tokens": 1000,
        "cache_read_tokens": read,
        "dollars": dollars,
        "saved_dollars": dollars and dollars / 4,
        "cache_break": cause,
    } | fields


LINES = [
    line(1, "search", 1, "first"),
    line(1, "search", 2, "tools", read=990),
    line(2, "=HYPERLINK", 8, "expired", conversation="one/helper"),
    line(2, "007", None, conversation="one more", model_entry=None),
    {"event": "no usage", "team": "search"},
    {"event": "request", "outcome": "usage"},
]
LOG = "".join(f"{json.dumps(one)}\n" for one in LINES)


def report(*flags, log=LOG):
    return run_cli("report", "-", *flags, stdin=log.encode())


SHOWN = """\
4 requests, 2027-01-01 to 2027-01-02: $11.00 at list prices.
25% of input came from the prompt cache.
ibex-context saved about $2.75.

team        requests  cached  saved   cost
=HYPERLINK         1      0%  $2.00  $8.00  ████████████████████
search             2     50%  $0.75  $3.00  ████████
007                1      0%      -      -

cache break                                requests  extra cost
expired      a pause outlasted the cache          1       $7.20  ████████████████████
first        a conversation's first call          1       $0.90  ██
tools        the client changed its tools         1       $0.17  █

Left out: 1 response with no usage.
No price is known for 1 request. A models file can set one.
"""


def test_the_text_is_fit_for_a_message():
    assert report("--by", "team").stdout == SHOWN


@pytest.mark.parametrize(
    ("by", "names"),
    [
        ("route", ["openai", "(none)"]),
        ("model", ["gpt-5", "(none)"]),
        ("day", ["(none)", "2027-01-01", "2027-01-02"]),
    ],
)
def test_json(by, names):
    found = json.loads(report("--by", by, "--json").stdout)
    assert [row[by] for row in found["rows"]] == names
    assert found["total"].items() >= {"requests": 4, "dollars": 11, "saved_dollars": 2.75}.items()
    assert [one["cache_break"] for one in found["cache_breaks"]] == ["expired", "first", "tools"]


def test_a_teams_name_stays_text_in_a_csv():
    rows = csv.DictReader(report("--by", "team", "--csv").stdout.splitlines())
    assert [(row["team"], float(row["dollars"])) for row in rows] == [
        ("'=HYPERLINK", 8),
        ("search", 3),
        ("'007", 0),
    ]


def test_one_conversation_is_shown_call_by_call_with_its_sub_agents():
    rows = [one.split() for one in report("--conversation", "one").stdout.splitlines()]
    assert [row[6] for row in rows if "gpt-5" in row] == ["first", "tools", "expired"]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("log.gz", gzip.compress(LOG.encode())),
        ("log", LOG.replace("\n", "\r\n").encode("utf-16")),
        ("log", LOG.replace('{"event', 'context-1  | {"event').encode()),
    ],
)
def test_a_log_as_it_is_really_saved_and_named_twice(tmp_path, name, data):
    (file := tmp_path / name).write_bytes(data)
    assert run_cli("report", file, tmp_path).stdout == report().stdout


def test_damaged_lines_are_counted_and_an_empty_log_is_an_error():
    done = report("--json", log=LOG + json.dumps(line(1, "a", -5)) + "\n" + LOG[:50])
    assert (json.loads(done.stdout)["total"]["dollars"], "2 damaged lines" in done.stderr) == (
        11,
        True,
    )
    assert "found no usage line" in report(log="Hello").stderr
