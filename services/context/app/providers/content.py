"""Finds what a message holds: its text, its media, and its hidden reasoning.

One walk serves every API, because their part types hardly overlap, and new types appear often. It
knows the types whose data is not text, and the keys that are only structure. Every other string is
text, so a type that doesn't exist yet is still charged for and shown.
"""

import re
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
_BINARY = re.compile(r"data:[^,\s]{0,200};base64,|[A-Za-z0-9+/_-]{256}[A-Za-z0-9+/_=\n-]*$")
_HOLDS_BINARY = re.compile(r';base64,|(?:^|")[A-Za-z0-9+/_-]{256}')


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


def leaves(node: Json) -> list[Leaf]:
    """Of a message, an item or a part, in order."""
    walk = _Walk()
    walk.node(node, editable=True)
    return walk.found


def leaves_at(holder: Any, key: str | int) -> list[Leaf]:
    walk = _Walk()
    walk.value(holder, key, editable=True)
    return walk.found


class _Walk:
    """Visits each value once, and adds to one list, so that depth costs nothing."""

    def __init__(self) -> None:
        self.found: list[Leaf] = []
        self._binary: dict[int, bool] = {}  # by the id of an object or a list

    def node(self, node: Json, editable: bool) -> None:
        kind = type_of(node)
        if kind in _REASONING:
            self.found.append(_reasoning(node))
        elif kind in _IMAGES:
            self.found.append(_media("image", node))
        elif kind in _RECORDINGS:
            self.found.append(_media("recording", node))
        elif kind in _DOCUMENTS:
            self._document(node, editable)
        else:
            signed = "signature" in node or kind == "compaction"
            if node.get("status") == "error":  # Bedrock's `is_error`
                self.found.append(Text(node, "status", editable=False))
            for key in node:
                if not (key in _STRUCTURE or key.endswith(("_id", "Id", "ignature"))):
                    self.value(node, key, editable and not signed and key in _EDITABLE)

    def value(self, holder: Any, key: str | int, editable: bool) -> None:
        value, add = holder[key], self.found.append
        if value is None or value == "":
            return
        if key in _REASONING_KEYS:
            add(_reasoning(value))
        elif key in ("arguments", "input", "tools"):
            add(Text(holder, key, editable))
        elif key in _BINARY_KEYS:
            add(_media("image", value if isinstance(value, dict) else {"data": value}))
        elif isinstance(value, dict):
            self._object(holder, key, editable)
        elif isinstance(value, list):
            for index in range(len(value)):
                self.value(value, index, editable)
        elif not isinstance(value, str):
            add(Text(holder, key, editable=False))
        elif str(key).startswith("encrypted_"):
            add(Hidden(is_reasoning=False, encrypted_length=len(value)))
        elif key not in _PROSE and _BINARY.match(value):
            add(Media("recording" if key in ("audio_url", "video_url") else "image", value))
        else:
            add(Text(holder, key, editable))

    def _object(self, holder: Any, key: str | int, editable: bool) -> None:
        """It is a part, or else a tool's own data. A part has a type, and something in it."""
        value, before = holder[key], len(self.found)
        may_be_data = key in ("content", "output", "result")
        is_data = key in _DATA_KEYS or (may_be_data and "type" not in value)
        if not is_data or self._holds_binary(value):
            self.node(value, editable)
            if not may_be_data or len(self.found) > before or self._holds_binary(value):
                return
        self.found.append(Text(holder, key, editable=False))

    def _holds_binary(self, value: object) -> bool:
        if not isinstance(value, dict | list):
            return isinstance(value, str) and bool(_HOLDS_BINARY.search(value))
        if id(value) not in self._binary:
            fields = value.values() if isinstance(value, dict) else value
            self._binary[id(value)] = any(map(self._holds_binary, fields))
        return self._binary[id(value)]

    def _document(self, node: Json, editable: bool) -> None:
        for holder in (node, node.get("file")):
            for key in ("title", "context", "filename"):
                if isinstance(holder, dict) and holder.get(key):
                    self.found.append(Text(holder, key, editable=False))
        source = node.get("source")
        if isinstance(source, dict) and type_of(source) == "text" and source.get("data"):
            self.found.append(Text(source, "data", editable))
        elif isinstance(source, dict) and "content" in source:
            self.value(source, "content", editable)
        elif isinstance(node.get("document"), dict):  # Cohere's
            self.value(node, "document", editable=False)
        elif node.get("text"):
            self.found.append(Text(node, "text", editable))
        else:
            self.found.append(_media("document", node))


def type_of(node: object) -> str:
    kind = node.get("type") if isinstance(node, dict) else None
    return kind if isinstance(kind, str) else ""


def _media(kind: Literal["image", "document", "recording"], node: Json) -> Media:
    """Each API keeps the data under another key, and some wrap it in an object."""
    fields = dict(node)
    for wrapper in ("source", type_of(node)):
        if isinstance(node.get(wrapper), dict):
            fields |= node[wrapper]
    found = (fields.get(key) for key in (*_MEDIA_DATA_KEYS, "image"))
    return Media(kind, next((v for v in found if isinstance(v, str)), ""), fields.get("detail"))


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
