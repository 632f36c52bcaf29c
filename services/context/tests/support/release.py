"""A release, unpacked from git history so that it can run beside the checkout."""

import subprocess
import sys

from tests.support.servers import ROOT

RELEASE = "e154a65"


class Release:
    def __init__(self, folder, commit=RELEASE):
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        packages = folder / "packages"
        packages.mkdir()
        (packages / "ibex_context").symlink_to(folder / "services/context/app")
        (packages / "ibex").symlink_to(folder / "services/context/gen/ibex")
        self.root = folder
        self.python = ("env", f"PYTHONPATH={packages}", sys.executable)
        self.command = (*self.python, "-m", "ibex_context")
