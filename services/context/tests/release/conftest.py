import subprocess
from functools import cache

import pytest

from tests.support.release import RELEASE, Release
from tests.support.servers import DEFAULTS, Server


@pytest.fixture(scope="session")
def unpack(tmp_path_factory):
    @cache
    def unpacked(commit):
        release = Release(tmp_path_factory.mktemp("release"), commit)
        # Or every test here would compare the checkout with itself.
        script = "import ibex_context as a, ibex.context.v1 as b; print(a.__file__, b.__file__)"
        files = subprocess.check_output([*release.python, "-c", script], text=True).split()
        assert all(file.startswith(str(release.root)) for file in files)
        return release

    return unpacked


@pytest.fixture(scope="session")
def release(unpack):
    return unpack(RELEASE)


@pytest.fixture(scope="session")
def servers(release):
    """The release's server, and the checkout's."""
    with (
        Server(command=release.command, metrics_addr="127.0.0.1:0") as old,
        Server(metrics_addr="127.0.0.1:0", **DEFAULTS) as new,
    ):
        yield old, new
