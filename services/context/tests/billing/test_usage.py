"""Usage in each provider's spelling, as it comes in a response, and its price."""

import base64
import json
import struct

import pytest

from ibex_context import ContextError
from ibex_context.billing.responses import usage_in
from ibex_context.billing.usage import Usage, read_usage
from ibex_context.tokens.models import ModelTable

MODELS = ModelTable()
OWN = {"input_tokens": 5000, "output_tokens": 1000}
BESIDE = {"input_tokens": 60_000, "output_tokens": 4000}
ADVISED = [
    OWN | {"type": "message"},
    BESIDE | {"type": "advisor_message", "model": "claude-opus-4-7"},
]
REASONED = {"prompt_tokens": 1000, "completion_tokens_details": {"reasoning_tokens": 3000}}


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 10, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 20},
        {"prompt_tokens": 100, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 20},
        {"input_tokens": 100, "cached_input_tokens": 70, "cache_write_input_tokens": 20},
        {
            "input_tokens": 100,
            "input_tokens_details": {"cached_tokens": 70, "cache_write_tokens": 20},
        },
        {"inputTokens": 10, "cacheReadInputTokens": 70, "cacheWriteInputTokens": 20},
    ],
)
def test_each_spelling_of_usage(usage):
    assert read_usage(usage).input == Usage(100, 70, 20)


def test_the_spellings_of_those_that_bill_no_write():
    deepseek = {"prompt_tokens": 100, "prompt_cache_hit_tokens": 70}
    gemini = {"promptTokenCount": 100, "cachedContentTokenCount": 70}
    assert read_usage(deepseek).input == read_usage(gemini).input == Usage(100, 70, 0)


@pytest.mark.parametrize(
    ("model", "usage", "dollars"),
    [
        ("claude-sonnet-4-6", OWN | {"iterations": ADVISED}, 0.43),
        ("claude-sonnet-4-6", OWN | {"iterations": [BESIDE | {"type": "compaction"}]}, 0.27),
        (
            "claude-sonnet-4-6",
            {"prompt_tokens": 65_000, "completion_tokens": 5000, "iterations": ADVISED},
            0.43,
        ),
        (
            "claude-sonnet-4-6",
            {
                "cacheWriteInputTokens": 50_000,
                "cacheDetails": [{"ttl": "1h", "inputTokens": 50_000}],
            },
            0.30,
        ),
        (
            "gpt-6-sol",
            {
                "input_tokens": 200_000,
                "input_tokens_details": {
                    "cache_write_tokens": 200_000,
                    "cache_write_tokens_details": {"ttl_12h_tokens": 200_000},
                },
            },
            1.00,
        ),
        ("xai/grok-4.3", REASONED | {"completion_tokens": 200, "total_tokens": 4200}, 0.00925),
        ("xai/grok-4.3", REASONED | {"completion_tokens": 3200, "total_tokens": 4200}, 0.00925),
        ("gpt-6-sol", {"input_tokens": 300_000, "output_tokens": 1000}, 1.215),
    ],
)
def test_dollars(model, usage, dollars):
    assert sum(read_usage(usage).dollars(MODELS.resolve(model).prices, MODELS)) == pytest.approx(
        dollars
    )


@pytest.mark.parametrize(
    "usage",
    [
        [],
        {},
        {"usage": OWN},
        OWN | {"output_tokens": -1},
        OWN | {"cache_read_input_tokens": "s3cr3t"},
        {"prompt_tokens": True},
        {"prompt_tokens": 1.5},
        {"prompt_tokens": 10**30},
        {"prompt_tokens": 5, "prompt_tokens_details": {"cached_tokens": 6}},
    ],
)
def test_bad_usage_is_refused(usage):
    with pytest.raises(ContextError, match=r"^usage[\w.]*: (must|has)") as caught:
        read_usage(usage)
    assert "s3cr3t" not in str(caught.value)


def events(*values):
    return "".join(f"event: e\r\ndata: {json.dumps(one)}\r\n\r\n" for one in values).encode()


def frame(value):
    payload = json.dumps(value).encode()
    return struct.pack("!III", len(payload) + 19, 3, 0) + b"abc" + payload + bytes(4)


START = {"message": {"usage": {"input_tokens": 5000, "output_tokens": 1}}}
END = {"usage": {"input_tokens": None, "output_tokens": 1000}}
POSING = {"content": [{"input": {"usage": {"input_tokens": 9}}}]}


@pytest.mark.parametrize(
    "response",
    [
        json.dumps({"usage": OWN} | POSING, indent=1).encode(),
        json.dumps([{"usageMetadata": {"input_tokens": 1}}, {"usageMetadata": OWN}]).encode(),
        events(START, END, POSING) + b'data: {"usage": {"input_to',
        events({"response": {"usage": None}}, {"response": {"usage": OWN}}) + b"data: [DONE]",
        frame({"delta": "usage"}) + frame({"usage": OWN}),
        b"".join(
            frame({"bytes": base64.b64encode(json.dumps(one).encode()).decode()})
            for one in (START, END)
        ),
    ],
)
def test_usage_is_found_in_each_framing(response):
    assert usage_in(response) == OWN
    assert usage_in(response.replace(b"usage", b"other")[:40]) is None
