import json
import subprocess

import pytest

from tests.support.servers import ROOT, SERVICE, free_port, program, run_cli


@pytest.mark.parametrize(
    ("command", "method", "fixed"),
    [("assemble", "AssembleContext", {"nonce": "N"}), ("inject", "InjectDirective", {})],
)
def test_in_process_remote_and_grpcurl_agree(server, tmp_path, command, method, fixed):
    example = json.loads((ROOT / f"examples/{command}.json").read_text())
    data = json.dumps(example | fixed).encode()
    (tmp_path / "request.json").write_bytes(data)
    grpcurl = [program("grpcurl"), "-plaintext", "-d", "@", server.addr, f"{SERVICE}/{method}"]
    outputs = [
        subprocess.check_output(grpcurl, input=data),
        run_cli(command, tmp_path / "request.json").stdout,
        run_cli(command, "--addr", server.addr, stdin=data).stdout,
    ]
    expected, local, remote = (json.loads(output) | {"metrics": None} for output in outputs)
    assert local == remote == expected


def test_text_prints_the_string_alone():
    request = '{"recentMessages": [{"role": "user", "content": "你好"}]}'
    assert run_cli("assemble", "-", "--text", stdin=request.encode()).stdout == "user: 你好\n"


@pytest.mark.parametrize(
    ("stdin", "args", "said"),
    [
        (b'{"nonce": "!"}', [], "nonce: must be"),
        (b'{\n"nonce": }', [], "standard input: line 2, column 10"),
        (b"", ["missing.json"], "missing.json: No such file"),
        (b"{}", ["--addr", f"127.0.0.1:{free_port()}"], "UNAVAILABLE"),
        (b"{}", ["--addr", "127.0.0.1:1", "--tls-ca", "missing.pem"], "missing.pem"),
    ],
    ids=["refused", "bad JSON", "no file", "no server", "no certificate"],
)
def test_a_failure_is_one_line(stdin, args, said):
    done = run_cli("assemble", *args, stdin=stdin)
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert said in line
