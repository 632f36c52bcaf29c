"""Counts that err high: files by their real length, signatures, scripts, and margins."""

import base64
import io
import struct
import wave
import zlib

import pytest

from ibex_context import ContextAssembler
from tests.support.blocks import say, words
from tests.support.conversations import Call, Step, body_of, png, user
from tests.support.counting import count_tokens

CHAT, ANTHROPIC, GEMINI = "openai_chat", "anthropic_messages", "gemini"


def pdf(pages, padding=0):
    """Its pages are in a compressed object stream, as most writers put them."""
    kids = " ".join(f"{n + 3} 0 R" for n in range(pages))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Count {pages}/Kids[{kids}]>>"]
    objects += ["<</Type/Page/Parent 2 0 R/MediaBox[0 0 9 9]>>"] * pages
    count = len(objects)
    index = "".join(f"{n + 1} {sum(map(len, objects[:n]))} " for n in range(count))

    def stream(number, keys, data):
        head = f"{number} 0 obj\n<<{keys}/Length {len(data)}>>\nstream\n"
        return head.encode() + data + b"\nendstream\nendobj\n"

    start = b"%PDF-1.5\n" + stream(count + 3, "", b"x" * padding)
    keys = f"/Type/ObjStm/N {count}/First {len(index)}/Filter/FlateDecode"
    body = start + stream(count + 1, keys, zlib.compress("".join([index, *objects]).encode()))
    rows = [(0, 0, 0), *((2, count + 1, n) for n in range(count)), (1, len(start), 0)]
    table = b"".join(struct.pack(">BIH", *row) for row in rows)
    xref = stream(count + 2, f"/Type/XRef/Size {count + 2}/W[1 4 2]/Root 1 0 R", table)
    return body + xref + b"startxref\n%d\n%%%%EOF" % len(body)


def wav(seconds):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 1, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(8000 * seconds))
    return file.getvalue()


def mp4(seconds):
    def box(name, data):
        return struct.pack(">I", 8 + len(data)) + name + data

    header = box(b"mvhd", struct.pack(">5I", 0, 0, 0, 1000, 1000 * seconds) + bytes(80))
    return box(b"ftyp", b"isom" + bytes(4) + b"isommp42") + box(b"moov", header)


def gemini_tokens(prepare, kind, data):
    part = {"inlineData": {"mimeType": kind, "data": base64.b64encode(data).decode()}}
    return (
        prepare({"contents": [{"parts": [part]}]}, GEMINI, model="gemini-2.5-pro").tokens_used - 1
    )


@pytest.mark.parametrize(
    ("kind", "data", "tokens"),
    [
        ("application/pdf", pdf(60), 60 * 258),
        ("application/pdf", pdf(3, padding=4_000_000), 3 * 258),
        ("application/pdf", pdf(60)[:200], 258),
        ("audio/wav", wav(120), 120 * 32),
        ("application/msword", bytes(300_000), 10 * 258),
        ("audio/wav", wav(2)[:40] + b"\xff" * 4 + bytes(31_956), 2 * 32),
        ("audio/webm", bytes(160_000), 10 * 32),
        ("video/mp4", mp4(90), 90 * 263),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_costs_what_its_pages_or_seconds_do(prepare, caplog, kind, data, tokens):
    assert gemini_tokens(prepare, kind, data) == tokens
    assert caplog.text == ""


def signed_loop(model, length, **arguments):
    steps = [Step(calls=[Call("c", "4", arguments)]), Step("Done.", user="Next.")]
    body = body_of(CHAT, "Go.", steps, model=model)
    extra = {"google": {"thought_signature": "s" * length}}
    body["messages"][1]["tool_calls"][0]["extra_content"] = extra
    return body


@pytest.mark.parametrize(("model", "tokens"), [("gemini-3-flash", 0), ("gemini-3.5-flash", 1000)])
def test_an_earlier_turns_signature_counts_from_gemini_3_5(prepare, model, tokens):
    signed, unsigned = (prepare(signed_loop(model, size)).tokens_used for size in (5000, 0))
    assert signed - unsigned == tokens


def test_a_signed_calls_arguments_are_never_clipped(prepare):
    for length, is_whole in ((100, True), (0, False)):
        body = signed_loop("gemini-3-flash", length, content=words(900))
        body["messages"][3:] = []
        result = prepare(body, max_input_tokens=700, best_effort=True)
        assert (result.body["messages"][1] == body["messages"][1]) == is_whole


def test_chinese_costs_claude_more_than_english_does(prepare):
    text = "夜间导出任务变慢了，请先查看日志，再告诉我原因。" * 50
    body = {"model": "claude-sonnet-4-5", "messages": [say("user", text)]}
    assert prepare(body, ANTHROPIC).tokens_used >= 1.43 * count_tokens([text], "o200k_base")[0]


@pytest.mark.parametrize(
    ("size", "count", "sent"), [(2560, 20, 20), (2560, 26, 18), (2000, 26, 26)]
)
def test_claude_gets_at_most_20_images_if_any_is_large(prepare, size, count, sent):
    shot = user(ANTHROPIC, "See.", image=png(size, 1440))
    body = body_of(ANTHROPIC, "Go.") | {"messages": [shot, say("assistant", "Ok.")] * count}
    assert str(prepare(body, ANTHROPIC).body).count("image/png") == sent


def test_tools_get_a_margin_on_an_exact_tokenizer_too(prepare):
    bare, tooled = (prepare(body_of(CHAT, "Hi", tools=count)) for count in (0, 90))
    assert bare.token_limit - tooled.token_limit == tooled.tool_tokens // 9 > 0
    assert prepare(body_of(CHAT, "Hi", tools=90), max_input_tokens=9000).token_limit == 9000


def test_an_entry_with_only_a_window_keeps_the_familys_tokenizer(tmp_path):
    (file := tmp_path / "models.toml").write_text('"Qwen/Qwen3.5-27B" = { window = 8192 }')
    body = {"model": "Qwen/Qwen3.5-27B", "messages": [say("user", "Hi")], "max_tokens": 192}
    result = ContextAssembler(models_file=file).prepare(body)
    assert (result.encoding, result.tokens_exact, result.token_limit) == ("qwen3.5", True, 8000)
