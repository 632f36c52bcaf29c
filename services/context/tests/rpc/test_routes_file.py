import pytest

from ibex_context.errors import CommandError
from ibex_context.rpc.envoy.routes import RoutesFile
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
