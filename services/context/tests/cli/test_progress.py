"""The line that says how much of a replay is left."""

import gzip
import os
import random
from concurrent.futures import Future

import pytest
import pyzstd

from ibex_context.cli import main
from ibex_context.cli.files import opened
from ibex_context.cli.progress import Progress
from tests.support.conversations import Step, body_of
from tests.support.logs import as_lines

# Thirty-two lines, each longer than any buffer, whose characters are not bytes.
LINES = [f"{random.Random(n).randbytes(150_000).hex()}{'漢' * 99_000}\n" for n in range(32)]


@pytest.fixture
def shown(capsys, monkeypatch):
    monkeypatch.setattr("ibex_context.cli.progress.PAUSE_SECONDS", 0)

    def on_a_terminal(action):
        monkeypatch.setattr("sys.stderr.isatty", lambda: True)
        action()
        return capsys.readouterr().err.split("\r\x1b[K")[1:]

    return on_a_terminal


def read(progress, file):
    with opened(file) as (lines, stored):
        list(progress.through(file, lines, stored))


def work(progress, requests):
    for _ in range(requests):
        progress.count_request()
    progress.show()


@pytest.mark.parametrize(
    ("name", "pack"), [("a", bytes), ("a.gz", gzip.compress), ("a.zst", pyzstd.compress)]
)
def test_the_share_is_of_the_bytes_on_disk(tmp_path, shown, name, pack):
    (log := tmp_path / name).write_bytes(pack("".join(LINES).encode()))
    lines = shown(lambda: read(Progress([str(log)]), str(log)))
    shares = [int(line.removesuffix("% read")) for line in lines]
    assert shares == pytest.approx([100 * n / 32 for n in range(1, 33)], abs=4)


def test_a_file_that_was_given_up_on_counts_as_read(tmp_path, shown):
    (other := tmp_path / "other").write_text("x" * 900)
    (log := tmp_path / "log").write_text("{}\n" * 30)
    assert shown(lambda: read(Progress([str(other), str(log)]), str(log)))[-1] == "100% read"


def test_the_time_left_is_from_the_pace_since_the_first_request(tmp_path, shown):
    files = [tmp_path / name for name in "abcd"]
    for file in files:
        file.write_text("{}\n")
    progress = Progress(list(map(str, files)), iter([0, 50, 100, 110]).__next__)
    assert shown(lambda: read(progress, str(files[0]))) == ["25% read"]
    progress.found = 30
    assert shown(lambda: work(progress, 5)) == ["25% read, 5 of 30 requests done"]
    assert shown(lambda: work(progress, 5)) == [
        "25% read, 10 of 30 requests done, about 220 s left"
    ]


def test_a_pipe_has_no_share_and_no_time_left_until_it_ends(shown):
    reader, writer = os.pipe()
    os.write(writer, b"{}\n{}\n")
    os.close(writer)
    with os.fdopen(reader):
        progress = Progress([file := f"/dev/fd/{reader}"], iter(range(9)).__next__)
        progress.found = 9
        with opened(file) as (lines, stored):
            first = shown(lambda: next(progress.through(file, lines, stored)))
    assert first == ["reading, 0 of 9 requests done"]
    work(progress, 1)
    assert shown(lambda: work(progress, 1))[-1] == "reading, 2 of 9 requests done"
    progress.end_reading()
    assert shown(lambda: work(progress, 1)) == ["100% read, 3 of 9 requests done, about 6 s left"]


def test_it_appears_only_on_a_terminal(capsys, shown):
    (progress := Progress([])).show()
    assert (capsys.readouterr().err, shown(progress.show)) == ("", ["reading"])


def test_it_is_shown_five_times_a_second_at_most_and_then_wiped(monkeypatch, shown):
    monkeypatch.setattr("ibex_context.cli.progress.PAUSE_SECONDS", 0.2)
    progress = Progress([], iter([0, 0.1, 0.25, 0.4]).__next__)
    assert [shown(progress.show) for _ in range(3)] == [[], ["reading"], []]
    assert shown(progress.close) == [""]


@pytest.fixture
def replayed(monkeypatch, shown):
    def at_once(recordings, work):
        for recording in recordings:
            (done := Future()).set_result((work(recording), []))
            yield recording, done

    def replay(files):
        assert main(["replay", *map(str, files)]) == 0

    monkeypatch.setattr("ibex_context.cli.replaying._on_every_core", at_once)
    return lambda *files: shown(lambda: replay(files))


def test_it_goes_on_through_quick_conversations_and_expects_lone_bodies_to_be_alike(
    tmp_path, replayed
):
    steps = [Step("Yes?", user="No.")] * 4
    files = [tmp_path / task for task in "ABC"]
    for file in files:
        file.write_text(as_lines([body_of("openai_chat", file.name, steps)]))
    assert [line.split(", about")[0] for line in replayed(*files)[:-1]] == [
        *(f"{share}% read" for share in (33, 67, 100)),
        *(f"100% read, {done} of 15 requests done" for done in (5, 10, 15)),
    ]


def test_a_pipe_among_files_leaves_the_share_unknown_until_all_is_read(tmp_path, replayed):
    (log := tmp_path / "log").write_text(as_lines([body_of("openai_chat", "A")]))
    reader, writer = os.pipe()
    os.write(writer, as_lines([body_of("openai_chat", "B")]).encode())
    os.close(writer)
    with os.fdopen(reader):
        lines = replayed(log, f"/dev/fd/{reader}")
    assert lines[:3] == ["reading", "reading", "100% read, 1 of 2 requests done"]
