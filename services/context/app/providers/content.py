"""Finds what a message holds: its text, its media, and its hidden reasoning.

One walk serves every API, because their part types hardly overlap, and new types appear often. It
knows the types whose data is not text, and the keys that are only structure. Every other string is
text, so a type that doesn't exist yet is still charged for and shown.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from .body import Json, compact

_IMAGES = {"image", "image_url", "input_image", "computer_screenshot"}
_DOCUMENTS = {"document", "file", "input_file"}
_RECORDINGS = {"audio", "input_audio", "audio_url", "video", "video_url", "input_video_reference"}
_REASONING = {"thinking", "redacted_thinking", "reasoning"}
_REASONING_KEYS = {
    "reasoning",
    "reasoning_content",
    "reasoningContent",
    "reasoning_details",
    "thinking_blocks",
}
_BINARY_KEYS = {"inlineData", "inline_data", "bytes", "blob"}
# An object under one of these keys is a tool's own data, in which no key is structure.
_DATA_KEYS = {"json", "value", "args", "response", "attributes"}
_MEDIA_DATA_KEYS = ("image_url", "audio_url", "video_url", "file_data", "file_url", "url", "data")
_STRUCTURE = {
    *("type", "role", "id", "status", "phase", "index", "caller", "execution", "fingerprint"),
    *("cache_control", "prompt_cache_breakpoint", "annotations", "citations", "logprobs"),
    *("media_type", "is_error", "async", "clear_at", "output_config"),
}
# Always text, even if it looks like base64: the provider would read it as text too.
_PROSE = {"text", "content", "output", "refusal", "stdout", "stderr", "logs", "snippet"}
# Text may be shortened only if every key on the way to it is one of these.
_EDITABLE = _PROSE | {
    *("tool_calls", "function", "function_call", "custom", "arguments", "input", "source"),
    *("results", "result", "outputs", "operation", "diff", "code", "lines"),
}
_BINARY = re.compile(
    r"data:[\w.+/-]*[^,\s]{0,100};base64,|[A-Za-z0-9+/_-]{256}[A-Za-z0-9+/_=\n-]*$"
)
_HOLDS_BINARY = re.compile(r';base64,|"[A-Za-z0-9+/_-]{256}')


@dataclass(slots=True)
class Text:
    """A value that the model reads, and where it is."""

    holder: Any
    key: str | int
    editable: bool

    @property
    def value(self) -> Any:
        return self.holder[self.key]

    @value.setter
    def value(self, value: Any) -> None:
        self.holder[self.key] = value

    @property
    def is_arguments(self) -> bool:
        """A tool call's arguments are one value: an object, or a string that usually holds one."""
        return self.key in ("arguments", "input")

    def __str__(self) -> str:
        return compact(self.value)


@dataclass(slots=True)
class Media:
    kind: Literal["image", "document", "recording"]
    data: str = ""
    """Base64, a data URL, a link, or nothing."""
    detail: object = None


@dataclass(slots=True)
class Hidden:
    """What is billed, but never shown or edited. It may have a readable and an encrypted form."""

    is_reasoning: bool
    text: str = ""
    encrypted_length: int = 0


Leaf = Text | Media | Hidden


def leaves(node: Json, editable: bool = True) -> Iterator[Leaf]:
    """Of a message, an item or a part, in order."""
    kind = type_of(node)
    if kind in _REASONING:
        yield _reasoning(node)
    elif kind in _IMAGES:
        yield _media("image", node)
    elif kind in _RECORDINGS:
        yield _media("recording", node)
    elif kind in _DOCUMENTS:
        yield from _document(node, editable)
    else:
        signed = "signature" in node or kind == "compaction"
        if node.get("status") == "error":  # Bedrock's `is_error`
            yield Text(node, "status", editable=False)
        for key in node:
            if not (key in _STRUCTURE or key.endswith(("_id", "Id", "ignature"))):
                yield from leaves_at(node, key, editable and not signed and key in _EDITABLE)


def leaves_at(holder: Any, key: str | int, editable: bool = True) -> Iterator[Leaf]:
    value = holder[key]
    if value is None or value == "":
        return
    if key in _REASONING_KEYS:
        yield _reasoning(value)
    elif key in ("arguments", "input", "tools"):
        yield Text(holder, key, editable)
    elif key in _BINARY_KEYS:
        yield _media("image", value if isinstance(value, dict) else {"data": value})
    elif isinstance(value, dict) and _is_data(key, value):
        yield Text(holder, key, editable=False)
    elif isinstance(value, dict):
        yield from leaves(value, editable)
    elif isinstance(value, list):
        for index in range(len(value)):
            yield from leaves_at(value, index, editable)
    elif not isinstance(value, str):
        yield Text(holder, key, editable=False)
    elif str(key).startswith("encrypted_"):
        yield Hidden(is_reasoning=False, encrypted_length=len(value))
    elif key not in _PROSE and _BINARY.match(value):
        yield Media("recording" if key in ("audio_url", "video_url") else "image", value)
    else:
        yield Text(holder, key, editable)


def type_of(node: object) -> str:
    kind = node.get("type") if isinstance(node, dict) else None
    return kind if isinstance(kind, str) else ""


def _is_data(key: str | int, value: Json) -> bool:
    is_data = key in _DATA_KEYS
    if key in ("content", "output", "result"):  # a part has a type, and something in it
        is_data = "type" not in value or not any(leaves(value))
    return is_data and not _HOLDS_BINARY.search(compact(value))


def _media(kind: Literal["image", "document", "recording"], node: Json) -> Media:
    """Each API keeps the data under another key, and some wrap it in an object."""
    fields = dict(node)
    for wrapper in ("source", type_of(node)):
        if isinstance(node.get(wrapper), dict):
            fields |= node[wrapper]
    found = (fields.get(key) for key in (*_MEDIA_DATA_KEYS, "image"))
    return Media(kind, next((v for v in found if isinstance(v, str)), ""), fields.get("detail"))


def _document(node: Json, editable: bool) -> Iterator[Leaf]:
    for holder in (node, node.get("file")):
        for key in ("title", "context", "filename"):
            if isinstance(holder, dict) and holder.get(key):
                yield Text(holder, key, editable=False)
    source = node.get("source")
    if isinstance(source, dict) and type_of(source) == "text" and source.get("data"):
        yield Text(source, "data", editable)
    elif isinstance(source, dict) and "content" in source:
        yield from leaves_at(source, "content", editable)
    elif isinstance(node.get("document"), dict):  # Cohere's
        yield from leaves_at(node, "document", editable=False)
    elif node.get("text"):
        yield Text(node, "text", editable)
    else:
        yield _media("document", node)


def _reasoning(value: object) -> Hidden:
    hidden, pending = Hidden(is_reasoning=True), [("", value)]
    texts = []
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            pending += ((key, item) for item in value)
        elif isinstance(value, str) and key in ("signature", "encrypted_content", "data"):
            hidden.encrypted_length += len(value)
        elif isinstance(value, str) and key not in _STRUCTURE:
            texts.append(value)
    hidden.text = "\n".join(texts)
    return hidden
