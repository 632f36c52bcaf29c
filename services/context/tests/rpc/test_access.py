import asyncio
import subprocess

import grpc
import pytest
import trustme

from ibex_context.client import TLS, AsyncClient, Client, ServiceError
from tests.support.servers import PATIENCE, SERVICE, Server, program, refusal, run_cli

KEY = "x-ibex-context-service-token"
OLD, NEW = "old-" + "o" * 32, "new-" + "n" * 32


@pytest.fixture(scope="module")
def guarded():
    with Server(grpc_service_token=f"{OLD}, {NEW}", log_level="debug") as server:
        yield server


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pem")
    ours, other = trustme.CA(), trustme.CA()
    ours.cert_pem.write_to_path(folder / "ca")
    for name, authority in [("server", ours), ("client", ours), ("stranger", other)]:
        leaf = authority.issue_cert(f"{name}.example")
        leaf.cert_chain_pems[0].write_to_path(folder / f"{name}.crt")
        leaf.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


@pytest.mark.parametrize(
    "method", ["AssembleContext", "InjectDirective", "PrepareChat", "SearchMemories"]
)
@pytest.mark.parametrize(
    "tokens",
    [[], [""], ["wrong"], [OLD[:-1]], [OLD + "o"], [f"{OLD},{NEW}"], [OLD, OLD], ["wrong", OLD]],
)
def test_a_wrong_missing_or_repeated_token_is_refused(guarded, method, tokens):
    result = refusal(guarded.raw, method, b"\xff", metadata=[(KEY, token) for token in tokens])
    assert result[:2] == ("UNAUTHENTICATED", "BAD_TOKEN")
    assert "oooo" not in str(result) + guarded.output()


@pytest.mark.parametrize("token", [OLD, NEW])
def test_each_token_in_a_rotation_is_valid(guarded, token):
    assert guarded.inject(directive="d", metadata=[(KEY, token)]).applied
    probe = refusal(guarded.raw, "SearchMemories", b"", metadata=[(KEY, token)])
    assert probe[0] == "UNIMPLEMENTED"


def test_health_and_reflection_need_no_token(guarded):
    assert run_cli("health", "--addr", guarded.addr).returncode == 0
    listed = subprocess.check_output([program("grpcurl"), "-plaintext", guarded.addr, "list"])
    assert SERVICE in listed.decode()


def test_the_commands_send_the_token(guarded):
    args = ("inject", "--addr", guarded.addr)
    assert run_cli(*args, stdin=b"{}", grpc_service_token=NEW).returncode == 0
    assert "BAD_TOKEN" in run_cli(*args, stdin=b"{}").stderr


def test_a_client_refuses_a_token_that_no_header_can_carry():
    with pytest.raises(ValueError, match="printable ASCII"):
        Client(token=NEW + "\n")


def served(server, tls):
    try:
        with Client(server.addr, tls=tls, token=NEW, timeout=PATIENCE) as client:
            return client.inject([], "d").applied
    except ServiceError as error:
        code = error.code
    assert code == grpc.StatusCode.UNAVAILABLE
    return False


@pytest.mark.slow
def test_tls(pem):
    trusting = TLS(ca_file=pem / "ca", server_name="server.example")

    async def from_asyncio(addr):
        async with AsyncClient(addr, tls=trusting, token=NEW, timeout=PATIENCE) as client:
            return await client.inject([], "d")

    files = {"tls_cert_file": pem / "server.crt", "tls_key_file": pem / "server.key"}
    with Server(**files, grpc_service_token=NEW) as server:
        assert served(server, trusting)
        assert asyncio.run(from_asyncio(server.addr)).applied
        assert not served(server, None)
        assert not served(server, TLS(server_name="server.example"))
        assert not served(server, TLS(ca_file=pem / "ca", server_name="other.example"))


@pytest.mark.slow
def test_mutual_tls(pem):
    def presenting(name):
        files = {"cert_file": pem / f"{name}.crt", "key_file": pem / f"{name}.key"} if name else {}
        return TLS(ca_file=pem / "ca", server_name="server.example", **files)

    files = {"tls_cert_file": pem / "server.crt", "tls_key_file": pem / "server.key"}
    with Server(**files, tls_client_ca_file=pem / "ca") as server:
        assert served(server, presenting("client"))
        assert not served(server, presenting(None))
        assert not served(server, presenting("stranger"))
        flags = ["--addr", server.addr, "--tls-ca", pem / "ca", "--tls-server-name=server.example"]
        assert run_cli("health", *flags).returncode == 1
        flags += ["--tls-cert", pem / "client.crt", "--tls-key", pem / "client.key"]
        assert run_cli("assemble", *flags, stdin=b"{}").returncode == 0


@pytest.mark.parametrize(
    ("files", "blamed"),
    [
        ({"cert": "server.crt"}, "TLS_KEY_FILE"),
        ({"client_ca": "ca"}, "TLS_CERT_FILE"),
        ({"cert": "missing", "key": "server.key"}, "TLS_CERT_FILE"),
        ({"cert": "server.crt", "key": "client.key"}, "TLS_KEY_FILE"),
        ({"cert": "server.crt", "key": "server.key", "client_ca": "client.key"}, "CLIENT_CA_FILE"),
    ],
)
def test_bad_tls_settings_stop_start_up(pem, files, blamed):
    settings = {f"tls_{name}_file": pem / file for name, file in files.items()}
    done = run_cli("serve", grpc_addr="127.0.0.1:0", **settings)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert blamed in line


@pytest.mark.slow
def test_certificates_are_reloaded_and_a_bad_pair_is_ignored(pem, tmp_path):
    def install(name, *kinds):
        for kind in kinds:
            (tmp_path / kind).write_bytes((pem / f"{name}.{kind}").read_bytes())

    def serves_as(name):
        return served(server, TLS(ca_file=pem / "ca", server_name=f"{name}.example"))

    install("server", "crt", "key")
    with Server(tls_cert_file=tmp_path / "crt", tls_key_file=tmp_path / "key") as server:
        install("client", "crt")
        assert serves_as("server")
        assert server.logged(level="warning")["event"].startswith("the old certificates stay")
        install("client", "key")
        assert (serves_as("client"), serves_as("server")) == (True, False)
