import asyncio

import pytest
from structlog.testing import capture_logs

from ibex_context.errors import CommandError
from ibex_context.rpc.envoy.reloading import RoutesFile
from ibex_context.settings import Settings
from tests.support.servers import run_cli


def test_a_route_is_laid_over_the_default(tmp_path):
    (file := tmp_path / "routes.toml").write_text(
        '[default]\ndirective = "D"\nkeep_tools = ["a"]\n[routes.own]\ndirective = "E"\n'
    )
    default, own = (route.template for route in RoutesFile(file).routes.values())
    assert (default.directive, own.directive, own.keep_tools) == ("D", "E", ["a"])
    assert own.best_effort


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[default", "line 1|end of document"),
        ('directive = "s3cr3t"', r"only the tables \[default\]"),
        ("routes.a = 1", "'a' must be a table"),
        ('[routes.a]\ndirectiv = "s3cr3t"', "'a': 'directiv': is not an option"),
        ("[default]\ndirective = 7", "directive: has a value of the wrong type"),
        ("[default]\nbest_effort = 1", "must be true or false"),
        ('[default]\nobserve_only = "no"', "must be true or false"),
        ("[default]\nkeep_results = -1", "must be 0 or more"),
        ('[default]\nkeep_tools = "s3cr3t"', "must be a list"),
        ('[default]\nmode = "s3cr3t"', "mode: must be one of"),
        ('[default]\non_failure = "s3cr3t"', "must be directive_only or refuse"),
        ('[default]\nmemories = ["s3cr3t"]', "must be a list of tables"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, said):
    (file := tmp_path / "routes.toml").write_text(text)
    with pytest.raises(CommandError, match=said) as caught:
        RoutesFile(file)
    assert "s3cr3t" not in str(caught.value)


def test_it_stops_start_up_with_one_line(tmp_path):
    done = run_cli("serve", routes_file=tmp_path / "absent.toml", grpc_addr="127.0.0.1:0")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "IBEX_CONTEXT_ROUTES_FILE" in done.stderr


def test_beyond_loopback_it_needs_a_token(tmp_path):
    (file := tmp_path / "routes.toml").write_text("")
    done = run_cli("serve", routes_file=file, grpc_addr="0.0.0.0:0")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "ROUTES_FILE: needs IBEX_CONTEXT_GRPC_SERVICE_TOKEN or mutual TLS" in done.stderr
    tls = dict.fromkeys(["tls_cert_file", "tls_key_file", "tls_client_ca_file"], file)
    for guard in ({"grpc_service_token": "t"}, tls):
        assert Settings(routes_file=file, grpc_addr="0.0.0.0:0", **guard).routes_file == file


def test_utf_16_is_refused_with_the_cure(tmp_path):
    (file := tmp_path / "routes.toml").write_text("[default]", "utf-16")
    with pytest.raises(CommandError, match="Save it as UTF-8"):
        RoutesFile(file)


@pytest.mark.parametrize(
    "text",
    [
        '[routes.default]\ndirective = "D"\n[routes.openai]',
        '[default]\nkeep_results = 1\n[routes.Default]\ndirective = "D"\n[routes.openai]',
        '[routes.OpenAI]\ndirective = "D"',
        '[routes.OpenAI]\ndirective = "E"\n[routes.openai]\ndirective = "D"',
    ],
)
def test_a_directive_applies_however_its_table_is_spelt(tmp_path, text):
    (file := tmp_path / "routes.toml").write_text(text)
    assert RoutesFile(file).find("openai").template.directive == "D"


BOTH = '[default]\ndirective = "D"\n[routes.a]\ndirective = "E"'
ONE = '[default]\ndirective = ""\n[routes.a]\ndirective = "E"'


@pytest.mark.parametrize(
    ("old", "new", "directive", "warning"),
    [
        (BOTH, "[default]", "E", "old routes stay"),
        (BOTH, '[default]\n[routes.a]\ndirective = "F"', "E", "old routes stay"),
        (ONE, '[default]\ndirective = ""', "E", "old routes stay"),
        (ONE, '[default]\ndirective = ""\n[routes.a]', "E", "old routes stay"),
        ('[default]\norg_id = "o"\nagent_id = "a"', "[default]", "", "old routes stay"),
        (BOTH, '[default]\ndirective = ""', "", "no longer have a directive"),
        (BOTH, BOTH.replace('"E"', '""'), "", "no longer have a directive"),
        (BOTH, '[default]\ndirective = "D"', "D", ""),
    ],
)
def test_a_reload_takes_a_directive_away_only_if_it_says_so(
    tmp_path, monkeypatch, old, new, directive, warning
):
    async def reload():
        done = asyncio.Event()
        watching = asyncio.create_task(routes.watch(done.set))
        await done.wait()
        watching.cancel()

    monkeypatch.setattr("ibex_context.rpc.envoy.reloading._POLL_SECONDS", 0)
    (file := tmp_path / "routes.toml").write_text(old)
    routes = RoutesFile(file)
    file.write_text(new)
    with capture_logs() as lines:
        asyncio.run(reload())
    warnings = [line["event"] for line in lines if line["log_level"] == "warning"]
    assert (routes.find("a") or routes.find("default")).template.directive == directive
    assert [warning in one for one in warnings] == [True] * bool(warning)
    assert routes.is_valid == (warning != "old routes stay")


def test_a_route_that_the_file_may_have_misspelt_is_warned_of_once(tmp_path):
    (file := tmp_path / "routes.toml").write_text('[routes.opnai]\ndirective = "D"')
    routes = RoutesFile(file)
    with capture_logs() as lines:
        assert routes.default_for("openai") is routes.default_for("openai")
    assert [line["route"] for line in lines] == ["openai"]
