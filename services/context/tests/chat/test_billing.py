"""The count of what a provider bills, and the limit that it is held to."""

import base64

import pytest

from tests.support.blocks import exchange
from tests.support.conversations import Call, Step, body_of, png, user
from tests.support.counting import count_tokens
from tests.support.provider_rules import ARRAY, TYPED_APIS

CHAT, RESPONSES, ANTHROPIC = TYPED_APIS


def tokens(text):
    return count_tokens([text], "o200k_base")[0]


@pytest.fixture
def part_costs(prepare):
    def cost(part, model, api=CHAT):
        results = [
            prepare({"model": model, ARRAY[api]: [{"role": "user", "content": c}]}, api)
            for c in ([], [part])
        ]
        return results[1].tokens_used - results[0].tokens_used, results[1].warnings

    return cost


@pytest.mark.parametrize(("model", "reply"), [("gpt-4o", 3), ("gpt-5", 2), ("o3", 2)])
def test_openai_text_is_exact(prepare, model, reply):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "name": "ops", "content": "Hi"},
    ]
    result = prepare({"model": model, "messages": messages}, directive="Be kind.")
    assert (
        result.tokens_before
        == 2 * 4 + tokens("Be brief.") + tokens("Hi") + tokens("ops") + 1 + reply
    )
    assert (result.directive_tokens, result.tokens_exact) == (4 + tokens("Be kind."), True)


def test_openai_tools_are_counted_as_typescript(prepare):
    shown = """namespace functions {

// Runs check number 0 on one file.
type tool_0 = (_: {
// The file to work on, relative to the repository.
path: string,
}) => any;

} // namespace functions"""
    result = prepare(body_of(CHAT, "Hi", tools=1))
    assert (result.tool_tokens, result.tokens_exact) == (tokens(shown) + 9, False)
    assert (
        prepare(body_of(CHAT, "Hi", tools=1, model="gpt-5")).tool_tokens == result.tool_tokens + 82
    )


def test_an_output_schema_is_charged(prepare):
    schema = {"type": "object", "description": "word " * 100}
    fields = {
        CHAT: {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}},
        RESPONSES: {"text": {"format": {"type": "json_schema", "schema": schema}}},
        ANTHROPIC: {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
    }
    assert all(
        prepare(body_of(api, "Hi", **fields[api]), api).tool_tokens > 100 for api in TYPED_APIS
    )


@pytest.mark.parametrize(
    ("api", "model", "size", "expected"),
    [
        (CHAT, "gpt-4o", (1024, 1024), 85 + 4 * 170),
        (CHAT, "gpt-4o", (2048, 4096), 85 + 6 * 170),
        (CHAT, "gpt-4o-mini", (100, 100), 2833 + 5667),
        (RESPONSES, "gpt-5", (600, 400), 70 + 2 * 140),
        (RESPONSES, "o3", (500, 400), 75 + 150),
        (RESPONSES, "gpt-5.6", (640, 320), 240),
        (RESPONSES, "gpt-5.4", (4000, 3000), 3000),
        (RESPONSES, "gpt-5.6", (4000, 3000), 12_000),
        (CHAT, "gpt-4.1-mini", (320, 320), 162),
        (CHAT, "gpt-4.1-nano", (4000, 3000), 3779),
        (ANTHROPIC, "claude-sonnet-4-5", (280, 281), 110),
        (ANTHROPIC, "claude-sonnet-4-5", (3000, 3000), 1568),
        (ANTHROPIC, "claude-opus-4-7", (3000, 3000), 4784),
        (CHAT, "claude-opus-4-7", (280, 280), 100),
    ],
)
def test_an_inline_image_is_charged_by_its_size(part_costs, api, model, size, expected):
    image = user(api, "", image=png(*size))["content"][1]
    assert part_costs(image, model, api) == (expected, [])


ABSURD = base64.b64encode(b"P1\n" + b"9" * 400 + b" 5\n").decode()
UNSEEN = ["estimated_media"]


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}, (850, UNSEEN)),
        ({"type": "image_url", "image_url": {"url": f"data:;base64,{ABSURD}"}}, (850, UNSEEN)),
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64,!"}}, (850, UNSEEN)),
        (
            {"type": "image_url", "image_url": {"url": "https://example.com", "detail": "low"}},
            (85, []),
        ),
        ({"type": "file", "file": {"file_id": "file-1"}}, (888, UNSEEN)),
        ({"type": "file", "file": {"file_data": "data:text/plain;base64,SGkgdGhlcmU="}}, (2, [])),
        (
            {"type": "hologram", "caption": "word " * 9 + "word", "frames": "QUJD" * 9999},
            (860, UNSEEN),
        ),
    ],
)
def test_other_media(part_costs, part, expected):
    """What is unseen has a margin of a ninth: 765 for an image, and 800 for a page."""
    assert part_costs(part, "gpt-4o") == expected


