"""Text, media, reasoning and cache breakpoints, as OpenAI and Anthropic spell them.

Gateways pass one vendor's parts through the other's API, so each of those adapters knows them all.
"""

from .body import Json, inner, type_of
from .parts import Breakpoint, Document, Media, MediaKind, Part, Reasoning, Text
from .vocabulary import PartReader, ReadPart, Vocabulary, clips

TEXT_TYPES = ("text", "input_text", "output_text")
REASONING_TYPES = ("thinking", "redacted_thinking", "reasoning")
CLAUDE_BREAKPOINT, OPENAI_BREAKPOINT = "cache_control", "prompt_cache_breakpoint"

_CLAUDES_SEALS = ("signature", "redactedContent")
_MEDIA_DATA_KEYS = ("image_url", "audio_url", "video_url", "file_data", "file_url", "url", "data")


def is_long_lived(settings: object) -> bool:
    """Whether a breakpoint, or a body's cache options, ask for the lifetime that costs more."""
    return inner(settings, "ttl") in ("1h", "12h")


def media(kind: MediaKind) -> ReadPart:
    def read(_: PartReader, node: Json) -> list[Part]:
        """Each type keeps the data under another key, and some wrap it in an object."""
        fields = dict(node)
        for wrapper in ("source", type_of(node)):
            if isinstance(node.get(wrapper), dict):
                fields |= node[wrapper]
        found = (fields.get(key) for key in (*_MEDIA_DATA_KEYS, "image"))
        data = next((value for value in found if isinstance(value, str)), "")
        return [Media(kind, data, fields.get("detail"), part=node), *breakpoints_on(node)]

    return read


def reasoning(value: object, *encrypted_keys: str) -> Reasoning:
    encrypted_keys += ("signature", "encrypted_content", "data")
    texts, encrypted, pending = [], 0, [("", value)]
    is_claudes = False
    while pending:
        key, value = pending.pop()
        is_claudes |= (key in _CLAUDES_SEALS and bool(value)) or value == "redacted_thinking"
        if isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            pending += ((key, item) for item in value)
        elif isinstance(value, str) and key in encrypted_keys:
            encrypted += len(value)
        elif isinstance(value, str) and key not in ("type", "id", "status"):
            texts.append(value)
    return Reasoning("\n".join(texts), encrypted, is_claudes)


def breakpoints_on(node: Json) -> list[Part]:
    if CLAUDE_BREAKPOINT not in node and OPENAI_BREAKPOINT not in node:
        return []
    return [
        Breakpoint(node, key) for key in (CLAUDE_BREAKPOINT, OPENAI_BREAKPOINT) if node.get(key)
    ]


def _document(reader: PartReader, node: Json) -> list[Part]:
    found: list[Part] = [
        Text(holder, key)
        for holder in (node, node.get("file"))
        for key in ("title", "context", "filename")
        if inner(holder, key)
    ]
    source = node.get("source")
    if type_of(source) == "text" and isinstance(inner(source, "data"), str):
        found.append(Text(source, "data", clippable=True))
    elif isinstance(source, dict) and "content" in source:
        found += reader.value(source, "content", ["content"])
    elif isinstance(node.get("document"), dict):  # Cohere's
        found += reader.value(node, "document", ())
    elif node.get("text"):
        found += reader.value(node, "text", ["text"])
    else:
        found += (one for one in media("document")(reader, node) if isinstance(one, Media))
    return [Document(found), *breakpoints_on(node)]


COMMON = Vocabulary(
    types={
        **dict.fromkeys(TEXT_TYPES, clips("text")),
        "refusal": clips("refusal"),
        **dict.fromkeys(["image", "image_url", "input_image"], media("image")),
        **dict.fromkeys(["audio", "input_audio", "audio_url"], media("audio")),
        **dict.fromkeys(["video", "video_url", "input_video_reference"], media("video")),
        **dict.fromkeys(["document", "file", "input_file"], _document),
        **dict.fromkeys(REASONING_TYPES, lambda _, node: [reasoning(node)]),
    },
    keys={
        **dict.fromkeys(
            [CLAUDE_BREAKPOINT, OPENAI_BREAKPOINT], lambda _, node, key: [Breakpoint(node, key)]
        ),
        **dict.fromkeys(["annotations", "citations", "logprobs"], lambda *_: []),
    },
)
