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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_prepare_reads_a_body_as_people_save_one(server, tmp_path, encoding):
    text = '{\r\n  "input": "Où?",\r\n  "seed": 123456789012345678901234567890\r\n}\r\n'
    (tmp_path / "body.json").write_bytes(text.encode(encoding))
    (tmp_path / "memories.json").write_bytes('[{"content": "Thé."}]'.encode(encoding))
    args = [
        "--api",
        "openai_responses",
        "--directive",
        "D",
        "--memories",
        tmp_path / "memories.json",
    ]
    remote = ["--addr", server.addr, "--model", "mystery"] if encoding == "utf-8" else []
    done = run_cli("prepare", tmp_path / "body.json", *args, *remote)
    body = json.loads(done.stdout)
    assert (body["instructions"], body["seed"]) == ("D", 123456789012345678901234567890)
    assert body["input"].startswith("Où?\n\n")
    assert "Thé." in body["input"]
    assert done.stderr == "ibex-context: warning: unknown_model\n" * bool(remote)


def test_inject_points_a_providers_body_to_prepare():
    done = run_cli("inject", stdin=b'{"model": "gpt-5.6", "messages": []}')
    assert (done.returncode, "ibex-context prepare" in done.stderr) == (1, True)
