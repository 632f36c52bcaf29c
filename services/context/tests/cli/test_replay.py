"""`ibex-context replay`."""

import gzip
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
import pyzstd

from tests.support.blocks import MARK, words
from tests.support.conversations import Call, Step, body_of
from tests.support.logs import as_lines, reading_session
from tests.support.provider_rules import APIS, ARRAY
from tests.support.servers import COMMAND, PATIENCE, run_cli, wait_for

# Each call names what the third result before it mentioned. The last names the very first.
STEPS = [
    Step(calls=[Call(f"c{n}", f"id_{n}_x {words(1000)}", {"id": f"id_{(n - 3) % 39}_x"})])
    for n in range(43)
]
BODY = body_of("openai_chat", "TASK", STEPS)
WORDY = [Step(words(500), step.calls) for step in STEPS]
THOUGHTFUL = [Step(calls=step.calls, thinking="Hm.") for step in STEPS]


@pytest.fixture
def replay(tmp_path):
    def run(text, *flags):
        (file := tmp_path / "saved").write_text(text)
        return run_cli("replay", file, *flags)

    return run


def test_with_no_option_it_compares_thresholds_and_picks_one(replay):
    text = json.dumps(BODY).replace('{"role"', '\n{"role"')
    report = json.loads(replay(text, "--json").stdout)
    low, high, _ = report["thresholds"]
    assert (low.pop("clear_above_tokens"), report["recommended"]) == (20_000, 20_000)
    assert (low, low["bill"] < 0.8) == (report["total"], True)
    assert (high["requests"], high["bill"], high["prepared"]) == (44, 1, high["untouched"])
    assert (high["baseline"], high["output_dollars"]) == ("simulated", None)
    assert high["names"] == high["names_in_sight"] == 40
    assert "\nUse clear_above_tokens = 20000.\n" in replay(text).stdout


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (body_of("openai_chat", "TASK", STEPS[:9]), "under 20,000 tokens"),
        (body_of("openai_chat", "TASK", WORDY, model="deepseek-v4-pro"), "so cheap"),
        (body_of("anthropic_messages", "TASK", THOUGHTFUL, model="claude-opus-5-5"), "bound"),
        (body_of("openai_chat", words(30_000), STEPS[:5]), "too small a part"),
    ],
    ids=range(4),
)
def test_it_says_why_none_is_worth_it(replay, body, why):
    report = json.loads(replay(json.dumps(body), "--json").stdout)
    assert (report["recommended"], report["total"]["bill"]) == (None, 1)
    assert why in report["why_none"]


def test_the_total_comes_first_and_then_the_ten_largest(replay):
    bodies = [body_of("openai_chat", words(1000 * n), model="gpt-4.1") for n in range(1, 13)]
    lines = replay("\n".join(map(json.dumps, bodies))).stdout.splitlines()
    assert lines[0] == "12 conversations, 12 requests: $0.16 for input, at list prices."
    assert re.findall(r"line (\d+)", "\n".join(lines)) == [str(n) for n in range(12, 2, -1)]


def test_a_model_with_no_price_has_no_dollars(replay):
    total = json.loads(replay(json.dumps(BODY), "--model", "acme", "--json").stdout)["total"]
    assert (total["input_dollars"], total["bill"] < 1) == (None, True)


def test_a_folder_is_searched_and_what_cannot_be_read_is_left_out(tmp_path):
    (tmp_path / "a").mkdir()
    files = {"a/one.json": BODY, "index.json": {}, "bad.json": {"model": "m", "messages": [1]}}
    for name, value in files.items():
        (tmp_path / name).write_text(json.dumps(value))
    (tmp_path / "empty.jsonl").touch()
    done = run_cli("replay", tmp_path, "--json")
    assert (done.returncode, json.loads(done.stdout)["total"]["requests"]) == (0, 44)
    assert re.findall(r"left out .*/(.*?):", done.stderr) == ["bad.json", "index.json"]
    (tmp_path / "a/one.json").unlink()
    done = run_cli("replay", tmp_path / "a")
    assert (done.returncode, "found no request" in done.stderr) == (1, True)


def test_each_line_is_a_conversation_and_the_total_weighs_them(replay):
    lines = f"{json.dumps(BODY)}\n\n{json.dumps(body_of('openai_chat', 'Hi'))}\n"
    report = json.loads(replay(lines, "--clear-above-tokens", "9000", "--json").stdout)
    long, short = report["conversations"]
    assert (long["conversation"][-6:], short["conversation"][-6:]) == ("line 1", "line 3")
    assert long["bill"] == pytest.approx(report["total"]["bill"], abs=0.01)
    assert long["bill"] < 0.8 < short["bill"]
    assert long["prepared"]["peak_tokens"] < long["untouched"]["peak_tokens"] / 2
    assert (long["edits"]["cleared"] > 20, long["names_in_sight"]) == (True, 40)


