"""A provider on loopback that speaks all three APIs, and enforces a window and their rules.

It plays an agent: each request gets one more tool call, whose number the test chooses by the
`STEP n` in the newest result. After `steps` of them it answers "Done."
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.provider_rules import items_of, problems, strings, text_tokens

_API_OF_PATH = {
    "/v1/chat/completions": "openai_chat",
    "/v1/responses": "openai_responses",
    "/v1/messages": "anthropic_messages",
}
_BINDING_BETA = "thinking-binding-controls-2026-08-01"


class Provider:
    def __init__(self, window, steps):
        self.window, self.steps = window, steps
        self.requests = []  # (headers, body), of those that it accepted

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def objections(self, api, headers, body):
        found = problems(api, body, check_types=False)
        if text_tokens(body) > self.window:
            found.append("the prompt is too long")
        if "block_binding" in body.get("thinking", {}):
            found += ["a beta is missing"] * (
                _BINDING_BETA not in headers.get("anthropic-beta", "")
            )
        return found


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        provider, api = self.server.provider, _API_OF_PATH[self.path.partition("?")[0]]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if found := provider.objections(api, self.headers, body):
            error = {"type": "invalid_request_error", "message": "; ".join(found)}
            return self._send(
                400, "application/json", json.dumps({"type": "error", "error": error})
            )
        provider.requests.append((self.headers, body))
        seen = re.findall(r"STEP (\d+)", " ".join(text for _, text in strings(items_of(api, body))))
        step = max(map(int, seen), default=0) + 1
        whole, events = _REPLIES[api](body["model"], step if step <= provider.steps else None)
        if not body.get("stream"):
            return self._send(200, "application/json", json.dumps(whole))
        names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
        lines = [f"{name}data: {json.dumps(e)}\n\n" for name, e in zip(names, events, strict=True)]
        ending = "data: [DONE]\n\n" * (api == "openai_chat")
        return self._send(200, "text/event-stream", "".join(lines) + ending)

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", len(text.encode()))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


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


def _anthropic(model, step):
    call = {"type": "tool_use", "id": f"toolu_{step}", "name": "tool_0", "input": {}}
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    content = [thinking, call] if step else [{"type": "text", "text": "Done."}]
    stop = {"stop_reason": "tool_use" if step else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": 1, "output_tokens": 1}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "usage": usage}
    events = [{"type": "message_start", "message": head | {"content": []}}]
    for index, block in enumerate(content):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return head | stop | {"content": content}, events


_REPLIES = {"openai_chat": _chat, "openai_responses": _responses, "anthropic_messages": _anthropic}
