"""Short ways to write messages and parts, and the memories that tests add to them."""

import json

from ibex_context import ContextFormatter, FormatRequest, PackedMemories, ScoredMemory

MEMORIES = [ScoredMemory("m1", "Likes tea.")]
_REQUEST = FormatRequest(memories=PackedMemories(MEMORIES), nonce="N")
M = ContextFormatter().format(_REQUEST).assembled_context
MARK, LONG_MARK = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}


def say(role, content, **extras):
    return {"role": role, "content": content, **extras}


def text(words, kind="text", **extras):
    return {"type": kind, "text": words, **extras}


def words(count, word="word"):
    return " ".join([word] * count)


def use(call_id, kind="tool_use", **extras):
    return {"type": kind, "id": call_id, "name": "f", "input": {}, **extras}


def result(call_id, content, kind="tool_result", **extras):
    return {"type": kind, "tool_use_id": call_id, "content": content, **extras}


def exchange(call_id, content, **extras):
    return [say("assistant", [use(call_id)]), say("user", [result(call_id, content, **extras)])]


def has(body, part):
    return json.dumps(part) in json.dumps(body)
