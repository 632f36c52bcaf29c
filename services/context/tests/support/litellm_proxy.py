"""The real LiteLLM proxy on loopback, with every deployment at the stand-in provider."""

import json
import subprocess
from contextlib import contextmanager

from tests.support.envoy import TOKEN
from tests.support.servers import ROOT, environment, free_port, is_listening, program, wait_for

DIRECTIVE = "Never restart a node."
PYTHON = ROOT / ".tools/litellm/bin/python"
_LOCAL = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
OFFLINE = {f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL.split()}
_AWS = {
    "aws_access_key_id": "id",
    "aws_secret_access_key": "secret",
    "aws_region_name": "us-east-1",
}


def deployment(provider, alias, model, info=None, **params):
    if model.startswith("bedrock/"):
        params |= _AWS | {"aws_bedrock_runtime_endpoint": provider.url}
    else:
        prefix = {"openai": "/v1", "gemini": "/v1beta"}.get(model.partition("/")[0], "")
        params |= {"api_base": provider.url + prefix, "api_key": "k"}
    return {
        "model_name": alias,
        "litellm_params": {"model": model, **params},
        "model_info": info or {},
    }


@contextmanager
def litellm(
    folder,
    provider,
    models,
    server=None,
    callback=None,
    code="",
    router=None,
    guardrails=(),
    **general,
):
    """`code` is the operator's own file, `operators.py`."""
    config = {
        "model_list": models,
        "guardrails": guardrails,
        "litellm_settings": {"callbacks": [callback] if callback else [], "telemetry": False},
        "router_settings": router or {"num_retries": 0, "disable_cooldowns": True},
        "general_settings": {"master_key": "sk-test", **general},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    (folder / "operators.py").write_text(code)
    ours = {"litellm_directive": DIRECTIVE, "litellm_timeout_seconds": 20}
    ours["grpc_service_token"] = TOKEN
    env = environment(**ours, grpc_addr=server.addr if server else "") | OFFLINE
    env |= {"ANTHROPIC_API_BASE": provider.url, "ANTHROPIC_API_KEY": "k"}  # for pass-through
    # No garbage collection: LiteLLM's streams set context variables in `__del__`, which can crash
    # Python 3.11 if it collects them while it is setting another.
    env |= {"PYTHON_GC_THRESHOLD": "0,0,0"}
    port, command = free_port(), program(str(PYTHON.with_name("litellm")))
    flags = ["--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([command, *flags], cwd=folder, env=env, stdout=log, stderr=log) as process,
    ):
        try:
            wait_for(lambda: process.poll() is not None or is_listening(port), seconds=180)
            assert process.poll() is None, (folder / "log").read_text()
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
