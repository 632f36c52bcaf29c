import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

from ibex_context import AssembleRequest, ContextAssembler  # noqa: E402
from tests.support.servers import DEFAULTS, Server  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server():
    """One server with default settings, shared by the tests that leave it as they found it."""
    with Server(**DEFAULTS) as running:
        yield running


@pytest.fixture(scope="session")
def library():
    return ContextAssembler()


@pytest.fixture(scope="session")
def assemble(library):
    return lambda **fields: library.assemble(AssembleRequest(**{"nonce": "N", **fields}))


@pytest.fixture(scope="session")
def prepare(library):
    """Each test has its own conversations, as far as the journal can tell."""

    def call(body, api="openai_chat", **options):
        own = {"nonce": "N", "session_id": os.environ["PYTEST_CURRENT_TEST"]}
        return library.prepare(body, api=api, **own | options)

    return call
