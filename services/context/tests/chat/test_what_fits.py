"""A body that fits is not cut, and nothing is dropped or refused on a guess at its size."""

import base64
import io
import json
import random
import struct
from itertools import pairwise

import pytest
from pypdf import PdfWriter

from ibex_context import ContextError, Message, ScoredMemory
from ibex_context.trimming.outlines import Outline
from ibex_context.trimming.room import Room
from ibex_context.trimming.stable import Policy, plan_cut
from tests.support.blocks import MEMORIES, result, say, text, use, words
from tests.support.conversations import Call, Step, body_of, png, user
from tests.support.guarantees import without_additions
from tests.support.provider_rules import APIS, ARRAY, problems, strings
from tests.support.seeded import seeded_body, seeded_options

CHAT, _, ANTHROPIC, GEMINI, _ = APIS
MODELS = ["", "", "claude-opus-5-5", "gpt-5", "deepseek-chat", "grok-4", "smart", "gemini-2.5-pro"]
NO_DELIMITERS = 'reply.split("</think>"), "<eos>", [INST] <tool_call> <s>'


def reads(count, size):
    return [Step(calls=[Call(f"c{n}", words(size), {"n": n})]) for n in range(count)]


def texts(api, body):
    items = without_additions(body[ARRAY[api]])
    return [one for key, one in strings(items) if NO_DELIMITERS in one and key != "thinking"]


@pytest.mark.parametrize("api", APIS)
def test_a_body_that_just_fits_is_never_cut_and_its_text_arrives_unchanged(prepare, api):
    with_memories = 0
    for seed in range(120):
        rng = random.Random(seed)
        body = json.dumps(seeded_body(api, rng)).replace(" END", json.dumps(NO_DELIMITERS)[1:-1])
        body = json.loads(body)
        options = seeded_options(rng) | {"model": rng.choice(MODELS), "max_memory_tokens": 600}
        options["memory_placement"] = rng.choice(["turn", "turn", "end", "system"])
        options["session_id"] = f"{api} {seed}"
        whole = prepare(body, api, max_input_tokens=10**7, **options)
        limit = whole.tokens_used + rng.choice([0, 0, 1, 50])
        tight = prepare(body, api, max_input_tokens=limit, **options)
        assert (tight.edits, tight.body) == ([], whole.body), seed
        arrived = "".join(texts(api, tight.body))
        assert all(one in arrived for one in texts(api, body) if '"thought' not in json.dumps(one))
        with_memories += bool(tight.memory_tokens)
    assert with_memories > 60


def test_one_small_memory_takes_only_its_own_room(prepare, assemble):
    body = body_of(CHAT, "Go.", reads(50, 2300))
    done = prepare(body, memories=MEMORIES)
    assert (done.edits, done.tokens_used > 0.92 * done.token_limit) == ([], True)
    assert done.memory_tokens
    history = [Message(("user", "assistant")[n % 2], words(95)) for n in range(99)]
    string = assemble(recent_messages=history, memories=MEMORIES, max_context_tokens=10_000)
    assert (string.edits, string.memories_included, string.tokens_used > 9500) == ([], 1, True)


@pytest.mark.parametrize("memories", [MEMORIES, []])
def test_much_bound_thinking_goes_before_any_message_does(prepare, memories):
    steps = [
        Step(
            "On.",
            [] if n % 10 == 9 else [Call(f"c{n}", "ok")],
            "Next." * (n % 10 == 9),
            words(1200),
        )
        for n in range(95)
    ]
    body = body_of(ANTHROPIC, "Go.", steps, model="claude-fable-5-1")
    done = prepare(body, ANTHROPIC, memories=memories, max_input_tokens=100_000)
    thinks = [one["content"][0]["type"] == "thinking" for one in done.body["messages"][1::2]]
    assert (done.edits, done.tokens_used <= 100_000) == ([], True)
    assert thinks == sorted(thinks)  # only the oldest go
    assert sum(thinks) == 5 if memories else 20 < sum(thinks) < 55


def test_a_long_pdf_is_the_providers_to_judge(prepare):
    writer, file = PdfWriter(), io.BytesIO()
    for _ in range(80):
        writer.add_blank_page(612, 792)
    writer.write(file)
    source = {"type": "base64", "media_type": "application/pdf"}
    pdf = {
        "type": "document",
        "source": source | {"data": base64.b64encode(file.getvalue()).decode()},
    }
    messages = [say("user", [pdf, text("Read.")]), say("assistant", "Done."), say("user", "Why?")]
    for count in (1, 3):
        body = {"model": "claude-sonnet-4-5", "messages": messages[:count]}
        assert not prepare(body, ANTHROPIC, best_effort=count > 1).changed
    with pytest.raises(ContextError, match="allows 100000 tokens"):
        prepare(body, ANTHROPIC, max_input_tokens=100_000)


def video(seconds):
    def box(name, data):
        return struct.pack(">I", 8 + len(data)) + name + data

    header = box(b"mvhd", struct.pack(">5I", 0, 0, 0, 1, seconds) + bytes(80))
    data = box(b"ftyp", b"M4A " + bytes(4) + b"mp42isom") + box(b"moov", header) + bytes(100)
    return {"inlineData": {"mimeType": "video/mp4", "data": base64.b64encode(data).decode()}}


