"""Every name that the release offered is still there, and is called in the same way."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import COMMAND, ROOT, scrape


def output(*command):
    return subprocess.check_output(command, text=True)


def test_buf_finds_no_breaking_change(release):
    buf = Path(sys.executable).with_name("buf")
    done = subprocess.run(
        [buf, "breaking", "--against", release.root], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def accepts_the_same_calls(old, new):
    """New parameters must be optional, and must not move the old ones."""
    if isinstance(old, str):
        return old == new
    positional = [parameter for parameter in old if "POSITIONAL" in parameter[1]]
    return (
        new[: len(positional)] == positional
        and all(parameter in new for parameter in old)
        and all(parameter[2] is not None for parameter in new if parameter not in old)
    )


A, B = ["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"]
OPTIONAL, REQUIRED = ["c", "KEYWORD_ONLY", "1"], ["c", "KEYWORD_ONLY", None]


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ([A], [A, B, OPTIONAL], True),
        ([A, B], [B, A], False),
        ([A, OPTIONAL], [A], False),
        ([A], [A, REQUIRED], False),
        ([OPTIONAL], [["c", "KEYWORD_ONLY", "2"]], False),
    ],
)
def test_the_signature_check_itself(old, new, same):
    assert accepts_the_same_calls(old, new) == same


def test_python_names_and_signatures(release):
    script = Path(__file__).with_name("public_names.py")
    old, new = (
        json.loads(output(*python, script)) for python in (release.python, [sys.executable])
    )
    assert "ibex_context.client.Client.inject" in old
    assert any(name.endswith("Handler.memories") for name in old)
    assert old.keys() - new.keys() == set()
    assert [name for name in old if not accepts_the_same_calls(old[name], new[name])] == []


@pytest.mark.parametrize(
    "script",
    [
        "from ibex_context import errors as e; print(*e.Reason, *e.WarningName)",
        "from ibex_context.settings import Settings; print(*Settings.model_fields)",
    ],
    ids=["reasons and warnings", "settings"],
)
def test_reasons_and_settings(release, script):
    old, new = (output(*python, "-c", script) for python in (release.python, [sys.executable]))
    assert set() < set(old.split()) <= set(new.split())


def test_commands_and_their_options(release):
    names = re.findall(r"^    (\w+) ", output(*release.command, "--help"), re.MULTILINE)
    assert "assemble" in names
    for name in names:
        old, new = (
            set(re.findall(r"--[\w-]+", output(*command, name, "--help")))
            for command in (release.command, COMMAND)
        )
        assert set() < old <= new


def test_metrics(servers):
    for server in servers:
        server.assemble(directive="d", request_id="metrics")
        server.logged(request_id="metrics")
    old, new = (scrape(server).keys() for server in servers)
    assert 'ibex_context_calls_total{code="OK",method="AssembleContext"}' in old
    assert old <= new
