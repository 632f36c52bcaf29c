"""What Anthropic checks across requests: threads, and thinking that is bound to its history."""

import hashlib
import json
import re

from tests.support.provider_rules import blocks, unmarked

BINDING_BETA = "thinking-binding-controls-2026-08-01"


class Rejected(Exception):  # noqa: N818
    pass


class Threads:
    def __init__(self):
        self._stored = {}

    def whole(self, body, betas):
        """The request with all that its thread holds."""
        if body.get("thread", {}).get("type") != "continue":
            return body
        if body.keys() & {"system", "tools"}:
            raise Rejected("a thread's system prompt and tools are set when it is created")
        stored, settings = self._stored[body["thread"]["previous_message_id"]]
        if settings != _settings(body, betas):
            raise Rejected("the request's settings differ from its thread's")
        return stored | body | {"messages": unmarked(stored["messages"]) + body["messages"]}

    def store(self, whole, betas, reply):
        turn = {"role": "assistant", "content": reply["content"]}
        stored = whole | {"messages": [*whole["messages"], turn]}
        self._stored[reply["id"]] = stored, _settings(whole, betas)


def _settings(body, betas):
    return body.get("thinking"), body.get("cache_control"), betas


def signature(body, before=None):
    """A digest of the history that the body's messages make, or the first `before` of them."""

    def read(content):
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        return [part for part in unmarked(parts) if part["type"] != "thinking"]

    history = [read(message["content"]) for message in body["messages"][:before]]
    system = read(body.get("system", []))
    system = [one for one in system if not one["text"].startswith("x-anthropic-billing-header")]
    prompt = [unmarked(body.get("tools")), system, history]
    return hashlib.sha256(json.dumps(prompt, sort_keys=True).encode()).hexdigest()[:32]


def new_signature(body, betas):
    """For a reply's thinking: its history, and that of the last block that the model read."""
    return signature(body) + "".join(one[:32] for one in _thinking_read(body, betas)[-1:])


def thinking_kept(body, betas):
    """How many of its thinking blocks the model will read."""
    return len(_thinking_read(body, betas))


def _thinking_read(body, betas):
    """Each block is checked against its own record. Any may be the first that is read."""
    thinking = body.get("thinking", {})
    if (binding := thinking.get("block_binding")) and BINDING_BETA not in betas:
        raise Rejected("a beta is missing")
    if binding and thinking["type"] in ("disabled", "between_tools"):
        raise Rejected("block_binding needs thinking to be on")
    read, binds = [], re.search(r"-5-[1-9]\b", body["model"])
    for index, message in enumerate(body["messages"]):
        for sign in (one["signature"] for one in blocks(message) if one["type"] == "thinking"):
            follows = not read or sign[32:] == read[-1][:32]
            if not binds or (follows and sign[:32] == signature(body, index)):
                read.append(sign)
            elif binding != {"prefix_mismatch_behavior": "drop_block"}:
                raise Rejected("a thinking block does not match its history")
    return read
