"""A provider on loopback that speaks all five APIs, and enforces a window and their rules.

It plays an agent: each request gets one more tool call, whose number the test chooses by the
`STEP n` in the newest result. After `steps` of them it answers "Done."
"""

import json
import re
from itertools import count

from tests.support.claude_state import Rejected, Threads, new_signature, thinking_kept
from tests.support.dialects import item_from_anthropic, to_anthropic
from tests.support.http_server import HttpServer, route
from tests.support.provider_rules import items_of, problems, strings, text_tokens

_MODEL_FIELDS = "additionalModelRequestFields"
# It passes for an embedding, or a text completion.
_OTHER_REPLY = {
    "data": [{"object": "embedding", "index": 0, "embedding": [1.0]}],
    "choices": [{"index": 0, "text": "Done.", "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    "id": "1",
    "object": "list",
    "created": 1,
    "model": "m",
}


class Provider(HttpServer):
    def __init__(self, window, steps):
        self.window, self.steps = window, steps
        self.requests = []  # (headers, body), of those that it accepted
        self.thinking_kept = []  # for each of those on Anthropic's API or Converse
        self.other_calls = []
        self._threads, self._ids = Threads(), count(1)

    def answer(self, path, headers, data):
        api, model = route(path)
        if path == "/v1/messages/count_tokens" and b'"thinking"' in data:
            return self._count(json.loads(data), headers.get("anthropic-beta", ""))
        if not api or "count-tokens" in path:
            self.other_calls.append((path, data))
            return 200, "application/json", json.dumps(_OTHER_REPLY).encode()
        body = json.loads(data) | ({"model": model} if model else {})
        betas = headers.get("anthropic-beta", "")
        if path.startswith("/model/"):  # Bedrock
            betas = ",".join(body.get(_MODEL_FIELDS, body).get("anthropic_beta", []))
        try:
            whole, events = self._reply(api, body, betas)
        except Rejected as why:
            error = {"type": "invalid_request_error", "code": 400, "message": str(why)}
            reply = {"type": "error", "error": error, "message": str(why)}
            return 400, "application/json", json.dumps(reply).encode()
        self.requests.append((headers, body))
        self.last_api = api
        if not (body.get("stream") or ":stream" in path):
            return 200, "application/json", json.dumps(whole).encode()
        names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
        lines = [f"{name}data: {json.dumps(e)}\n\n" for name, e in zip(names, events, strict=True)]
        ending = "data: [DONE]\n\n" * (api == "openai_chat")
        return 200, "text/event-stream", ("".join(lines) + ending).encode()

    def _count(self, body, betas):
        try:
            thinking_kept(body, betas)
        except Rejected as why:
            return 400, "application/json", json.dumps({"message": str(why)}).encode()
        return 200, "application/json", json.dumps({"input_tokens": text_tokens(body)}).encode()

    def _reply(self, api, body, betas):
        if "broken" in body["model"]:
            raise Rejected("this model is out of order")
        body = self._threads.whole(body, betas)
        found = problems(api, body, check_types=False)
        found += ["the prompt is too long"] * (text_tokens(body) > self.window)
        if found:
            raise Rejected("; ".join(found))
        seen = re.findall(r"STEP (\d+)", " ".join(text for _, text in strings(items_of(api, body))))
        step = max(map(int, seen), default=0) + 1
        step = step if step <= self.steps else None
        if api == "bedrock_converse":
            claudes = to_anthropic(api, body) | body.get(_MODEL_FIELDS, {})
            self.thinking_kept.append(thinking_kept(claudes, betas))
            return _converse(claudes, betas, step), []
        if api != "anthropic_messages":
            return _REPLIES[api](body["model"], step)
        self.thinking_kept.append(thinking_kept(body, betas))
        whole, events = _anthropic(body, betas, step, f"msg_{next(self._ids)}")
        if "thread" in body:
            self._threads.store(body, betas, whole)
        return whole, events


def _chat(model, step):
    call = {
        "id": f"call_{step}",
        "type": "function",
        "function": {"name": "tool_0", "arguments": "{}"},
    }
    message = {"role": "assistant", **({"tool_calls": [call]} if step else {"content": "Done."})}
    delta = message | ({"tool_calls": [call | {"index": 0}]} if step else {})
    reason = "tool_calls" if step else "stop"
    head = {"id": "chatcmpl-1", "created": 1, "model": model}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    choice = {"index": 0, "message": message, "finish_reason": reason}
    chunks = [{"delta": delta, "finish_reason": None}, {"delta": {}, "finish_reason": reason}]
    return head | {"object": "chat.completion", "choices": [choice], "usage": usage}, [
        head | {"object": "chat.completion.chunk", "choices": [{"index": 0, **chunk}]}
        for chunk in chunks
    ]


def _responses(model, step):
    call = {"type": "function_call", "call_id": f"call_{step}", "name": "tool_0", "arguments": "{}"}
    text = {"type": "output_text", "text": "Done.", "annotations": []}
    said = {"type": "message", "role": "assistant", "content": [text]}
    item = (call if step else said) | {"id": f"item_{step}", "status": "completed"}
    whole = {"id": "resp_1", "object": "response", "created_at": 1, "model": model, "tools": []}
    whole |= {"status": "completed", "output": [item], "parallel_tool_calls": True}
    whole |= {
        "tool_choice": "auto",
        "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2},
    }
    events = [
        {"type": "response.created", "response": whole | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def _anthropic(body, betas, step, message_id):
    call = {"type": "tool_use", "id": f"toolu_{step}", "name": "tool_0", "input": {}}
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": new_signature(body, betas)}
    content = [thinking, call] if step else [{"type": "text", "text": "Done."}]
    stop = {"stop_reason": "tool_use" if step else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": 1, "output_tokens": 1}
    head = {
        "id": message_id,
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "usage": usage,
    }
    events = [{"type": "message_start", "message": head | {"content": []}}]
    for index, block in enumerate(content):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return head | stop | {"content": content}, events


def _gemini(_, step):
    """Two calls at once, with no ids. Only the first is signed."""
    first, second = ({"functionCall": {"name": f"tool_{n}", "args": {}}} for n in range(2))
    parts = [first | {"thoughtSignature": "c2ln"}, second] if step else [{"text": "Done."}]
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2}
    whole = {"candidates": [candidate], "usageMetadata": usage}
    return whole, [whole]


def _converse(body, betas, step):
    """Two calls at once. Only Claude thinks."""
    thinking, call = _anthropic(body, betas, step or 1, "")[0]["content"]
    calls = [call, call | {"id": f"{call['id']}b", "name": "tool_1"}]
    first = thinking if "claude" in body["model"] else {"type": "text", "text": "Checking."}
    said = {"role": "assistant", "content": [first, *calls] if step else "Done."}
    return {
        "output": {"message": item_from_anthropic("bedrock_converse", said)},
        "stopReason": "tool_use" if step else "end_turn",
        "usage": {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2},
        "metrics": {"latencyMs": 1},
    }


_REPLIES = {"openai_chat": _chat, "openai_responses": _responses, "gemini": _gemini}
