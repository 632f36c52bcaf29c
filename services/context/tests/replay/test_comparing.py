"""The bill of a log with usage: the recorded one, less our edits, plus the rewrites."""

import pytest

from ibex_context.chat.prepare import ChatPreparer
from ibex_context.markup.memory_tags import NonceKey
from ibex_context.replay.comparing import Replayer
from ibex_context.replay.formats import LogReader
from ibex_context.tokens.models import ModelTable
from tests.support.blocks import words
from tests.support.conversations import Call, Step, body_of
from tests.support.logs import ClaudeLog, as_lines, claudes_usage, codex_rows, reading_session

MODELS, EARLY = ModelTable(), {"clear_above_tokens": 20_000}
REPLAYER = Replayer(ChatPreparer(MODELS, NonceKey("key", 16)))


def recording_of(rows):
    reader = LogReader()
    (recording,) = *reader.read("log", as_lines(rows).splitlines(), pytest.fail), *reader.finish()
    return recording


def compare(rows, options):
    return REPLAYER.compare(recording_of(rows), [options])[0]


def usages(rows):
    """Each request's, untouched and cleared early."""
    each = REPLAYER.by_request(recording_of(rows), [EARLY])
    return [(one.untouched.usage, one.prepared.usage) for (one,) in each]


@pytest.mark.parametrize(("hour", "write"), [(False, 6.25), (True, 10)])
def test_the_baseline_is_the_recorded_usage_at_list_prices(hour, write):
    result = compare(reading_session(3, hour=hour).rows, {})
    dollars = (6 * 5 + (15_000 + 17_400) * 0.5 + 19_800 * write) / 1e6
    assert result.input_dollars == pytest.approx((dollars, dollars))
    assert result.output_dollars == pytest.approx(150 * 25 / 1e6)


def test_a_request_past_a_tier_pays_its_prices_for_all_of_it():
    rows = codex_rows(1)
    rows[1]["payload"]["model"] = "gpt-5.6"
    rows[-1]["payload"]["info"]["last_token_usage"] |= {"input_tokens": 300_000}
    result = compare(rows, {})
    assert (result.input_dollars[0], result.output_dollars) == pytest.approx((3, 0.0045))


def test_an_output_count_that_is_a_stub_gives_way_to_the_text():
    log = ClaudeLog()
    log.user("TASK")
    log.answer(claudes_usage(0, 100, output=1), text=words(1000))
    assert compare(log.rows, {}).output_dollars == pytest.approx(1170 * 25 / 1e6, rel=0.02)


def test_a_batch_pays_for_its_rewrite_and_then_saves_reads():
    pairs = usages(rows := reading_session(40).rows)
    first = next(at for at, (before, after) in enumerate(pairs) if before != after)
    before, after = pairs[first]
    saved = before.total - after.total
    assert after.read == pytest.approx(15_000, rel=0.05)  # only the prompt that is not logged
    assert after.written == after.total - after.read - 2
    before, after = pairs[first + 1]
    assert (after.read, after.written) == (before.read - saved, before.written)
    assert 0.6 < compare(rows, EARLY).bill < 0.9


def test_a_cache_that_had_expired_has_expired_for_us_too():
    before, after = usages(reading_session(40, expires_at=39).rows)[-1]
    assert (after.read, after.written) == (0, after.total - 2)
    assert after.total < before.total - 20_000


def test_the_prompt_that_is_not_logged_counts_towards_the_threshold():
    options = {"clear_above_tokens": 150_000}
    assert compare(reading_session(40).rows, options).bill == 1
    assert compare(reading_session(40, prompt=110_000).rows, options).bill < 1


@pytest.mark.parametrize(
    "edit",
    [
        lambda line: {"old_string": f"else:\n    {line}"},
        lambda line: {"edits": [{"oldText": line}]},
        lambda line: {"command": ["apply_patch", f"*** Update File: a.py\n@@\n-{line}\n+new"]},
    ],
)
def test_an_edit_that_quotes_cleared_text_is_a_forced_reread(edit):
    log = reading_session(40)
    calls = [(edit(f"the_line_of_file_{n} = read(it)"), "ok") for n in (0, 39, 99)]
    log.answer(claudes_usage(108_600, 2400), *calls)
    result = compare(log.rows, EARLY)
    assert (result.rereads, result.file_edits) == (1, 3)


def test_text_that_was_logged_and_never_sent_saves_nothing():
    rows = codex_rows(40)
    whole = compare(rows, EARLY)
    for row in rows[3:]:
        if "output" in row["payload"]:
            row["payload"]["output"] = words(8000)
    cut = compare(rows, EARLY)
    assert cut.bill == pytest.approx(whole.bill, abs=0.1)
    assert min(after.total for _, after in usages(rows)) == 9000


def test_a_request_from_a_conversations_middle_saves_only_reads():
    steps = [Step("On.", [Call(f"c{n}", words(1000))]) for n in range(40)]
    usage = {"prompt_tokens": 41_000, "prompt_tokens_details": {"cached_tokens": 40_000}}
    row = {"body": body_of("openai_chat", "TASK", steps, model="gpt-5"), "usage": usage}
    after = compare([row], EARLY).prepared
    assert (after.usage.total < 30_000, after.usage.unread) == (True, 1000)


def test_a_model_with_no_price_counts_towards_the_saving():
    log = reading_session(40)
    for row in log.rows[4:]:
        row["message"]["model"] = "claude-opus-4-99"
    assert compare(log.rows, EARLY).saving > 0.1


def test_a_session_that_was_already_cleared_is_not_claimed_again():
    rows = reading_session(40).rows
    cleared = iter(usages(rows))
    for usage in {id(one): one for row in rows if (one := row["message"].get("usage"))}.values():
        after = next(cleared)[1]
        usage |= claudes_usage(after.read, after.written)
    (recording,) = LogReader().read("log", as_lines(rows).splitlines(), pytest.fail)
    (again,) = REPLAYER.compare(recording, [EARLY])
    assert again.bill == pytest.approx(1, abs=0.02)
    assert "is already lower than their history" in recording.doubts[0]


@pytest.mark.parametrize(("minutes", "is_free"), [(4, False), (6, True)])
def test_a_pause_in_a_logs_times_is_a_free_moment_also_as_a_current_model(minutes, is_free):
    log, size = ClaudeLog(), 0
    for step in range(20):
        minute = minutes * (step >= 12)
        if step in (0, 12):
            log.user("Next", timestamp=f"2027-01-01T10:0{minute}:00Z")
        read, size = size * (step != 12 or not is_free), 15_000 + 2700 * step
        log.answer(claudes_usage(read, size - read), ({"file": step}, words(2000)))
        log.rows[-2]["message"]["content"].insert(
            0, {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
        )
    (recording,) = LogReader().read("log", as_lines(log.rows).splitlines(), pytest.fail)
    current = Replayer(ChatPreparer(MODELS, NonceKey("key", 16)), "claude-opus-5-6")
    (found,) = current.compare(recording, [EARLY])
    assert (found.edits["cleared"], found.bill < 0.9) == (7 * is_free, is_free)


def test_what_another_program_clears_is_missed_too():
    log = reading_session(3)
    log.answer(claudes_usage(20_000, 9), ({"old_string": "the_line_of_file_0 = read(it)"}, "ok"))
    assert compare(log.rows, lambda body: body.replace(b"file_0", b"")).rereads == 1
