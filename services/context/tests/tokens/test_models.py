import pytest

from ibex_context.tokens.models import ModelTable
from tests.support.servers import Server

GPT_4O = ("o200k_base", True, 128_000 - 4096)
CLAUDE = ("o200k_base", False, 140_000 - 4096)
UNKNOWN = ("o200k_base", False, None)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gpt-4o", GPT_4O),
        (" GPT-4o-mini ", GPT_4O),
        ("gpt-4o-2024-08-06", GPT_4O),
        ("openrouter/openai/gpt-4o:extended", GPT_4O),
        ("ft:gpt-4o-mini-2024-07-18:acme::x1", GPT_4O),
        ("gpt-4-turbo-2024-04-09", ("cl100k_base", True, 128_000 - 4096)),
        ("gpt-4-0613", ("cl100k_base", True, 8192 - 1228)),
        ("gpt-3.5-turbo", ("cl100k_base", True, 16_385 - 2457)),
        ("gpt-3.5-turbo-instruct", ("cl100k_base", True, 4096 - 614)),
        ("azure/gpt-35-turbo", ("cl100k_base", True, None)),
        ("claude-sonnet-4-5@20250929", CLAUDE),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", CLAUDE),
        *((name, UNKNOWN) for name in ["", "gpt-4.9", "gpt-40", "llama-3", "/", "a\nb-\n"]),
        pytest.param("-" * 10**6, UNKNOWN, id="long"),
    ],
)
def test_names_resolve(name, expected):
    model = ModelTable().resolve(name)
    assert (model.tokenizer.name, model.exact, model.prompt_limit) == expected


def test_an_operator_adds_and_replaces_models(tmp_path):
    file = tmp_path / "models.toml"
    entries = '"Acme/Tiny" = { window = 2000 }\n"gpt-4o" = { encoding = "cl100k_base" }'
    file.write_text(entries, "utf-8-sig")
    with Server(models_file=file) as server:
        assert server.assemble(model="acme/tiny-v2").token_limit == 1400 - 500
        assert server.assemble(model="gpt-4o").encoding == "cl100k_base"
        assert server.assemble(model="o3").token_limit == 200_000 - 4096


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a = 1", "must look like"),
        ("gpt-4.1 = { window = 9000 }", "must look like"),
        ("a = { windw = 9000 }", "must look like"),
        ("a = { window = true }", "window must be"),
        ('a = { encoding = "p50k_base" }', "encoding must be"),
        ("a = {\n\nb", "line"),
    ],
)
def test_a_bad_file_says_what_is_wrong(tmp_path, text, said):
    (tmp_path / "models.toml").write_text(text)
    with pytest.raises(ValueError, match=said):
        ModelTable(tmp_path / "models.toml")
