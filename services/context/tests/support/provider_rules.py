"""What each provider answers with an HTTP 400. It shares no code with the service.

Shapes come from the types in the providers' SDKs and botocore, and most rules from the providers'
documentation. These come only from second-hand reports:

- Gemini needs one response for each call, no text part after a response, and no system instruction
  with cached content. It reads only a Chat body's last system message.
- Gemma 3 on Google's API and Mixtral on Converse take no system message.
- ChatGPT's backend takes no explicit breakpoint.
- A paused Claude turn must resume with the same settings.
- Converse needs a user first, calls and results in pairs, no blank text, and on Llama and Mistral
  no text after a result.
"""

import json
import re
from itertools import pairwise

from tests.support import cloud_rules
from tests.support.counting import count_tokens
from tests.support.dialects import DIALECTS, to_anthropic
from tests.support.sdk_types import ITEM_TYPES, conforms

ARRAY = {
    "openai_chat": "messages",
    "openai_responses": "input",
    "anthropic_messages": "messages",
    "gemini": "contents",
    "bedrock_converse": "messages",
}
APIS = list(ARRAY)
TYPED_APIS = [api for api in APIS if api not in DIALECTS]
"""Those whose content is a string, or parts that have a `type`."""


def items_of(api, body):
    items = body.get(ARRAY[api], [])
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def blocks(message):
    content = message.get("content")
    return content if isinstance(content, list) else []


def strings(value, key=None):
    """Every string in a JSON value, with the key that it is under."""
    if isinstance(value, dict):
        for name, field in value.items():
            yield from strings(field, name)
    elif isinstance(value, list):
        for item in value:
            yield from strings(item, key)
    elif isinstance(value, str):
        yield key, value


def unmarked(value):
    """Without Claude's cache marks."""
    if isinstance(value, dict):
        return {key: unmarked(field) for key, field in value.items() if key != "cache_control"}
    return list(map(unmarked, value)) if isinstance(value, list) else value


def text_tokens(body):
    """A floor on any provider's bill: the prose and the calls' arguments alone."""
    prose = ("content", "text", "output", "arguments", "system", "instructions", "description")
    return sum(count_tokens([text for key, text in strings(body) if key in prose], "o200k_base"))


def problems(api, body, *, check_types=True):
    items = items_of(api, body)
    found = list(_RULES[api](body, items))
    if api == "bedrock_converse" and not found:
        return problems("anthropic_messages", to_anthropic(api, body), check_types=False)
    if api in DIALECTS:
        return found
    for index, item in enumerate(items):
        if check_types and not conforms(item, ITEM_TYPES[api]):
            found.append(f"item {index} is not of the SDK's type")
        if item.get("content") in ("", []) and not item.get("tool_calls"):
            found.append(f"item {index} is empty")
        if any(not block["text"].strip() for block in blocks(item) if "text" in block):
            found.append(f"item {index} has blank text")
    for key, text in strings(items):
        if key == "arguments":
            try:
                json.loads(text)
            except ValueError:
                found.append("arguments are not JSON")
    return found


def alternates(items):
    """As strict chat templates demand: a user speaks first, and then only after the assistant."""
    roles = [item.get("role") for item in items if item.get("role") not in ("system", "developer")]
    return roles[:1] == ["user"] and all(
        a == "assistant" for a, b in pairwise(roles) if b == "user"
    )


def _chat(body, messages):
    yield from _claudes_marks(body)
    if any("cache_control" in json.dumps(blocks(m)) for m in messages if m["role"] == "tool"):
        yield "a breakpoint is inside a tool result"
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield "a result has no call just before it"
            waiting.discard(message["tool_call_id"])
        else:
            if waiting:
                yield "a call has no result"
            waiting = {call["id"] for call in message.get("tool_calls") or ()}
    if waiting:
        yield "a call has no result"


