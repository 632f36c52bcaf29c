import json
import sys
from importlib.resources import files

import pytest

from ibex_context.tokens.models import ModelTable
from ibex_context.tokens.models_file import read_models_file
from tests.support.servers import Server, run_cli, scrape

TABLE = ModelTable()
GPT_4O = ("o200k_base", True, 128_000 - 4096)
CLAUDE = ("o200k_base", False, 140_000 - 4096)
NEWER_CLAUDE = ("o200k_base", False, 520_000 - 4096)
UNKNOWN = ("o200k_base", False, None)


def resolved(name, table=TABLE):
    model = table.resolve(name)
    return model.tokenizer.name, model.exact, model.prompt_limit()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gpt-4o", GPT_4O),
        (" GPT-4o-mini ", GPT_4O),
        ("gpt-4o-2024-08-06", GPT_4O),
        ("openai:gpt-4o", GPT_4O),
        ("openrouter/openai/gpt-4o:extended", GPT_4O),
        ("ft:gpt-4o-mini-2024-07-18:acme::x1", GPT_4O),
        ("gpt-4.5-preview", GPT_4O),
        ("gpt-4-turbo-2024-04-09", ("cl100k_base", True, 128_000 - 4096)),
        ("gpt-4-vision-preview", ("cl100k_base", True, 128_000 - 4096)),
        ("gpt-4-0613", ("cl100k_base", True, 8192 - 1228)),
        ("gpt-3.5-turbo", ("cl100k_base", True, 16_385 - 2457)),
        ("gpt-3.5-turbo-instruct", ("cl100k_base", True, 4096 - 614)),
        ("azure/gpt-35-turbo-16k", ("cl100k_base", True, 16_385 - 2457)),
        ("openai:o3", ("o200k_base", True, 200_000 - 4096)),
        ("gpt-5.6-sol", ("o200k_base", True, 922_000 - 4096)),
        ("gpt-5-6-sol", ("o200k_base", True, 922_000 - 4096)),
        ("gpt-5.1-codex-max", ("o200k_base", True, 272_000 - 4096)),
        ("azure/gpt-5.1-chat", ("o200k_base", True, 111_616 - 4096)),
        ("azure/swedencentral/gpt-5.1-chat", ("o200k_base", True, 111_616 - 4096)),
        ("github_copilot/gpt-4o", ("o200k_base", True, 64_000 - 4096)),
        ("github_copilot:gpt-4o", ("o200k_base", True, 64_000 - 4096)),
        ("github_copilot/gpt-5-mini-2025-08-07", ("o200k_base", True, 128_000 - 4096)),
        ("claude-sonnet-4-5@20250929", CLAUDE),
        ("claude-sonnet-4-5[1m]", CLAUDE),
        ("anthropic/claude-sonnet-4.5", CLAUDE),
        ("claude-sonnet-4-0", CLAUDE),
        ("claude-3-5-haiku-latest", CLAUDE),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", CLAUDE),
        ("us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0", CLAUDE),
        ("claude-opus-4-6", ("o200k_base", False, 700_000 - 4096)),
        ("claude-opus-4-8", NEWER_CLAUDE),
        ("bedrock:eu.anthropic.claude-sonnet-5", NEWER_CLAUDE),
        ("claude-mythos-preview", NEWER_CLAUDE),
        ("gpt-oss:20b", ("o200k_harmony", True, 131_072 - 4096)),
        ("Qwen/Qwen3.5-27B", ("qwen3.5", True, 262_144 - 4096)),
        ("meta-llama/Llama-3.3-70B-Instruct", ("o200k_base", False, 91_750 - 4096)),
        *((name, UNKNOWN) for name in ["", "gpt-4.9", "gpt-40", "auto", "v3", "/", "a\nb-\n"]),
        ("claude-opus-9-9", UNKNOWN),
        ("mistral-large-latest", ("o200k_base", False, 85_504)),
        pytest.param("-" * 10**6, UNKNOWN, id="long"),
        pytest.param("a." * 10**6, UNKNOWN, id="dotted"),
    ],
)
def test_names_resolve(name, expected):
    assert resolved(name) == expected


