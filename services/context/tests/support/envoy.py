"""A real Envoy on loopback, with the shipped config and only its addresses changed."""

import os
import re
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import trustme

from tests.support.servers import ROOT, free_port, is_listening, program, wait_for

SHIPPED = ROOT / "deploy/envoy"
TOKEN = "t" * 32
MODES = ["BUFFERED", "FULL_DUPLEX_STREAMED"]
_AUTHORITY = trustme.CA()


def as_the_providers(upstream):
    """Gives an `HttpServer` a certificate for the hosts that the config names."""
    hosts = re.findall(r"sni: (\S+)", (SHIPPED / "envoy.yaml").read_text())
    upstream.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _AUTHORITY.issue_cert(*hosts).configure_cert(upstream.tls)
    return upstream


@contextmanager
def envoy(folder, server, upstream, mode="BUFFERED", edit=str):
    """In full duplex, the response goes through the processor too."""
    port, config = free_port(), (SHIPPED / "envoy.yaml").read_text()
    ports = {"10000": port, "9092": server.addr.rpartition(":")[2], "443": upstream.port}
    config = re.sub(
        r"address: \S+, port_value: (\d+)",
        lambda found: f"address: 127.0.0.1, port_value: {ports[found[1]]}",
        config,
    )
    _AUTHORITY.cert_pem.write_to_path(folder / "authority.pem")
    config = re.sub(r"/etc/ssl/\S+", str(folder / "authority.pem"), config)
    config = config.replace("request_body_mode: BUFFERED", f"request_body_mode: {mode}")
    if mode == "FULL_DUPLEX_STREAMED":
        lines = [
            f"response_body_mode: {mode}",
            "request_trailer_mode: SEND",
            "response_trailer_mode: SEND",
        ]
        config = re.sub(
            r"( +)response_body_mode: NONE", "\n".join(rf"\1{one}" for one in lines), config
        )
    (folder / "envoy.yaml").write_text(edit(config))
    command = [program(str(Path(sys.executable).with_name("envoy"))), "-c", folder / "envoy.yaml"]
    command += ["--disable-hot-restart", "--concurrency", "1"]
    env = os.environ | {"IBEX_CONTEXT_GRPC_SERVICE_TOKEN": TOKEN}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log) as process,
    ):
        try:
            wait_for(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None, (folder / "log").read_text()[-2000:]
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
