"""Runs the server behind Envoy on loopback, with the shipped config. Run by `make gateway`."""

import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from ibex_context.settings.addresses import Address

ROOT = Path(__file__).parents[1]
ENVOY_PORT = 10000
TOKEN = "IBEX_CONTEXT_GRPC_SERVICE_TOKEN"
NO_ENVOY = "envoy is not on the PATH: get it from https://www.envoyproxy.io/docs/envoy/latest/start/install"


def main() -> None:
    if not shutil.which("envoy"):
        sys.exit(NO_ENVOY)
    env = {"IBEX_CONTEXT_ROUTES_FILE": str(ROOT / "deploy/envoy/routes.toml")} | os.environ
    # The server is where `make run` has it, so that `ibex-context forget` finds it.
    port = Address.parse(env.get("IBEX_CONTEXT_GRPC_ADDR") or "127.0.0.1:9092").port
    env["IBEX_CONTEXT_GRPC_ADDR"] = f"127.0.0.1:{port}"
    env[TOKEN] = env.get(TOKEN, "").partition(",")[0].strip()  # Envoy can send only one
    for taken in filter(is_listening, (ENVOY_PORT, port)):
        sys.exit(f"port {taken} is in use")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory() as folder, ExitStack() as stack:
        (config := Path(folder, "envoy.yaml")).write_text(on_loopback(port))
        commands = {
            port: [sys.executable, "-m", "ibex_context", "serve"],
            ENVOY_PORT: ["envoy", "-c", str(config), "-l", "error", "--disable-hot-restart"],
        }
        for its_port, command in commands.items():
            process = stack.enter_context(subprocess.Popen(command, env=env))
            stack.callback(process.terminate)
            while not is_listening(its_port):
                if process.poll() is not None:
                    sys.exit(1)  # it has said why
                time.sleep(0.1)
        print(f"\nThe gateway is at http://127.0.0.1:{ENVOY_PORT}. Ctrl-C stops it.")
        print(f"Its options are in {env['IBEX_CONTEXT_ROUTES_FILE']}.\n{recipes()}", flush=True)
        os.wait()
        sys.exit("the server or Envoy has stopped")


def on_loopback(server_port: int) -> str:
    config = (ROOT / "deploy/envoy/envoy.yaml").read_text()
    config = config.replace("address: 0.0.0.0", "address: 127.0.0.1")
    config = config.replace("context, port_value: 9092", f"127.0.0.1, port_value: {server_port}")
    trusted = ssl.get_default_verify_paths().cafile
    return re.sub(r"/etc/ssl/\S+", lambda found: trusted or found[0], config)


def recipes() -> str:
    """The first commands under each agent's heading in the manual."""
    page = (ROOT / "docs/agents.md").read_text().partition("\n## Point each agent at it")[2]
    found = re.findall(r"^### (.*?)\n.*?```sh\n(.*?)```", page, re.MULTILINE | re.DOTALL)
    return "".join(f"\n# {agent}\n{commands}" for agent, commands in found)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        print("stopped")
