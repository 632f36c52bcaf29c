"""A models file that was written for a release means the same now."""

import pytest

from tests.support.samples import WORD_TOKENIZER
from tests.support.servers import DEFAULTS, Server

FORMAT_1 = """
"Acme/Tiny" = { window = 2000 }
"acme-1" = { window = 32_768, encoding = "cl100k_base" }
"acme-1-2" = { window = 16_384, encoding = "o200k_base" }
"acme-1.2" = { window = 8_192 }
"gpt-4o" = { encoding = "cl100k_base" }
"gpt-4" = { window = 6_000, encoding = "cl100k_base" }
"o3" = {}
"gpt-5" = { window = 50_000, encoding = "o200k_base" }
"gpt-35-turbo" = { window = 9_000 }

["azure/gpt-4.1"]
window = 100_000
"""
FORMAT_2 = """
"Words" = { window = 4096, tokenizer = "words/tokenizer.json" }
"also-words" = { tokenizer = "./words/../words/tokenizer.json" }
"harmony" = { window = 9000, encoding = "o200k_harmony" }
"qwen-own" = { encoding = "qwen3.5" }
"""
NAMES = """acme/tiny-v2 acme-1 acme-1-2 acme-1.2 acme-1-3 vllm/acme-1:q4 gpt-4o gpt-4o-mini
azure/gpt-4o-2024-08-06 gpt-4-0613 gpt-4-turbo gpt-4-32k o3-mini gpt-4.1 azure/gpt-4.1-mini
gpt-5-pro gpt-5-chat gpt-35-turbo-16k"""


def answers(file, names, **command):
    with Server(models_file=file, **command) as server:
        replies = {name: server.assemble(model=name, directive="a b", nonce="N") for name in names}
    return {
        n: (r.token_limit, r.encoding, r.tokens_exact, r.tokens_used) for n, r in replies.items()
    }


def test_format_1(release, tmp_path):
    file = tmp_path / "models.toml"
    file.write_text(FORMAT_1, "utf-8-sig")
    old = answers(file, NAMES.split(), command=release.command)
    assert old["acme/tiny-v2"][:3] == (900, "o200k_base", False)
    assert answers(file, NAMES.split(), **DEFAULTS) == old


@pytest.mark.since("0.2")
def test_format_2(release, tmp_path):
    (tmp_path / "words").mkdir()
    (tmp_path / "words/tokenizer.json").write_text(WORD_TOKENIZER, "utf-8-sig")
    file = tmp_path / "models.toml"
    file.write_text(FORMAT_2 + FORMAT_1)
    names = ["Words-v2", "also-words", "harmony", "qwen-own", *NAMES.split()]
    old = answers(file, names, command=release.command)
    assert old["Words-v2"][:3] == (3482, "words", True)
    assert answers(file, names, **DEFAULTS) == old
