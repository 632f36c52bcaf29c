import pytest

from tests.support.agent import STEPS, WINDOW
from tests.support.provider import Provider


@pytest.fixture(scope="module")
def provider():
    with Provider(WINDOW, STEPS) as running:
        yield running


@pytest.fixture(scope="module")
def models_file(tmp_path_factory):
    """Gives the models that the provider serves its small window."""
    file = tmp_path_factory.mktemp("models") / "models.toml"
    openai = f'"gpt-5.6" = {{ window = {WINDOW}, encoding = "o200k_base" }}'
    file.write_text(f'{openai}\n"claude-opus-5-5" = {{ window = {WINDOW} }}')
    return file
