"""A provider that has a coding agent read files until it has seen enough, within a real window."""

import json
import re
from itertools import count
from typing import NamedTuple

from tests.support.http_server import HttpServer, route
from tests.support.provider_rules import items_of, strings, text_tokens

DONE, ERRAND = "All parts are read.", "Count the parts for me."
_ASKS_FOR_A_SUMMARY = re.compile("detailed summary|<conversation>|state_snapshot")
_SHELLS = ("Bash", "bash", "run_shell_command", "exec")


class Request(NamedTuple):
    kind: str
    """`step`, `summary`, `side` for such as a title, `errand` for a sub-agent, or `too long`."""
    api: str
    path: str
    body: dict
    tokens: int

    @property
    def parts(self):
        """The files whose text it has."""
        return set(re.findall(r"START OF PART (\d+)", json.dumps(self.body)))


class ScriptedProvider(HttpServer):
    def __init__(self, window, parts, parts_a_step, prompts, first_calls=()):
        """It hands back to the user until they have sent so many `prompts`.

        `first_calls` are the tools that it calls first, one on each step, and their arguments.
        """
        self._first_calls = list(first_calls)
        self._pauses = [parts * n // prompts for n in range(1, prompts)]
        self._window, self._at_once, self._unread = window, parts_a_step, list(range(parts))
        self._ids, self.requests, self.other_paths = count(1), [], []

    def answer(self, path, headers, data):
        api, _ = route(path)
        if not api:
            self.other_paths.append(path)
            tokens = text_tokens(json.loads(data or "{}"))
            counts = {"input_tokens": tokens, "totalTokens": tokens, "models": [], "data": []}
            counts["output"] = "The web has nothing."
            return 200, "application/json", json.dumps(counts).encode()
        body = json.loads(data)
        tokens, shell = text_tokens(body), _shell_of(body)
        kind = "too long" if tokens > self._window else _kind_of(api, body, shell)
        self.requests.append(Request(kind, api, path, body, tokens))
        if kind == "too long":
            message = f"prompt is too long: {tokens} tokens > {self._window} maximum"
            return 400, "application/json", json.dumps({"error": {"message": message}}).encode()
        text, calls = {"summary": _SUMMARY, "side": _SIDE}.get(kind, DONE), []
        if kind == "step" and self._first_calls:
            text, calls = "Asking.", [(f"call_{next(self._ids)}", *self._first_calls.pop(0))]
        elif kind == "step" and self._pauses and self._unread[0] >= self._pauses[0]:
            text = f"Shall I go on from {self._pauses.pop(0)}?"
        elif kind == "step" and self._unread:
            text, numbers = "Reading on.", self._unread[: self._at_once]
            del self._unread[: self._at_once]
            calls = [(f"call_{next(self._ids)}", shell, _command(shell, n)) for n in numbers]
        events = _EVENTS[api](body | {"id": next(self._ids)}, text, calls, tokens)
        self.complete(events, body, headers)
        if not (body.get("stream") or ":stream" in path):
            return 200, "application/json", json.dumps(events[-1]).encode()
        names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
        lines = (f"{name}data: {json.dumps(e)}\n\n" for name, e in zip(names, events, strict=True))
        return 200, "text/event-stream", "".join(lines).encode()

    def complete(self, events, body, headers):
        """For a subclass to add to."""


_SUMMARY = "<summary><state_snapshot>Some parts are read. Read the rest.</state_snapshot></summary>"
_SIDE = json.dumps({"title": "Parts", "next_speaker": "model", "unproductive_state_confidence": 0})


def _shell_of(body):
    names = set(re.findall(r'"name": "(\w+)"', json.dumps([body.get("tools"), body.get("input")])))
    return next((name for name in _SHELLS if name in names), None)


def _kind_of(api, body, shell):
    last = [item for item in items_of(api, body) if item.get("role") != "system"][-1]
    texts = [text for key, text in strings(last) if key in ("text", "content", "type")]
    # Once it has compacted, an agent's message has our summary and no file.
    own = (text for text in texts if "START OF PART" in text or "Some parts" not in text)
    asks = "START OF PART" in json.dumps(body) and any(map(_ASKS_FOR_A_SUMMARY.search, own))
    if asks or last.get("type") == "compaction_trigger":
        return "summary"
    if ERRAND in json.dumps(body) and "Read every part" not in json.dumps(body):
        return "errand"
    return "step" if shell else "side"


def _command(shell, number):
    command = f"cat part_{number}.txt"
    if shell == "exec":  # Codex's takes JavaScript
        return f'text((await tools.exec_command({{cmd: "{command}"}})).output)'
    return {"command": command, "description": "Read"}


def _anthropic(body, text, calls, tokens):
    usage = {"input_tokens": tokens, "output_tokens": 10}
    head = {"id": f"msg_{body['id']}", "type": "message", "role": "assistant", "usage": usage}
    events = [{"type": "message_start", "message": head | {"model": body["model"], "content": []}}]
    blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": text})]
    for call_id, name, arguments in calls:
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, delta))
    for index, (block, delta) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    if not body.get("stream"):
        return [head | stop | {"model": body["model"], "content": [{"type": "text", "text": text}]}]
    return [
        *events,
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(body, text, calls, tokens):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    items = [
        {"type": "message", "id": f"msg_{body['id']}", "role": "assistant", "content": content}
    ]
    if body["input"][-1].get("type") == "compaction_trigger":
        items = [{"type": "compaction", "encrypted_content": "c3VtbWFyeQ=="}]
    for call_id, name, arguments in calls:
        call = {"call_id": call_id, "name": name, "input": arguments}
        call |= {"type": "custom_tool_call", "id": f"ctc_{call_id}"}
        if isinstance(arguments, dict):
            call |= {"type": "function_call", "arguments": json.dumps(call.pop("input"))}
            call["namespace"] = "collaboration"
        items.append(call)
    usage = {"input_tokens": tokens, "output_tokens": 10, "total_tokens": tokens + 10}
    whole = {"id": f"resp_{body['id']}", "output": items, "usage": usage}
    done = [
        {"type": "response.output_item.done", "output_index": n, "item": one}
        for n, one in enumerate(items)
    ]
    start = {"type": "response.created", "response": {"id": whole["id"]}}
    return [start, *done, {"type": "response.completed", "response": whole}]


def _gemini(_, text, calls, tokens):
    parts = [{"functionCall": {"name": name, "args": args}} for _, name, args in calls]
    content = {"role": "model", "parts": [{"text": text}, *parts]}
    usage = {"promptTokenCount": tokens, "candidatesTokenCount": 10, "totalTokenCount": tokens + 10}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}]


_EVENTS = {"anthropic_messages": _anthropic, "openai_responses": _responses, "gemini": _gemini}
