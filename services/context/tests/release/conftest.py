import subprocess

import pytest

from tests.support.release import RELEASES, Release
from tests.support.servers import DEFAULTS, Server


def pytest_generate_tests(metafunc):
    """Each test runs against every release, from the one that its `since` mark names."""
    if "release" in metafunc.fixturenames:
        versions, since = list(RELEASES), metafunc.definition.get_closest_marker("since")
        first = versions.index(since.args[0]) if since else 0
        metafunc.parametrize("release", versions[first:], indirect=True, scope="session")


@pytest.fixture(scope="session")
def release(request, tmp_path_factory):
    unpacked = Release(tmp_path_factory.mktemp("release"), request.param)
    # Or every test here would compare the checkout with itself.
    script = "import ibex_context as a, ibex.context.v1 as b; print(a.__file__, b.__file__)"
    files = subprocess.check_output([*unpacked.python, "-c", script], text=True).split()
    assert all(file.startswith(str(unpacked.root)) for file in files)
    return unpacked


@pytest.fixture(scope="session")
def servers(release):
    """The release's server, and the checkout's."""
    with (
        Server(command=release.command, metrics_addr="127.0.0.1:0") as old,
        Server(metrics_addr="127.0.0.1:0", **DEFAULTS) as new,
    ):
        yield old, new
