"""A models file that was written for the release means the same now."""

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
NAMES = """acme/tiny-v2 acme-1 acme-1-2 acme-1.2 acme-1-3 vllm/acme-1:q4 gpt-4o gpt-4o-mini
azure/gpt-4o-2024-08-06 gpt-4-0613 gpt-4-turbo gpt-4-32k o3-mini gpt-4.1 azure/gpt-4.1-mini
gpt-5-pro gpt-5-chat gpt-35-turbo-16k"""


def test_each_name_gets_the_same_limit_and_tokenizer(release, tmp_path):
    file = tmp_path / "models.toml"
    file.write_text(FORMAT_1, "utf-8-sig")

    def answers(**command):
        with Server(models_file=file, **command) as server:
            replies = {name: server.assemble(model=name) for name in NAMES.split()}
        return {n: (r.token_limit, r.encoding, r.tokens_exact) for n, r in replies.items()}

    old = answers(command=release.command)
    assert old["acme/tiny-v2"] == (900, "o200k_base", False)
    assert answers(**DEFAULTS) == old
