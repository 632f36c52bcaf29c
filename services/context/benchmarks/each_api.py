"""The next turn of a trimmed 1 MB conversation on each API, in the form that its agents send.

The JSON is compact, with `<` and `>` escaped as Go does.
"""

import json
import random
from dataclasses import replace
from statistics import median

from benchmarks import workload
from benchmarks.measuring import OURS, caller, interleave, table, versions
from ibex.context.v1 import context_pb2 as pb
from tests.support.conversations import MODELS, Step, body_of

_TURNS, _ORGS, _BODY_BYTES = 60, 3, 1_000_000
_REMINDER = "<system-reminder>Keep the to-do list up to date.</system-reminder>"
_RELEASED_APIS = ("openai_chat", "openai_responses", "anthropic_messages")


def main() -> None:
    steps = workload.agent_steps(random.Random(0), 500)
    first = workload.steps_to_fill(steps, _BODY_BYTES) - _TURNS // 2
    with versions() as starts, starts[OURS]() as server, starts["last release"]() as released:
        calls = {"ours": caller(server, "PrepareChat"), "old": caller(released, "PrepareChat")}
        texts = {api: [_text(api, steps[: first + n]) for n in range(_TURNS)] for api in MODELS}
        turns = [
            {api: _request(api, texts[api][turn], str(org)) for api in MODELS}
            for org in range(_ORGS)
            for turn in range(_TURNS)
        ]
        pairs = [("ours", api) for api in MODELS] + [("old", api) for api in _RELEASED_APIS]
        contestants = {
            f"{who} {api}": lambda turn, who=who, api=api: calls[who](turn[api])
            for who, api in pairs
        }
        times = {name: median(seconds) for name, seconds in interleave(contestants, turns).items()}
    rows = []
    for api in MODELS:
        ours, old = times[f"ours {api}"], times.get(f"old {api}")
        ratios = f"{ours / times['ours openai_chat']:.2f}", f"{old / ours:.2f}" if old else ""
        rows.append([api, f"{1000 * ours:.1f}", *ratios])
    table("PrepareChat", ["API", "next turn, ms", "/ Chat's", "last release / ours"], rows)


def _request(api: str, text: str, org: str) -> bytes:
    fields = {"model": MODELS[api], "directive": "Be brief.", "max_input_tokens": 120_000}
    return pb.PrepareChatRequest(api=api, body=text, org_id=org, **fields).SerializeToString()


def _text(api: str, steps: list[Step]) -> str:
    if api == "openai_responses":
        steps = [replace(step, thinking="Encrypted.") for step in steps]
    elif api == "anthropic_messages":
        steps = [replace(step, user=_REMINDER) for step in steps]
    body = body_of(api, "Fix the export.", steps, tools=10)
    if api == "anthropic_messages":
        for message in body["messages"][-3::2]:
            message["content"][-1]["cache_control"] = {"type": "ephemeral"}
    elif api == "gemini":
        for result in _under("functionResponse", body["contents"], "parts"):
            result["response"] = {"stdout": result["response"].popitem()[1], "exit": 0}
    elif api == "bedrock_converse":
        for result in _under("toolResult", body["messages"], "content"):
            result["content"] = [{"json": {"stdout": result["content"][0]["text"], "exit": 0}}]
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    return text.replace("<", r"\u003c").replace(">", r"\u003e")


def _under(key: str, items: list[dict], parts_key: str) -> list[dict]:
    return [part[key] for item in items for part in item[parts_key] if key in part]
