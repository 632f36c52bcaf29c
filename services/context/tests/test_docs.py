"""The documentation's examples run as written, and its lists are complete."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import ibex_context
from ibex_context import client
from ibex_context.apis import APIS
from ibex_context.billing.receipts import UsageLine
from ibex_context.client.requests import PrepareFields
from ibex_context.errors import Reason, WarningName
from ibex_context.settings import Settings
from ibex_context.telemetry.metrics import Metrics
from tests.support.servers import DEFAULTS, PATIENCE, ROOT, Server, environment, program

pytestmark = pytest.mark.slow

PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
DEFAULT_ADDR = "127.0.0.1:9092"


def blocks(language):
    fenced = re.compile(rf"^```{language}\n(.*?)^```$", re.MULTILINE | re.DOTALL)
    return [
        pytest.param(block, id=f"{name}-{number}")
        for name, path in PAGES.items()
        for number, block in enumerate(fenced.findall(path.read_text()))
    ]


@pytest.fixture(scope="module")
def addr():
    """The address that the docs give, unless something else, such as `make run`, has it."""
    try:
        socket.create_server(("127.0.0.1", 9092)).close()
        settings = {"grpc_addr": ""}
    except OSError:
        settings = {}
    with Server(**settings, **DEFAULTS) as server:
        yield server.addr


@pytest.mark.parametrize("block", blocks("console"))
def test_console_examples(block, addr):
    steps = [step.split("\n", 1) for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]]
    assert steps
    for command, shown in steps:
        if command.startswith("grpcurl"):
            program("grpcurl")
        done = subprocess.run(
            command.replace(DEFAULT_ADDR, addr).replace(
                ".venv/bin", str(Path(sys.executable).parent)
            ),
            shell=True,
            cwd=ROOT,
            env=environment(),
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE,
        )
        pattern = ".*".join(map(re.escape, shown.split("…")))
        assert re.fullmatch(pattern, done.stdout + done.stderr, re.DOTALL), done


@pytest.mark.parametrize("block", blocks("python"))
def test_python_examples(block, addr):
    assert "assert " in block
    exec(block.replace(DEFAULT_ADDR, addr), {})


def test_the_format_page_shows_the_golden_output():
    golden = Path(__file__).with_name("golden") / "all_sections.txt"
    assert f"```text\n{golden.read_text()}\n```" in PAGES["format.md"].read_text()


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("settings.md", [name.upper() for name in Settings.model_fields]),
        ("api.md", [*Reason, *WarningName, *PrepareFields.__annotations__, *APIS]),
        ("python.md", [*ibex_context.__all__, *client.__all__]),
        ("costs.md", UsageLine.__struct_fields__),
        (
            "operations.md",
            [
                metric.name.removeprefix("ibex_context_") + "_total" * (metric.type == "counter")
                for metric in Metrics((), (), int, int).registry.collect()
                if metric.name.startswith("ibex_context_")
            ],
        ),
    ],
)
def test_every_name_is_documented(page, names):
    assert [name for name in names if f"`{name}`" not in PAGES[page].read_text()] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", PAGES[page].read_text()):
        text = (PAGES[page].parent / target).read_text()
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in [
            heading.lower().replace(" ", "-").replace("'", "") for heading in headings
        ]
