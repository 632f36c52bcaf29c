"""Imports point one way, from the transport down to the pure core."""

import ast
import subprocess
import sys

import pytest

from tests.support.servers import ROOT

APP = ROOT / "services/context/app"
# From the bottom up. A module may import its own package, and those on earlier lines.
CORE = [
    {"errors"},
    {"base"},
    {"memories", "journal"},
    {"markup", "trimming"},
    {"tokens"},
    {"formatter", "injection"},
    {"apis"},
    {"billing"},
    {"assembly", "chat"},
    {"library", "gateway"},
    {"replay", "report"},
    {"__init__"},
]
SERVER = [{"settings"}, {"sources"}, {"telemetry"}, {"service"}, {"rpc"}]
LAYERS = [*CORE, {"client"}, *SERVER, {"cli", "integrations"}, {"__main__"}]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
TRANSPORT = {"grpc", "grpc_health", "grpc_reflection", "grpc_status", "google", "ibex"}


def imports(source, module):
    """Yields ("ours", a top-level name of the package) or ("theirs", a library)."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            paths = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = ["ibex_context", *module][: -node.level] if node.level else []
            base += node.module.split(".") if node.module else []
            paths = [[*base, alias.name] for alias in node.names]
        else:
            continue
        for first, second, *_ in ([*path, "__init__"] for path in paths):
            yield ("ours", second) if first == "ibex_context" else ("theirs", first)


def violations(source, path):
    module = path.removesuffix(".py").split("/")
    own = module[0]
    speaks_grpc = own in ("client", "rpc", "cli")
    return [
        name
        for whose, name in imports(source, module)
        if (whose == "ours" and name != own and LEVEL.get(name, LEVEL["__init__"]) >= LEVEL[own])
        or (whose == "theirs" and name in TRANSPORT and not speaks_grpc)
    ]


def test_no_import_points_up_and_only_the_edges_speak_grpc():
    files = {str(path.relative_to(APP)): path.read_text() for path in APP.rglob("*.py")}
    assert len(files) > 30
    assert {path: bad for path in files if (bad := violations(files[path], path))} == {}


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("assembly/costs.py", "import grpc"),
        ("service/service.py", "from ibex.context.v1 import context_pb2"),
        ("trimming/stable.py", "def f():\n    from ..settings import Settings"),
        ("trimming/stable.py", "from ..tokens.models import Model"),
        ("service/service.py", "from .. import rpc"),
        ("client/__init__.py", "from ..rpc.status import CODES"),
        ("formatter.py", "import ibex_context.assembly"),
    ],
)
def test_a_wrong_import_is_noticed(path, source):
    assert len(violations(source, path)) == 1


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("ibex_context", {"grpc", "google.protobuf", "pydantic", "ibex_context.settings", "redis"}),
        ("ibex_context.client", {"numpy", "toktok", "tokenizers"}),
        ("ibex_context.cli.commands", {"numpy", "toktok", "tokenizers"}),
        ("ibex_context.rpc.server", {"numpy", "toktok", "tokenizers"}),
        ("ibex_context.service.worker", {"grpc", "numpy", "pydantic", "structlog", "asyncio"}),
        ("ibex_context.rpc.mapping", {"grpc", "numpy", "pydantic", "structlog", "asyncio"}),
        ("ibex_context.client", {f"ibex_context.{name}" for layer in SERVER for name in layer}),
    ],
)
def test_what_an_import_loads(module, absent):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert module in loaded
    assert not absent & loaded
