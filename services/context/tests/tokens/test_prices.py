"""Prices by model: the table's, and a models file's."""

import pytest
from msgspec.structs import astuple

from ibex_context.tokens.models import ModelTable
from ibex_context.tokens.models_file import read_models_file
from ibex_context.tokens.prices import cache_ratios, tier_for

TABLE = ModelTable()


def table_with(tmp_path, text):
    (tmp_path / "models.toml").write_text(text)
    return ModelTable(read_models_file(tmp_path / "models.toml"))


@pytest.mark.parametrize(
    ("name", "tokens", "expected"),
    [
        ("claude-opus-4-6[1m]", 1, (5, 25, 0.5, 6.25, 10)),
        ("us.anthropic.claude-sonnet-4-6", 1, (3.3, 16.5, 0.33, 4.125, 6.6)),
        ("claude-opus-4-20250514", 1, (15, 75, 1.5, 18.75, 30)),  # listed only on Bedrock
        ("gpt-5.6", 272_000, (5, 30, 0.5, 6.25, 12.5)),
        ("openai/gpt-5.6", 272_001, (10, 45, 1, 12.5, 25)),
        ("gpt-4o-2024-05-13", 1, (5, 15, 5, 5, 5)),  # it has no cache
        ("gpt-4o-2099-01-01", 1, (2.5, 10, 1.25, 2.5, 2.5)),
        ("deepseek-v4-pro", 1, (1.32, 3.96, 0.044, 1.32, 1.32)),
        ("dashscope/qwen-flash", 300_000, (0.25, 2, 0.05, 0.3125, 0.5)),
    ],
)
def test_list_prices(name, tokens, expected):
    tier = tier_for(TABLE.resolve(name).prices, tokens)
    writes = tier.write(is_long=False), tier.write(is_long=True)
    assert (tier.input, tier.output, tier.read, *writes) == expected


@pytest.mark.parametrize("name", ["", "acme", "gpt-4o-next", "ollama/llama3", "qwen3.5-27b"])
def test_no_price_is_made_up(name):
    assert TABLE.resolve(name).prices == ()
    assert cache_ratios((), is_long=False) == (0.1, 1.25)


def test_a_models_file_sets_prices_and_may_leave_the_rest(tmp_path):
    table = table_with(
        tmp_path,
        """"gpt-5" = { prices = { input = 1, cache_read = 0.5 } }
        "gpt-4o" = { window = 9000 }
        acme = { prices = [{ input = 2, output = 4 }, { above = 1000, input = 3 }] }""",
    )
    own, listed = table.resolve("azure/gpt-5-2025-08-07"), TABLE.resolve("azure/gpt-5-2025-08-07")
    assert (astuple(own.prices[0])[:4], own.window) == ((0, 1, None, 0.5), listed.window)
    for name in ("gpt-5-mini", "gpt-4o"):
        assert table.resolve(name).prices == TABLE.resolve(name).prices
    assert [tier.input for tier in table.resolve("acme-large").prices] == [2, 3]


@pytest.mark.parametrize(
    ("prices", "said"),
    [
        ("3", "may have only"),
        ("[]", "may have only"),
        ("{ input = 1, read = 1 }", "may have only"),
        ("{ output = 1 }", "must have input"),
        ('{ input = "1" }', "a number"),
        ("{ input = nan }", "a number"),
        ("{ input = 1, output = -1 }", "a number"),
        ("{ input = 1, above = 5 }", "higher above"),
        ("[{ input = 1 }, { input = 2 }]", "higher above"),
    ],
)
def test_bad_prices_are_refused(tmp_path, prices, said):
    with pytest.raises(ValueError, match=said):
        table_with(tmp_path, f"acme = {{ prices = {prices} }}")


@pytest.mark.parametrize(
    ("name", "like"),
    [
        ("claude-opus-5-6", "claude-opus-5-5"),
        ("claude-sonnet-5-6[1m]", "claude-sonnet-5-5"),
        ("us.anthropic.claude-sonnet-6-20270301-v1:0", "us.anthropic.claude-sonnet-5-5"),
        ("gpt-7-sol", "gpt-6.2-sol"),
        ("gemini-5-argon", "gemini/gemini-4-argon"),
    ],
)
def test_a_later_version_is_assumed_to_be_like_the_one_before(name, like):
    new, old = TABLE.resolve(name), TABLE.resolve(like)
    assert (new.window, new.prices, old.assumed_from) == (old.window, old.prices, None)
    assert (bool(new.prices), bool(new.assumed_from), new.is_unknown) == (True, True, False)


@pytest.mark.parametrize("name", ["gemini/gemini-4-argon", "xai/grok-4.3"])
def test_a_bare_name_is_the_makers_own(name):
    bare, own = TABLE.resolve(name.partition("/")[2]), TABLE.resolve(name)
    assert (bare.window, bare.prices, bare.assumed_from) == (own.window, own.prices, None)


@pytest.mark.parametrize("name", ["llama4:scout", "ollama/llama3.3", "gpt-4.9", "acme-2"])
def test_no_window_is_assumed_for_another_name(name):
    assert TABLE.resolve(name).window is None


def test_gemini_4_shares_its_window_with_its_reply():
    limits = [
        TABLE.resolve(name).body_limit(200_000) for name in ("gemini-3-pro", "gemini-4-argon")
    ]
    assert limits == [1_048_576 * 9 // 10, 848_576 * 9 // 10]


def test_a_models_file_in_utf_16_is_refused_with_the_cure(tmp_path):
    (tmp_path / "models.toml").write_text("acme = {}", "utf-16")
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        read_models_file(tmp_path / "models.toml")
