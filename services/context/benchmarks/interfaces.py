"""Each feature through each interface: a Claude conversation's next turn, with the journal on.

A gateway's time is what it takes beyond the same gateway without us.
"""

import json
import random
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import workload
from benchmarks.measuring import interleave, table
from ibex_context import ScoredMemory
from ibex_context.client import Client
from tests.support.blocks import MARK
from tests.support.conversations import Step, body_of
from tests.support.envoy import as_the_providers, envoy, with_metadata
from tests.support.http_server import HttpServer, post
from tests.support.litellm_proxy import deployment, litellm
from tests.support.servers import DEFAULTS, PATIENCE, Server, run_cli

_API, _MODEL, _TURNS = "anthropic_messages", "claude-sonnet-4-6", 20
_NOTES = [{"content": workload.prose(random.Random(n), 200)} for n in range(20)]
_FEATURES = {
    "directive": {},
    "memories": {"memories": _NOTES},
    "clearing": {"clear_above_tokens": 1},
    "limit": {"max_input_tokens": 30_000},
}
_OPERATORS_CODE = """
import json
from litellm.proxy._types import UserAPIKeyAuth
from ibex_context import ScoredMemory

async def auth(request, api_key):
    options = json.loads(request.headers["x-options"])
    options["memories"] = [ScoredMemory("", one["content"]) for one in options.get("memories", ())]
    return UserAPIKeyAuth(api_key=api_key, user_id="ana", metadata={"ibex_context": options})
"""
_REPLY = {"id": "m", "type": "message", "role": "assistant", "model": _MODEL, "content": []}


class _Upstream(HttpServer):
    def answer(self, *_: object) -> tuple[int, str, bytes]:
        usage = {"input_tokens": 1, "output_tokens": 1}
        return 200, "application/json", json.dumps(_REPLY | {"usage": usage}).encode()


def main() -> None:
    def folder() -> Path:
        return Path(stack.enter_context(TemporaryDirectory()))

    def by_header(config: str) -> str:
        return with_metadata(config, route="%REQ(x-route)%")

    def without_us(config: str) -> str:
        name = "- name: envoy.filters.http.ext_proc\n"
        return config.replace(name, f"{name}{' ' * 20}disabled: true\n")

    with ExitStack() as stack:
        (routes := folder() / "routes.toml").write_text(_routes())
        server = stack.enter_context(Server(routes_file=routes, **DEFAULTS))
        secure, plain = map(stack.enter_context, (as_the_providers(_Upstream()), _Upstream()))
        models, auth = [deployment(plain, _MODEL, f"anthropic/{_MODEL}")], "operators.auth"
        gateways = [envoy(folder(), server, secure, edit=one) for one in (by_header, without_us)]
        gateways += (
            litellm(folder(), plain, models, server, handler, _OPERATORS_CODE, custom_auth=auth)
            for handler in ("ibex_context.integrations.litellm.handler", None)
        )
        urls = list(map(stack.enter_context, gateways))
        client = stack.enter_context(Client(server.addr, timeout=PATIENCE))
        rows = [_row(client, urls, routes, name, size) for size in (3, 250) for name in _FEATURES]
    header = ["feature", "body, KB", "library", "RPC", "Envoy", "LiteLLM", "command"]
    table("Milliseconds", header, rows)


def _routes() -> str:
    notes = ", ".join(f"{{ content = {json.dumps(one['content'])} }}" for one in _NOTES)
    text = '[default]\ndirective = "Be brief."\nuser_id = "ana"\n'
    for name, options in _FEATURES.items():
        values = {key: f"[{notes}]" if key == "memories" else n for key, n in options.items()}
        text += f"[routes.{name}]\n" + "".join(f"{key} = {n}\n" for key, n in values.items())
    return text


def _row(client: Client, urls: list[str], routes: Path, name: str, size: int) -> list[object]:
    def through(url: str) -> Callable[[bytes], None]:
        def send(body: bytes) -> None:
            headers = [("x-route", name), ("x-options", json.dumps(_FEATURES[name]))]
            assert post(url, "/v1/messages", body, headers)[0] == 200

        return send

    rng = random.Random(f"{name} {size}")
    steps = workload.agent_steps(rng, size + _TURNS)
    for at in range(5, len(steps), 6):
        steps[at] = Step("Done.", user=workload.prose(rng, 200))
    fields = {"system": workload.prose(rng, 6000), "tools": 20, "cache_control": MARK}
    bodies = [body_of(_API, name, steps[: size + n], **fields) for n in range(_TURNS)]
    bodies = [json.dumps(body).encode() for body in bodies]
    options = {"api": _API, "directive": "Be brief.", "user_id": "ana", **_FEATURES[name]}
    options["memories"] = [ScoredMemory("", one["content"]) for one in options.get("memories", ())]
    contestants = {
        "library": lambda body: workload.assembler().prepare(body, **options),
        "RPC": lambda body: client.prepare(body, **options),
        **{url: through(url) for url in urls},
    }
    own, rpc, *gateways = map(median, interleave(contestants, bodies).values())
    flags = "prepare", "--api", _API, "--route", name
    command = {"": lambda body: run_cli(*flags, stdin=body, routes_file=routes).check_returncode()}
    times = own, rpc, gateways[0] - gateways[1], gateways[2] - gateways[3]
    times += (median(interleave(command, bodies[:3])[""]),)
    return [name, len(bodies[_TURNS // 2]) // 1000, *(f"{1000 * one:.1f}" for one in times)]
