"""`ibex-context routes` and `prepare --route`, with a directive in a file of its own."""

import hashlib
import json

import pytest

from tests.support.conversations import body_of
from tests.support.servers import Server, run_cli

ROUTES = """
[default]
directive_file = "rules.md"
[routes.openai]
mode = "user_prepend"
[routes.free]
directive = ""
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "rules.md").write_text("Be brief.")
    (tmp_path / "routes.toml").write_text(ROUTES)
    return tmp_path / "routes.toml"


def test_each_route_is_shown_with_what_it_inherits(file):
    directive = f'directive = "Be brief."  # digest {hashlib.sha256(b"Be brief.").hexdigest()[:12]}'
    assert run_cli("routes", file).stdout.split("\n\n") == [
        f"[default]\n{directive}",
        f'[openai]\n{directive}\nmode = "user_prepend"',
        '[free]\ndirective = ""\n# no directive\n',
    ]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("rules.md", b" \n", "is empty"),
        ("rules.md", "Hi".encode("utf-16"), "Save it as UTF-8"),
        ("routes.toml", b'[default]\ndirective_file = "gone"', "No such file"),
        ("routes.toml", b'[default]\ndirective_file = "rules.md"\ndirective = ""', "in place of"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(file, name, data, cause):
    file.with_name(name).write_bytes(data)
    done = run_cli("routes", file)
    assert (done.returncode, cause in done.stderr) == (1, True)


def test_prepare_starts_from_a_route(file):
    def first(*flags):
        body = json.dumps(body_of("openai_chat", "Hi")).encode()
        done = run_cli("prepare", "--route", *flags, stdin=body, routes_file=file)
        return done.stderr or json.loads(done.stdout)["messages"][0]["content"]

    assert first("openai") == "[DIRECTIVE]: Be brief.\n\nHi"
    assert first("openai", "--mode", "system_first") == "Be brief."
    assert "has only default, openai, free" in first("gemini")


def test_a_directives_file_is_reloaded_too(file):
    with Server(routes_file=file) as server:
        file.with_name("rules.md").write_text("Be kind.")
        changed = server.logged(event="routes reloaded")["changed"]
        assert changed == {"default": ["directive"], "openai": ["directive"]}
