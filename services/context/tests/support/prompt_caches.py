"""Each provider's prompt cache, by its documented matching rule.

It shares no code with the service. A request is a list of blocks, in which string content is
the same as a single text part.
"""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from os.path import commonprefix

from tests.support.counting import count_tokens
from tests.support.dialects import DIALECTS, to_anthropic
from tests.support.provider_rules import items_of, strings

_MARKS = ("cache_control", "prompt_cache_breakpoint")
_SHORTEST = 1024  # tokens
_LOOK_BACK = 20  # blocks, for Anthropic


@dataclass
class Usage:
    total: int
    read: int
    written: int

    @property
    def cost(self):
        """In tokens at the base price. A read costs a tenth, and a write a quarter more."""
        return self.total - 0.9 * self.read + 0.25 * self.written


class PromptCache:
    def __init__(self, api, model):
        self._api, self._entries, self._last = api, set(), ""
        self._is_claude = "claude" in model or "nova" in model  # whose cache works alike
        self._shortest = 4096 if api == "gemini" else _SHORTEST
        self._by_prefix = not (self._is_claude or model.startswith(("gpt-5.6", "gpt-6")))

    def send(self, body):
        blocks = list(self._blocks(body))
        texts = [text for text, _ in blocks]
        ends = list(accumulate(map(_count, texts)))
        if self._by_prefix:
            shared, self._last = commonprefix([self._last, "".join(texts)]), "".join(texts)
            read = min(ends[-1], count_tokens([shared], "o200k_base")[0])
            return Usage(ends[-1], read * (read >= self._shortest), 0)

        keys = list(accumulate(texts, lambda key, text: _digest(key + text), initial=""))[1:]
        marks = {at for at, (_, marked) in enumerate(blocks) if marked}
        anthropic = self._is_claude
        if not anthropic or "cache_control" in body:
            marks.add(len(blocks) - 1)
        looked_at = {
            max(0, at - back) for at in marks for back in range(_LOOK_BACK * anthropic + 1)
        }
        read = max((ends[at] for at in looked_at if keys[at] in self._entries), default=0)
        stored = [at for at in marks if ends[at] >= _SHORTEST]
        self._entries.update(keys[at] for at in stored)
        return Usage(ends[-1], read, max((ends[at] for at in stored), default=read) - read)

    def _blocks(self, body):
        api = self._api
        if api in DIALECTS:
            api, body = "anthropic_messages", to_anthropic(api, body)
        system = body.get("system") or body.get("instructions")
        yield from (_block("tool", tool) for tool in body.get("tools", ()))
        for item in [{"role": "", "content": system}] * bool(system) + items_of(api, body):
            key = "output" if "output" in item else "content"
            parts = item.get(key) or []
            if self._is_claude and api == "openai_chat":  # as a gateway translates it
                if item["role"] == "tool":
                    parts = [{"content": parts, "cache_control": item.get("cache_control")}]
                calls = item.get("tool_calls", [])
                parts = [*([{"text": parts}] if isinstance(parts, str) else parts), *calls]
            elif api != "anthropic_messages":
                yield _block("", {k: v for k, v in item.items() if k not in (key, "role")})
            for part in [{"text": parts}] if isinstance(parts, str) else parts:
                yield _block(item.get("role", ""), part)


def _block(label, part):
    """Its text as a model would read it, without JSON's syntax or ids, and whether it is marked."""
    unread = (*_MARKS, "type", "mode", "ttl", "id", "call_id", "tool_call_id", "tool_use_id")
    text = " ".join(text for key, text in strings(part) if key not in unread)
    return f"{label}: {text}\n", any(part.get(mark) for mark in _MARKS)


@lru_cache(maxsize=20_000)
def _count(text):
    return count_tokens([text], "o200k_base")[0]


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()
