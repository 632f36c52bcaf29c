"""A provider's own books: its prompt cache and its bill, with no code of the service's."""

import gzip
import json
import re
import time
from itertools import accumulate

import brotli
import pyzstd

from tests.support.counting import count_tokens
from tests.support.http_server import HttpServer, route
from tests.support.provider_rules import strings, unmarked

# Dollars for a million tokens of input, cache reads, cache writes and output.
PRICES = {
    "claude-sonnet-4-6": (3, 0.3, 3.75, 15),
    "gpt-5": (1.25, 0.125, 1.25, 10),
}
_NOT_READ = ("type", "id", "tool_use_id", "tool_call_id", "signature")


class Books:
    """Claude's cache is read up to an earlier mark, 20 blocks back. OpenAI's takes any prefix."""

    def __init__(self, prices=PRICES, clock=time.time):
        self.dollars, self._prices, self._clock, self._expiry = 0, prices, clock, {}

    def bill(self, api, body, output=40):
        """Returns the usage, in the API's own spelling."""
        is_claude, now = api == "anthropic_messages", self._clock()
        blocks = _blocks(body)
        texts = [
            " ".join(t for key, t in strings(unmarked(b)) if key not in _NOT_READ) for b in blocks
        ]
        factor = 1.2 if is_claude else 1
        ends = list(accumulate(round(factor * n) + 3 for n in count_tokens(texts, "o200k_base")))
        keys = list(accumulate(texts, lambda key, text: hash((key, text)), initial=body["model"]))[
            1:
        ]
        marks = [at for at, one in enumerate(blocks) if "cache_control" in one or not is_claude]
        marks += [len(blocks) - 1] * ("cache_control" in body)
        near = {at for mark in marks for at in range(max(0, mark - 20), mark + 1)}
        hits = [at for at in near if self._expiry.get(keys[at], 0) > now]
        read = max((ends[at] for at in hits), default=0)
        stored = [at for at in marks if ends[at] >= 1024]
        self._expiry |= {keys[at]: now + 300 for at in stored + hits}
        written = max((ends[at] for at in stored), default=read) - read if is_claude else 0
        counts = ends[-1] - read - written, read, written, output
        self.dollars += (
            sum(n * p for n, p in zip(counts, self._prices[body["model"]], strict=True)) / 1e6
        )
        if is_claude:
            names = "input_tokens cache_read_input_tokens cache_creation_input_tokens output_tokens"
            return dict(zip(names.split(), counts, strict=True))
        usage = {"prompt_tokens": ends[-1], "prompt_tokens_details": {"cached_tokens": read}}
        return usage | {"completion_tokens": output, "total_tokens": ends[-1] + output}


def _blocks(body):
    def parts(content):
        return content if isinstance(content, list) else [{"text": content or ""}]

    blocks = [*body.get("tools", ()), *parts(body.get("system", []))]
    for message in body["messages"]:
        blocks += [*parts(message.get("content")), *message.get("tool_calls", ())]
    return [b for b in blocks if not str(b.get("text")).startswith("x-anthropic-billing-header")]


class BillingProvider(HttpServer):
    """It answers "Done.", in the first encoding that is asked for, and cuts streams anywhere."""

    def __init__(self):
        self.books, self.between_chunks = Books(), lambda: None

    def answer(self, path, headers, data):
        api, body = route(path)[0], json.loads(data)
        whole, events = (_claudes if api == "anthropic_messages" else _chats)(
            body, self.books.bill(api, body)
        )
        kind, text = "application/json", json.dumps(whole)
        if body.get("stream"):
            names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
            lines = (
                f"{name}data: {json.dumps(e)}\n\n" for name, e in zip(names, events, strict=True)
            )
            kind, text = (
                "text/event-stream",
                "".join(lines) + "data: [DONE]\n\n" * ("choices" in whole),
            )
        asked = re.search("gzip|br|zstd", headers.get("accept-encoding", ""))
        self.sent = _PACKERS[asked[0]](text.encode()) if asked else text.encode()
        encoding = {"Content-Encoding": asked[0]} if asked else {}
        return (
            200,
            {"Content-Type": kind, **encoding},
            self._chunks(self.sent) if body.get("stream") else self.sent,
        )

    def _chunks(self, data):
        for start in range(0, len(data), 97):
            yield data[start : start + 97]
            self.between_chunks()


def _claudes(body, usage):
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
    block, stop = {"type": "text", "text": "Done."}, {"stop_reason": "end_turn"}
    delta = {"type": "text_delta", "text": 'Done. "usage": {"input_tokens": 1}'}
    start = head | {"content": [], "usage": usage | {"output_tokens": 1}}
    return head | stop | {"content": [block], "usage": usage}, [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": block | {"text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": stop,
            "usage": {"output_tokens": usage["output_tokens"]},
        },
        {"type": "message_stop"},
    ]


def _chats(body, usage):
    head, message = (
        {"id": "1", "created": 1, "model": body["model"]},
        {"role": "assistant", "content": "Done."},
    )
    choice, chunk = (
        {"index": 0, "finish_reason": "stop"},
        head | {"object": "chat.completion.chunk"},
    )
    events = [chunk | {"choices": [choice | {"delta": message}], "usage": None}]
    events += [chunk | {"choices": [], "usage": usage}] * ("stream_options" in body)
    return head | {
        "object": "chat.completion",
        "choices": [choice | {"message": message}],
        "usage": usage,
    }, events


_PACKERS = {"gzip": gzip.compress, "br": brotli.compress, "zstd": pyzstd.compress}