def test_an_array_is_a_list_of_conversations(replay):
    report = json.loads(replay(json.dumps([body_of("openai_chat", "Hi")] * 2), "--json").stdout)
    assert [one["conversation"][-6:] for one in report["conversations"]] == ["body 1", "body 2"]


def test_names_that_were_dropped_and_requests_that_cannot_fit_are_counted(replay):
    body = body_of("openai_chat", "TASK", [*STEPS, Step("Yes?", user=words(3000))])
    done = replay(json.dumps(body), "--max-input-tokens", "1200")
    assert ("1 refused" in done.stdout, "simulated" in done.stdout) == (True, True)
    assert "40 of 40" not in done.stdout


def test_a_client_that_marks_its_last_message_is_taken_to_have_done_so_each_time(replay):
    body = body_of("anthropic_messages", "TASK", STEPS)
    body["messages"][-1]["content"][0]["cache_control"] = MARK
    report = json.loads(replay(json.dumps(body), "--api", "anthropic_messages", "--json").stdout)
    assert report["total"]["untouched"]["cached"] > 0.9


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        ("{s3cr3t", "not valid JSON"),
        ("[]", "must be a JSON object"),
        ('{"input": "s3cr3t"}', "API"),
    ],
)
@pytest.mark.parametrize("number", [1, 2])
def test_a_bad_line_is_named_by_its_number(replay, bad, said, number):
    lines = ['{"model": "m", "messages": []}']
    lines.insert(number - 1, bad)
    done = replay("\n".join(lines))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert f"saved, line {number}: " in done.stderr
    assert (said in done.stderr, "s3cr3t" in done.stderr) == (True, False)


@pytest.mark.parametrize("api", APIS)
def test_messages_with_an_unknown_role_are_reported_by_position(replay, api):
    body = body_of(api, "TASK", [*STEPS[:2], Step("Yes?", user="No.")])
    assert replay(json.dumps(body), "--api", api).stderr == ""
    *_, answer, request = items = body[ARRAY[api]]
    answer["role"] = request["role"] = "s3cr3t"
    done = replay(json.dumps(body), "--api", api, "--json")
    assert (done.returncode, json.loads(done.stdout)["total"]["requests"]) == (0, 3)
    assert done.stderr.endswith(
        f"saved: body.{ARRAY[api]}[{len(items) - 2}] (and 1 more) has no known role, "
        "so the figures may be wrong\n"
    )


@pytest.mark.parametrize("api", APIS)
def test_a_missing_role_is_reported_unless_the_api_has_a_default(replay, api):
    body = body_of(api, "TASK")
    del body[ARRAY[api]][-1]["role"]
    done = replay(json.dumps(body), "--api", api)
    assert (done.returncode, "has no known role" in done.stderr) == (0, api != "gemini")


def test_a_reference_to_an_item_needs_no_role(replay):
    body = {"input": [{"id": "msg_1"}, {"role": "user", "content": "Hi"}]}
    done = replay(json.dumps(body), "--api", "openai_responses")
    assert (done.returncode, done.stderr) == (0, "")


def test_each_file_of_a_folder_is_read_or_named_with_the_cause(tmp_path):
    packers = {"a.log": bytes, "b.JSONL": bytes, "c.jsonl.gz": gzip.compress}
    packers |= {"d.jsonl.zst": pyzstd.compress, "e.gz": bytes, "f.txt": lambda _: b"Hi"}
    for name, pack in packers.items():
        (tmp_path / name).write_bytes(pack(json.dumps(body_of("openai_chat", name)).encode()))
    done = run_cli("replay", tmp_path, "--json")
    assert len(json.loads(done.stdout)["conversations"]) == 4
    assert re.search(r"e.gz: is not compressed.*\n.*f.txt: in no known format", done.stderr)


@pytest.mark.parametrize("command", ["replay", "report"])
@pytest.mark.parametrize(
    ("name", "cause"),
    [("a" * 300, "File name too long"), ("loop", "Too many levels of symbolic links")],
    ids=["long", "loop"],
)
def test_a_path_that_cannot_be_looked_up_is_named_with_the_cause(tmp_path, command, name, cause):
    (tmp_path / "loop").symlink_to("loop")
    done = run_cli(command, tmp_path / name)
    assert (done.returncode, done.stderr) == (1, f"ibex-context: {tmp_path / name}: {cause}\n")


def test_an_empty_path_is_not_taken_for_the_current_folder():
    assert run_cli("replay", "").stderr == "ibex-context: a path is empty\n"


