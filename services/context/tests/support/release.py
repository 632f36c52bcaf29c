"""A release, unpacked from git history so that it can run beside the checkout."""

import subprocess
import sys

from tests.support.servers import ROOT

RELEASES = {"0.1": "7adf597", "0.2": "cb2badf"}
LATEST = list(RELEASES)[-1]


class Release:
    def __init__(self, folder, version=LATEST):
        archive = subprocess.check_output(["git", "archive", RELEASES[version]], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        packages = folder / "packages"
        packages.mkdir()
        (packages / "ibex_context").symlink_to(folder / "services/context/app")
        (packages / "ibex").symlink_to(folder / "services/context/gen/ibex")
        self.root, self.version = folder, version
        self.python = ("env", f"PYTHONPATH={packages}", sys.executable)
        self.command = (*self.python, "-m", "ibex_context")