def _responses(_, items):
    waiting, ids = set(), {item.get("id") for item in items}
    for item, following in zip(items, [*items[1:], {}], strict=False):
        kind = item.get("type", "")
        if kind.endswith("_call_output"):
            if item["call_id"] not in waiting:
                yield "a result has no call"
            waiting.discard(item["call_id"])
        elif "call_id" in item:
            waiting.add(item["call_id"])
        # The generated conversations give a reasoning item the id of the item after it.
        elif kind == "reasoning" and following.get("id") != item["id"].removeprefix("rs_"):
            yield "a reasoning item has lost the item that followed it"
        # They give a message the id of the reasoning that it was made with, too.
        if item.get("id", "").startswith("msg_rs_") and item["id"][4:] not in ids:
            yield "a message has lost its reasoning item"
    if waiting:
        yield "a call has no result"


def _anthropic(body, messages):
    if messages and messages[0]["role"] != "user":
        yield "the first message is not the user's"
    if "x-anthropic-billing-header" in json.dumps(body.get("system")):
        first = body["system"][0]
        if not (isinstance(first, dict) and first["text"].startswith("x-anthropic-billing-header")):
            yield "the billing header is not first"
    yield from _claudes_marks(body)
    yield from _citations(messages)
    waiting, on_server, by_code = set(), set(), set()
    for message in messages:
        if message["role"] == "system":
            continue
        kinds = [block["type"] for block in blocks(message)]
        results = [b["tool_use_id"] for b in blocks(message) if b["type"] == "tool_result"]
        if set(results) != waiting:
            yield "calls and results do not match"
        if set(kinds[: len(results)]) - {"tool_result"}:
            yield "results are not first in their message"
        if results and len(kinds) > len(results) and (on_server or by_code & set(results)):
            yield "text follows results that the provider is waiting for"
        waiting = {b["id"] for b in blocks(message) if b["type"] == "tool_use"}
        by_code |= {
            b["id"] for b in blocks(message) if "tool_id" in b.get("caller", {}) and "id" in b
        }
        for block in blocks(message):
            if block["type"] == "server_tool_use":
                on_server.add(block["id"])
            elif block["type"].endswith("_tool_result"):
                if block["tool_use_id"] not in on_server:
                    yield "a server tool's result has no call"
                on_server.discard(block["tool_use_id"])
            elif block["type"] == "tool_result":
                yield from _in_a_result(block)
    is_paused = messages and bool(blocks(messages[-1])) and "tool_use_id" in blocks(messages[-1])[0]
    if waiting or (on_server and not is_paused):
        yield "a call has no result"


def _in_a_result(result):
    kinds = [block["type"] for block in blocks(result)]
    if "cache_control" in json.dumps(blocks(result)):
        yield "a breakpoint is inside a tool result"
    if result.get("toolset_name") == "browser" and kinds != ["browser_state"]:
        yield "a browser's result must be its state alone"
    if "text" in kinds and {"search_result", "tool_reference"} & set(kinds):
        yield "text is beside a search result or a tool reference"


def _citations(messages):
    sources = []
    for block in (block for message in messages for block in blocks(message)):
        sources += [
            one["source"] for one in [block, *blocks(block)] if one["type"] == "search_result"
        ]
        for citation in block.get("citations") or () if block["type"] == "text" else ():
            at = citation["search_result_index"]
            if sources[at : at + 1] != [citation["source"]]:
                yield "a citation has lost its search result"


def _claudes_marks(body):
    if json.dumps(body).count('"cache_control": {') > 4:
        yield "there are more than four breakpoints"
    in_order = [body.get(key) for key in ("tools", "system", "messages")]
    lives = re.findall(r'"ephemeral"(, "ttl": "1h")?', json.dumps(in_order))
    if lives != sorted(lives, reverse=True):
        yield "a breakpoint outlives an earlier one"


_RULES = {
    "openai_chat": _chat,
    "openai_responses": _responses,
    "anthropic_messages": _anthropic,
    "gemini": cloud_rules.gemini,
    "bedrock_converse": cloud_rules.converse,
}
