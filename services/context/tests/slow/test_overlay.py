"""What the Kubernetes overlay's schemas can't show."""

import re
import subprocess

import pytest
import yaml

from tests.support.conversations import body_of
from tests.support.envoy import BRIEF, SHIPPED, TOKEN, as_the_providers
from tests.support.envoy import envoy as running_envoy
from tests.support.http_server import post
from tests.support.provider import Provider
from tests.support.servers import Server, free_port, program

pytestmark = pytest.mark.slow


def test_each_container_finds_its_file_its_token_and_the_other():
    built = subprocess.check_output([program("kustomize"), "build", SHIPPED], text=True)
    parts = {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(built)}
    template = parts["Deployment", "ibex-context"]["spec"]["template"]
    pod, service = template["spec"], parts["Service", "ibex-gateway"]["spec"]
    maps = {one["name"]: parts["ConfigMap", one["configMap"]["name"]] for one in pod["volumes"]}
    server, envoy = sorted(pod["containers"], key=lambda one: one["name"])

    def file(container, path):
        (mount,) = container["volumeMounts"]
        return maps[mount["name"]]["data"][path.removeprefix(f"{mount['mountPath']}/")]

    env = {one["name"].removeprefix("IBEX_CONTEXT_"): one for one in server["env"]}
    assert file(server, env["ROUTES_FILE"]["value"]) == (SHIPPED / "routes.toml").read_text()
    assert envoy["env"] == [env["GRPC_SERVICE_TOKEN"]]
    ports = dict(
        re.findall(r"address: (\S+), port_value: (\d+)", file(envoy, "/etc/envoy/envoy.yaml"))
    )
    assert int(ports[pod["hostAliases"][0]["hostnames"][0]]) == server["ports"][0]["containerPort"]
    target = {"name": service["ports"][0]["targetPort"], "containerPort": int(ports["0.0.0.0"])}
    assert envoy["ports"] == [target]
    assert service["selector"].items() <= template["metadata"]["labels"].items()
    assert int(env["DRAIN_SECONDS"]["value"]) + 10 < pod["terminationGracePeriodSeconds"]

    journal = parts["Deployment", "ibex-journal"]["spec"]["template"]
    assert parts["Service", "ibex-journal"]["spec"]["selector"] == journal["metadata"]["labels"]
    assert journal["spec"]["containers"][0]["env"] == [env["JOURNAL_PASSWORD"]]
    assert list(env).index("JOURNAL_PASSWORD") < list(env).index(
        "JOURNAL_URL"
    )  # or it is not expanded
    assert "sessionAffinity" not in service


@pytest.mark.parametrize("tokens", [f"{TOKEN} , new", f"{TOKEN}\n"])
def test_envoys_own_commands_send_the_first_token_and_drain(tmp_path, tokens):
    def here(command):
        shell, flag, script = command
        script = script.replace("/etc/envoy", str(tmp_path)).replace("9901", admin)
        return [shell, flag, script.replace("sleep 120", "")]

    def send():
        status, headers, _ = post(url, "/v1/chat/completions", body_of("openai_chat", "Hi"))
        return status, headers["connection"]

    patch = yaml.safe_load((SHIPPED / "kubernetes/deployment.yaml").read_text())
    container, admin = patch["spec"]["template"]["spec"]["containers"][1], str(free_port())
    command = ["env", f"IBEX_CONTEXT_GRPC_SERVICE_TOKEN={tokens}", *here(container["command"])]
    with (
        Server(routes_file=BRIEF, grpc_service_token=tokens) as server,
        as_the_providers(Provider(1000, 0)) as provider,
        running_envoy(tmp_path, server, provider, command=command) as url,
    ):
        assert send() == (200, None)
        subprocess.run(here(container["lifecycle"]["preStop"]["exec"]["command"]), check=True)
        assert send() == (200, "close")