@pytest.mark.parametrize(
    ("config", "beside", "tokens"),
    [
        ({"mediaResolution": "MEDIA_RESOLUTION_LOW"}, {}, 403_200),
        ({}, {"media_resolution": {"level": "MEDIA_RESOLUTION_LOW"}}, 403_200),
        ({}, {"videoMetadata": {"startOffset": "60s", "endOffset": "160s"}}, 26_300),
        ({}, {"videoMetadata": {"fps": 0.1}}, 231_420),
        ({}, {}, 552_300),  # half of our guess, which is over the window
    ],
)
def test_a_video_costs_what_the_model_is_shown_of_it(prepare, config, beside, tokens):
    body = {"contents": [{"parts": [video(4200) | beside]}], "generationConfig": config}
    done = prepare(body, GEMINI, model="gemini-2.5-flash")
    assert (done.changed, done.tokens_used) == (False, pytest.approx(tokens, abs=5))


@pytest.mark.parametrize("api", [CHAT, ANTHROPIC])
def test_the_newest_request_keeps_all_of_its_images(prepare, api):
    def images(*later):
        body = {"model": "claude-sonnet-4-6", "messages": [say("user", photos), *later]}
        return json.dumps(prepare(body, api).body).count(photo)

    photo = png(2400, 1600)
    photos = user(api, "", image=photo)["content"][1:] * 25
    assert images() == 25
    assert images(say("assistant", "Nice."), say("user", "Thanks.")) <= 20


def test_a_string_of_only_user_messages_keeps_the_first_and_the_newest(assemble):
    history = [Message("user", f"Note {n}: {words(20)}") for n in range(900)]
    done = assemble(recent_messages=history, model="gpt-4")
    assert ("Note 0:" in done.assembled_context, "Note 899:" in done.assembled_context) == (
        True,
    ) * 2
    assert done.tokens_used <= done.token_limit
    with pytest.raises(ContextError, match="allows 30 tokens"):
        assemble(recent_messages=history, max_context_tokens=30)


def test_steady_memories_in_the_system_prompt_never_change_it(prepare):
    memories = [ScoredMemory(f"m{n}", words(30, f"fact{n}")) for n in range(60)]
    options = {"memories": memories, "memory_placement": "system", "max_input_tokens": 30_000}
    steps = reads(250, 400)
    done = [prepare(body_of(CHAT, "Go.", steps[:n]), **options) for n in range(0, 250, 2)]
    assert len({one.body["messages"][0]["content"] for one in done}) == 1
    assert ({used.exclusion for used in done[-1].memories_used}, bool(done[-1].edits)) == (
        {"included"},
        True,
    )


def test_a_clipped_message_reads_the_same_once_the_result_beside_it_is_not_kept(prepare):
    def todo(name):
        return Call(name, words(200, name), {"is": name}, "TodoWrite")

    steps = [
        Step(calls=[Call("big", words(9000)), todo("a")]),
        *reads(2, 9),
        Step(calls=[todo("b")]),
    ]
    options = {"keep_latest_tools": ["TodoWrite"], "max_input_tokens": 6000}
    sent = [
        prepare(body_of(ANTHROPIC, "Go.", steps[:n]), ANTHROPIC, **options) for n in range(1, 5)
    ]
    for before, after in pairwise(one.body["messages"] for one in sent):
        assert after[: len(before)] == before


@pytest.mark.parametrize("options", [{}, {"on_overflow": "refuse"}, {"memories": MEMORIES}])
@pytest.mark.parametrize("limit", [6500, 3000])
def test_a_paused_turn_is_resumed_with_the_same_edits(prepare, options, limit):
    found = result("s", [text(words(1500))], "mcp_tool_result")
    tail = say("assistant", [use("s", "mcp_tool_use"), found])
    body = body_of(ANTHROPIC, "Go.", reads(9, 500))
    options = options | {"max_input_tokens": 6500 if "on_overflow" in options else limit}
    paused = prepare(body, ANTHROPIC, **options)
    resumed = prepare(body | {"messages": [*body["messages"], tail]}, ANTHROPIC, **options)
    assert resumed.body["messages"] == [*paused.body["messages"], tail]
    assert (resumed.warnings, problems(ANTHROPIC, paused.body)) == (["over_limit"], [])


@pytest.mark.parametrize("steps", [10, 11])
def test_the_history_changes_on_the_call_that_first_does_not_fit(steps):
    """Retracing cuts at `preferred`, from the eighth step on. But those calls went out whole."""
    step = [Outline(role=role, tokens=50, unclippable=50) for role in ("assistant", "tool")]
    outlines = [Outline(role="user", tokens=50, unclippable=50), *step * steps]
    room = Room(limit=1000, most=1000, preferred=800, marker=0)
    cut = plan_cut(outlines, [()] * len(outlines), room, Policy())
    assert cut.unchanged_from == 20  # just after the tenth answer