def test_nearly_all_of_litellms_models_get_a_limit_and_none_above_its_window():
    # `make models-check` holds this file equal to LiteLLM's table.
    document = json.loads(files("ibex_context.tokens").joinpath("table.json").read_text())
    windows = {name: window for name, (window, _) in document["models"].items()}
    limits = {name: TABLE.resolve(name).prompt_limit() for name in windows}
    assert len(windows) > 4000
    assert sum(limit is not None for limit in limits.values()) >= 0.95 * len(windows)
    assert [n for n, window in windows.items() if window and not 0 < limits[n] < window] == []


def table_with(tmp_path, text):
    (tmp_path / "models.toml").write_text(text, "utf-8-sig")
    return ModelTable(read_models_file(tmp_path / "models.toml"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gpt-4o-2024-08-06", 9000),
        ("github_copilot/gpt-4o", 9000),
        ("azure/gpt-4o", 8000),
        ("gpt-4-0613", 7000),
        ("gpt-4-turbo", 128_000),  # another model, which the entry for gpt-4 does not describe
        ("anthropic/claude-opus-4.8", 6000),
        ("claude-sonnet-4-5[1m]", 1_000_000),
        ("claude-sonnet-4-5", 200_000),
        ("acme-1-2", 5000),
        ("o3", None),
    ],
)
def test_the_operators_file_wins(tmp_path, name, expected):
    windows = {"gpt-4o": 9000, "azure/gpt-4o": 8000, "gpt-4": 7000, "claude-opus-4-8": 6000}
    windows |= {"claude-sonnet-4-5[1m]": 1_000_000, "acme-1": 5000}
    text = "".join(f'"{entry}" = {{ window = {window} }}\n' for entry, window in windows.items())
    assert table_with(tmp_path, text + "o3 = {}").resolve(name).window == expected


def test_a_worker_loads_the_named_tokenizers_at_once_and_others_when_first_used():
    prelude = """
import toktok
from ibex_context.service.operations import Operations

def run(*args, original=Operations.run):
    assert sorted(name for name, _ in toktok._CACHE) == ["o200k_base", "qwen3.5"]
    return original(*args)

Operations.run = run
"""
    with Server(prelude=prelude, encodings="Qwen3.5") as server:
        assert server.assemble(model="qwen3.5-27b", directive="a").encoding == "qwen3.5"
        reply = server.assemble(model="gpt-4", directive="a")
        assert (reply.encoding, reply.tokens_exact) == ("cl100k_base", True)


def test_a_name_with_no_limit_gets_a_warning_and_a_metric():
    with Server(metrics_addr="127.0.0.1:0") as server:
        assert [list(server.assemble(model=name).warnings) for name in ("", "o3")] == [[], []]
        assert server.assemble(model="mystery", request_id="r").warnings == ["unknown_model"]
        assert server.logged(request_id="r")["warnings"] == ["unknown_model"]
        assert scrape(server)['ibex_context_warnings_total{warning="unknown_model"}'] == 1


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a = 1", "must look like"),
        ("gpt-4.1 = { window = 9000 }", "must look like"),
        ("a = { windw = 9000 }", "must look like"),
        ("a = { window = true }", "window must be"),
        ('a = { encoding = "p50k_base" }', "encoding must be"),
        ("a = { tokenizer = 7 }", "tokenizer must be"),
        ('a = { tokenizer = "t.json", encoding = "qwen3.5" }', "tokenizer must be"),
        ('a = { tokenizer = "missing.json" }', "missing.json: No such file"),
        ('a = { tokenizer = "." }', "Is a directory"),
        ('a = { tokenizer = "models.toml" }', "is not a usable tokenizer.json"),
        ("a = {\n\nb", "line"),
    ],
)
def test_a_bad_file_says_what_is_wrong(tmp_path, text, said):
    with pytest.raises(ValueError, match=said) as caught:
        table_with(tmp_path, text)
    assert "\n" not in str(caught.value)


def test_a_bad_tokenizer_stops_start_up_with_one_line(tmp_path):
    (tmp_path / "models.toml").write_text('a = { tokenizer = "t.json" }')
    (tmp_path / "t.json").write_text('{"model": {"type": "BPE"}}')
    done = run_cli("serve", models_file=tmp_path / "models.toml", grpc_addr="127.0.0.1:0")
    [line] = done.stderr.splitlines()
    assert (done.returncode, "t.json is not a usable" in line) == (1, True)


def test_a_tokenizer_without_the_extra_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    (tmp_path / "t.json").touch()
    with pytest.raises(ValueError, match=r"needs ibex-context\[tokenizers\]"):
        table_with(tmp_path, 'a = { tokenizer = "t.json" }')
