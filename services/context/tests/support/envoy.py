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
BRIEF = Path(__file__).with_name("routes.toml")
"""The shipped routes, with a directive."""
TOKEN = "t" * 32
MODES = ["BUFFERED", "FULL_DUPLEX_STREAMED"]
HOSTS = re.findall(r"sni: (\S+)", (SHIPPED / "envoy.yaml").read_text())
_AUTHORITY = trustme.CA()


def as_the_providers(upstream):
    """Gives an `HttpServer` a certificate for the hosts that the config names."""
    upstream.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _AUTHORITY.issue_cert(*HOSTS).configure_cert(upstream.tls)
    return upstream


def with_a_route_for_the_rest(config):
    """As an operator adds for Bedrock or Vertex."""
    route = "- { match: { prefix: / }, route: { cluster: openai, timeout: 0s } }"
    return re.sub(r"( +)- name: none\n", rf"\1{route}\n\g<0>", config)


def with_metadata(config, **values):
    """Gives the filter `x-ibex-context-NAME` for each."""
    keys = {f"x-ibex-context-{name.replace('_', '-')}": value for name, value in values.items()}
    lines = "".join(f'{" " * 26}- {{ key: {key}, value: "{one}" }}\n' for key, one in keys.items())
    return config.replace("initial_metadata:\n", f"initial_metadata:\n{lines}")


def with_users(config):
    """As the manual has it, behind an operator's own authentication."""
    return config.replace("# - { key: x-ibex-context-user-id", "- { key: x-ibex-context-user-id")


@contextmanager
def envoy(folder, server, upstream, mode="BUFFERED", edit=str, command=None):
    """`upstream` stands for all of the providers, or is a dict of them by host.

    `server` may be a list of replicas. In full duplex, the response goes through the
    processor too. `command` starts Envoy on the folder's envoy.yaml.
    """
    port, config = free_port(), (SHIPPED / "envoy.yaml").read_text()
    upstreams = upstream if isinstance(upstream, dict) else dict.fromkeys(HOSTS, upstream)
    ports = {host: one.port for host, one in upstreams.items()}
    replicas = server if isinstance(server, list) else [server]
    ports |= {"0.0.0.0": port} | {f"r{n}": one.addr.split(":")[1] for n, one in enumerate(replicas)}
    endpoint = re.search(r" +- endpoint:\n.*\n.*address: context,.*\n", config)[0]
    endpoints = (endpoint.replace("context,", f"r{n},") for n in range(len(replicas)))
    config = config.replace(endpoint, "".join(endpoints))
    config = re.sub(
        r"address: (\S+), port_value: \d+",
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
    usual = [program(str(Path(sys.executable).with_name("envoy"))), "-c", folder / "envoy.yaml"]
    command = command or [*usual, "--disable-hot-restart", "--concurrency", "1"]
    command += ["--file-flush-interval-msec", "50"] * (command[0] == usual[0])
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
