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
