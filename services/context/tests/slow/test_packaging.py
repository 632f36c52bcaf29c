"""What users install serves both RPCs, away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.servers import ROOT, Server

pytestmark = pytest.mark.slow

SOURCES = ["pyproject.toml", "README.md", "services/context/app", "services/context/gen"]


def run(*command, cwd=None):
    subprocess.run(command, cwd=cwd, check=True, timeout=300)


def as_wheel(source, python):
    run(python, "-m", "pip", "wheel", "--quiet", "--no-deps", ".", cwd=source)
    return next(source.glob("*.whl"))


def as_git_url(source, _):
    run("git", "init", "--quiet", cwd=source)
    run("git", "add", ".", cwd=source)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run("git", *identity, "commit", "--quiet", "--no-gpg-sign", "--message=test", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_an_installed_copy_serves(package, tmp_path):
    source, home = tmp_path / "source", tmp_path / "venv"
    source.mkdir()
    for name in [*SOURCES, ".gitignore"]:
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, source / name)
    venv.create(home, with_pip=True)
    python = home / "bin/python"
    run(python, "-m", "pip", "install", "--quiet", "--no-deps", package(source, python))

    installed = home / f"lib/python3.{sys.version_info.minor}/site-packages"
    app = source / "services/context/app"
    files = {p.relative_to(app) for p in app.rglob("*.*") if "__pycache__" not in p.parts}
    assert {file for file in files if not (installed / "ibex_context" / file).exists()} == set()

    # Borrow the locked dependencies. A path file adds their folder without running the hooks in
    # it, so the checkout's editable install stays out of reach.
    Path(installed, "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)
    with Server(command=[home / "bin/ibex-context"], cwd=tmp_path) as server:
        assert server.assemble(directive="Be brief.").assembled_context.startswith("Be brief.\n")
        assert server.inject(directive="Be brief.").messages[0].content == "Be brief."
