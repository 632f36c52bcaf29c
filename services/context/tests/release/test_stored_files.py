"""A file in any format that was ever released means the same now as it did then."""

import json
import subprocess

from tests.support.conversations import Call, Step, body_of
from tests.support.envoy import as_the_providers, envoy
from tests.support.http_server import post
from tests.support.provider import Provider
from tests.support.samples import WORD_TOKENIZER
from tests.support.servers import COMMAND, DEFAULTS, ROOT, Server, environment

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


def assert_the_same(new, old):
    """But that an entry with no tokenizer keeps its family's, as the changelog says."""
    now_exact = {
        "o3-mini": (0, "o200k_base"),
        "azure/gpt-4.1-mini": (100_000 - 4096, "o200k_base"),
        "gpt-35-turbo-16k": (9000 - 1350, "cl100k_base"),
    }
    assert new == old | {name: (*one, True, new[name][3]) for name, one in now_exact.items()}


def test_a_models_file_of_format_1(unpack, tmp_path):
    release, file = unpack("7adf597"), tmp_path / "models.toml"
    file.write_text(FORMAT_1, "utf-8-sig")
    old = answers(file, NAMES.split(), command=release.command)
    assert old["acme/tiny-v2"][:3] == (900, "o200k_base", False)
    assert_the_same(answers(file, NAMES.split(), **DEFAULTS), old)


def test_a_models_file_of_format_2(unpack, tmp_path):
    release = unpack("cb2badf")
    (tmp_path / "words").mkdir()
    (tmp_path / "words/tokenizer.json").write_text(WORD_TOKENIZER, "utf-8-sig")
    file = tmp_path / "models.toml"
    file.write_text(FORMAT_2 + FORMAT_1)
    names = ["Words-v2", "also-words", "harmony", "qwen-own", *NAMES.split()]
    old = answers(file, names, command=release.command)
    assert old["Words-v2"][:3] == (3482, "words", True)
    assert_the_same(answers(file, names, **DEFAULTS), old)


FORMAT_3 = """
"acme" = { window = 9000, prices = [{ input = 2, output = 4 }, { above = 1000, input = 3 }] }
"gpt-5" = { prices = { input = 1.0, cache_read = 0.5, cache_write = 2, long_cache_write = 3 } }
"""


def test_a_models_file_of_format_3(unpack, tmp_path):
    def replayed(command, model):
        arguments = ["replay", ROOT / "examples/agent-run.json", "--model", model, "--json"]
        printed = subprocess.check_output([*command, *arguments], env=environment(models_file=file))
        return json.loads(printed)["total"]["untouched"]

    (file := tmp_path / "models.toml").write_text(FORMAT_3)
    release, names = unpack("e154a65"), ["acme-2", "gpt-5", "gpt-5-mini"]
    assert answers(file, names) == answers(file, names, command=release.command)
    assert all(replayed(COMMAND, name) == replayed(release.command, name) for name in names)


ROUTES_FORMAT_1 = """
[default]
directive = "Be brief."
mode = "system_append"
merge_system = true
hoist_system = true
skip_if_present = true
memories = [{ content = "Likes tea.", memory_id = "m", category = "factual", score = 0.5 }]
memory_placement = "end"
max_memory_tokens = 500
max_memories = 3
distinct_content = true
nonce = "N"
model = "gpt-4o"
max_input_tokens = 9000
cache_breakpoints = true
keep_tools = ["load_*"]
keep_latest_tools = ["todo"]
clear_above_tokens = 5000
keep_results = 2
best_effort = false
org_id = "acme"
agent_id = "helper"
query = "tea"
skip_hot_memories = true
skip_cold_memories = true
directive_version_id = "v1"
session_id = "s"
request_id = "r"
other_routes = "pass"
on_failure = "refuse"

[routes.anthropic]
directive = "Reply in French."
memory_placement = "system"
other_routes = "refuse"
"""


def test_a_routes_file_of_format_1(unpack, tmp_path):
    def sent(**command):
        with (
            as_the_providers(Provider(100_000, 0)) as provider,
            Server(routes_file=file, **command) as server,
            envoy(tmp_path, server, provider) as url,
        ):
            steps = [Step(calls=[Call("c", "4")])]
            statuses = [
                post(url, path, body_of(api, "Hi", steps, system="S"))[0]
                for api, path in [
                    ("openai_chat", "/v1/chat/completions"),
                    ("openai_chat", "/v1/completions"),
                    ("anthropic_messages", "/v1/messages"),
                    ("anthropic_messages", "/v1/complete"),
                ]
            ]
        return statuses, [body for _, body in provider.requests]

    (file := tmp_path / "routes.toml").write_text(ROUTES_FORMAT_1, "utf-8-sig")
    statuses, bodies = sent(command=unpack("f617f9d").command)
    assert (statuses, bodies[1]["system"][0]["text"][:19]) == (
        [200] * 3 + [403],
        "S\n\nReply in French.",
    )
    assert sent() == (statuses, bodies)
