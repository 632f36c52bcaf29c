"""The Kubernetes overlay's parts refer to one another, which its schemas can't show."""

import re
import subprocess

import pytest
import yaml

from tests.support.envoy import SHIPPED
from tests.support.servers import program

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
    ports = dict(re.findall(r"address: (\S+), port_value: (\d+)", file(envoy, envoy["command"][2])))
    assert int(ports[pod["hostAliases"][0]["hostnames"][0]]) == server["ports"][0]["containerPort"]
    target = {"name": service["ports"][0]["targetPort"], "containerPort": int(ports["0.0.0.0"])}
    assert envoy["ports"] == [target]
    assert service["selector"].items() <= template["metadata"]["labels"].items()
    assert int(env["DRAIN_SECONDS"]["value"]) + 10 < pod["terminationGracePeriodSeconds"]