@pytest.mark.parametrize(("mode", "named"), [(0o000, "locked"), (0o444, "locked/log")])
def test_what_a_folder_does_not_permit_is_named_and_the_rest_is_read(tmp_path, mode, named):
    def run(*words):
        bound_by_permissions = ["setpriv", "--bounding-set", "-dac_override,-dac_read_search"]
        command = bound_by_permissions * (os.getuid() == 0) + [*COMMAND, *words, tmp_path]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    (locked := tmp_path / "locked").mkdir()
    for folder in (tmp_path, locked):
        (folder / "log").write_text(json.dumps(body_of("openai_chat", folder.name)))
    (tmp_path / "dangling").symlink_to("gone")
    locked.chmod(mode)
    replayed, *refused = run("replay"), run("report"), run("replay", tmp_path / named)
    locked.chmod(0o700)
    fault = f"{tmp_path / named}: Permission denied\n"
    assert replayed.stdout.startswith("1 conversation,")
    assert replayed.stderr == f"ibex-context: left out {fault}"
    assert [(one.returncode, one.stderr) for one in refused] == [(1, f"ibex-context: {fault}")] * 2


def test_a_file_that_is_left_out_is_named_for_that_and_not_for_its_usage(tmp_path):
    rows = [{"body": body_of("openai_chat", task), "usage": "?"} for task in "AB"]
    (tmp_path / "log").write_text(as_lines(rows) + '{"body": ')
    said = run_cli("replay", tmp_path).stderr
    assert ("log, line 3: is not valid JSON" in said, "usage" in said) == (True, False)


def test_it_says_how_many_requests_several_lone_bodies_add(replay):
    done = replay(as_lines(body_of("openai_chat", task, STEPS[:3]) for task in "AB"))
    assert done.stdout.startswith("2 conversations, 8 requests")
    assert re.fullmatch("ibex-context: 2 bodies stand alone.* adds 6 earlier .*\n", done.stderr)


def test_a_file_that_ends_too_soon_is_counted_as_far_as_it_goes(tmp_path):
    log = reading_session(3)
    log.user("Summary", isCompactSummary=True)
    text = as_lines(log.rows + reading_session(3).rows)
    (tmp_path / "cut.gz").write_bytes(gzip.compress((text + "\n{}" * 9000).encode(), 0)[:-9])
    done = run_cli("replay", tmp_path)
    assert (done.stdout[:15], "left out the rest of" in done.stderr) == ("1 conversation,", True)


@pytest.mark.parametrize(("name", "pack"), [("a.gz", gzip.compress), ("a.zst", pyzstd.compress)])
def test_a_compressed_log_is_read_through_its_frames_and_refused_if_cut(tmp_path, name, pack):
    frames = b"".join(pack(as_lines([row]).encode()) for row in reading_session(3).rows)
    (log := tmp_path / name).write_bytes(frames)
    assert run_cli("replay", log).stdout.startswith("1 conversation, 3 requests")
    log.write_bytes(frames[:-20])
    done = run_cli("replay", log)
    assert (done.returncode, f"{name}: is damaged" in done.stderr) == (1, True)


@pytest.mark.parametrize("victim", ["command", "worker"])
def test_when_one_process_is_killed_the_others_end(tmp_path, victim):
    (log := tmp_path / "log").write_text(as_lines(reading_session(600).rows))
    command = [*COMMAND, "replay", log, "--directive", "Hi"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        worker = int(wait_for(lambda: children.read_text().split())[0])
        os.kill(process.pid if victim == "command" else worker, signal.SIGKILL)
        _, errors = process.communicate(timeout=PATIENCE)  # until none has the pipe
    assert errors.count("\n") == errors.count("worker process was killed") == (victim == "worker")


def test_a_full_disk_is_named_as_that_and_not_as_a_fault_of_the_log(tmp_path):
    bodies = (body_of("openai_chat", f"{n} {words(20_000)}") for n in range(60))
    (tmp_path / "log.jsonl").write_text(as_lines(bodies))
    # The shell sets the limit. `preexec_fn` would fork this process, and gRPC may abort the copy.
    command = ["sh", "-c", 'ulimit -f 1000 && exec "$@"', "sh", *COMMAND, "replay", tmp_path]
    done = subprocess.run(command, capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout) == (1, b"")
    assert re.fullmatch(rb"ibex-context: cannot keep the bodies .* Set TMPDIR\n", done.stderr)


def test_output_that_is_free_is_not_taken_for_unknown(tmp_path):
    (models := tmp_path / "models.toml").write_text("m = { prices = { input = 1, output = 0 } }")
    usage = {"prompt_tokens": 9, "completion_tokens": 9}
    row = json.dumps({"body": body_of("openai_chat", "Hi", model="m"), "usage": usage})
    done = run_cli("replay", "-", "--json", stdin=row.encode(), models_file=models)
    assert json.loads(done.stdout)["total"]["output_dollars"] == 0