@pytest.mark.parametrize(
    ("model", "earlier_counts"), [("claude-sonnet-4-5", False), ("claude-opus-4-5", True)]
)
def test_earlier_thinking_is_charged_where_the_model_keeps_it(prepare, model, earlier_counts):
    def added(**step):
        bodies = (
            body_of(ANTHROPIC, "Hi", [Step("Yes.", thinking=t, **step)], model=model)
            for t in ("", "word " * 100)
        )
        without, with_it = (prepare(body, ANTHROPIC).tokens_used for body in bodies)
        return with_it - without

    assert added(calls=[Call("c", "4")]) > 100
    assert (added(user="And?") > 100) == earlier_counts


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({"model": "gpt-4o"}, 128_000 - 4096),
        ({"model": "gpt-4o", "max_completion_tokens": 16_000}, 112_000),
        ({"model": "gpt-4o", "max_tokens": 64_000.0}, 64_000),
        ({"model": "gpt-4o", "max_tokens": "64000"}, 64_000),
        ({"model": "gpt-4o", "max_tokens": 128_000}, 128_000 - 4096),
        ({"model": "gpt-4o", "max_tokens": "inf"}, 128_000 - 4096),
        ({"model": "gpt-5", "max_tokens": 16_000}, 272_000),
        ({"model": "claude-haiku-4-5", "max_tokens": 50_000}, 180_000),
        ({"model": "mystery"}, None),
    ],
)
def test_the_limit(prepare, fields, limit):
    body = body_of(CHAT, "Hi", **fields)
    result = prepare(body)
    assert (result.token_limit, result.warnings) == (limit, [] if limit else ["unknown_model"])
    assert prepare(body, max_input_tokens=99).token_limit == 99
    aliased = prepare(body, model="gpt-5.6")
    assert (aliased.token_limit, aliased.changed) == (922_000, False)


def test_a_tool_whose_name_is_a_number_is_counted_by_its_digits(prepare):
    def cost(name):
        tools = [{"type": "function", "function": {"name": name}}]
        return prepare(body_of(CHAT, "Hi") | {"tools": tools}).tool_tokens

    assert cost(1.5) == cost("1.5")


def test_a_deferred_tool_costs_nothing_until_it_is_loaded_and_then_as_any_other(prepare):
    def cost(loaded, **deferred):
        tools = [{"name": f"t{n}", "description": "word " * 600, **deferred} for n in range(20)]
        references = [{"type": "tool_reference", "tool_name": f"t{n}"} for n in range(loaded)]
        messages = [*exchange("a", references), *exchange("b", references)]
        return prepare(
            body_of(ANTHROPIC, "Hi", messages=messages) | {"tools": tools}, ANTHROPIC
        ).tool_tokens

    assert cost(0, defer_loading=True) == 496
    assert cost(20, defer_loading=True) == cost(20) > 14_000


def test_of_a_deferred_namespace_only_the_name_and_description_are_charged(prepare):
    def cost(count, **deferred):
        member = {"type": "function", "name": "f", "description": "word " * 300, **deferred}
        tools = [
            {"type": "namespace", "name": "crm", "description": "Sales.", "tools": [member] * count}
        ]
        return prepare({"model": "gpt-5.6", "input": "Hi", "tools": tools}, RESPONSES).tool_tokens

    assert (
        0 < cost(100, defer_loading=True) == cost(1, defer_loading=True) < 40 < 30_000 < cost(100)
    )


@pytest.mark.parametrize(("kind", "expected"), [("computer", 4500), ("browser", 6600)])
def test_claudes_toolsets(prepare, kind, expected):
    body = body_of(ANTHROPIC, "Hi", model="claude-opus-5") | {
        "tools": [{"type": f"{kind}_toolset_20260801"}]
    }
    assert prepare(body, ANTHROPIC).tool_tokens == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("tools", "counts"), [(0, False), (1, True)])
def test_deepseek_v4_reads_earlier_reasoning_when_it_has_tools(prepare, tools, counts):
    body = body_of(
        CHAT, "Hi", [Step("Yes.", user="And?")], tools=tools, model="deepseek/deepseek-v4-pro"
    )
    without = prepare(body).tokens_used
    body["messages"][1]["reasoning_content"] = "word " * 100
    assert (prepare(body).tokens_used > without + 100) == counts
