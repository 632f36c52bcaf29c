"""Gemini's generateContent, on AI Studio and Vertex. A part's key says what it is.

Its parser takes any key in camelCase or snake_case, and one object in place of a list of one.
"""

import re
from math import inf
from typing import Any, ClassVar

from ..base.messages import Role
from ..base.text import BLANK_LINE
from ..errors import field_error
from .api import Api, Layout, message_role
from .body import (
    Body,
    Json,
    as_count,
    compact,
    encode,
    inner,
    objects,
    string_at,
    wrong_type,
)
from .parts import (
    Media,
    Part,
    Reading,
    Reasoning,
    Result,
    Slot,
    Text,
    Tool,
    Tools,
    ToolUse,
)
from .signs import Signs
from .vocabulary import (
    PartReader,
    ReadField,
    Vocabulary,
    label_of_link,
    opaque,
    opaque_field,
    unread,
)

# Where a response has one of these, the model may be shown nothing else of it.
_OUTPUT_KEYS = ("output", "error")
_KEPT_CHARACTERS = 200  # of a cleared response
_OF_A_VIDEO = ("startOffset", "endOffset", "fps")
_WITH_METADATA = ("part", "video", "speech", "document", "spreadsheet", "audio", "image")


def _spellings(*names: str) -> tuple[str, ...]:
    snake = (re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name) for name in names)
    return tuple(dict.fromkeys([*names, *snake]))


_SYSTEM, _CONFIG = _spellings("systemInstruction"), _spellings("generationConfig")
_TOOL_CONFIG, _CACHED = _spellings("toolConfig"), _spellings("cachedContent")
_SIGNATURE, _RESPONSE = _spellings("thoughtSignature"), _spellings("functionResponse")
_MIME_TYPE = _spellings("mimeType")


def _field(node: object, name: str) -> Any:
    """In either spelling."""
    return next(filter(None, (inner(node, key) for key in _spellings(name))), None)


def _each(value: object) -> list[Json]:
    return [value] if isinstance(value, dict) else objects(value)


def _is_signed(part: Json) -> bool:
    """Such a part must go back as it came."""
    return any(map(part.get, _SIGNATURE))


def _text(reader: PartReader, part: Json, key: str) -> list[Part]:
    if part.get("thought") is True:
        return [Reasoning(string_at(part, key), 0)]
    return reader.value(part, key, () if _is_signed(part) else [key])


def _signature(_: PartReader, part: Json, key: str) -> list[Part]:
    return [Reasoning("", len(string_at(part, key)))]


def _media(reader: PartReader, part: Json, key: str) -> list[Part]:
    kind, data = string_at(part[key], *_MIME_TYPE), string_at(part[key], "data")
    label = "" if data else label_of_link(reader, part, key)
    detail = "low" if _is_low(inner(_field(part, "mediaResolution"), "level")) else None
    if kind.startswith("audio/"):
        return [Media("audio", data, label=label)]
    if kind.startswith("video/"):
        shown = _field(part, "videoMetadata")
        start, end, rate = (_number(_field(shown, key)) for key in _OF_A_VIDEO)
        span = start, end or inf
        return [Media("video", data, detail, label, span=span, frame_rate=rate or 1)]
    if kind.startswith("image/") or not kind:
        return [Media("image", data, detail, label)]
    return [Media("document", data and f"data:{kind};base64,{data}", label=label)]


def _is_low(resolution: object) -> bool:
    return str(resolution).upper() in ("MEDIA_RESOLUTION_LOW", "1")


def _number(value: object) -> float:
    """Such as 0.5, or the duration "90s". Anything else is 0."""
    found = re.fullmatch(r"(\d{1,9}(\.\d*)?)s?", compact(value))
    return float(found[1]) if found else 0


def _call(reader: PartReader, part: Json, key: str) -> list[Part]:
    if not isinstance(call := part[key], dict):
        return opaque_field(reader, part, key)
    arguments = Text(call, "args", clippable=not _is_signed(part), is_arguments=True)
    found = reader.fields(call, own={"args": [arguments]})
    return [ToolUse(found, string_at(call, "id"), string_at(call, "name"))]


def _response(reader: PartReader, part: Json, key: str) -> list[Part]:
    if not isinstance(result := part[key], dict):
        return opaque_field(reader, part, key)
    response, call = result.get("response"), string_at(result, "id")
    if not isinstance(response, dict | None):
        return [Result(opaque_field(reader, part, key), call)]
    content = [found for one in _each(result.get("parts")) for found in _attached(reader, one)]
    if response is not None:
        content.append(Text(result, "response", clippable=True))
    found = Result.at(Slot(part, key), content, call, string_at(result, "name"))
    found.frame = compact(_cleared(response or {}, ""))
    return [*reader.fields(result, but=["response", "parts"]), found]


def _attached(reader: PartReader, part: Json) -> list[Part]:
    return opaque(reader, part) if _is_response(part) else reader.part(part)


def _code_result(reader: PartReader, part: Json, key: str) -> list[Part]:
    """The provider ran the code, so this is in the model's own turn."""
    if not isinstance(result := part[key], dict) or _is_signed(part):
        return opaque_field(reader, part, key)
    return [Result.in_fields(reader.fields(result, ["output"]), "", "code_execution")]


_READERS: dict[str, ReadField] = {
    "text": _text,
    "thoughtSignature": _signature,
    "functionCall": _call,
    "functionResponse": _response,
    "codeExecutionResult": _code_result,
    **dict.fromkeys(["inlineData", "fileData"], _media),
    **dict.fromkeys(["executableCode", "toolCall", "toolResponse"], opaque_field),
    "audioTranscription": opaque_field,
    **dict.fromkeys(["thought", "mediaResolution", "mediaProcessing"], unread),
    **{f"{kind}Metadata": unread for kind in _WITH_METADATA},
}


class Gemini(Api):
    name, vendor = "gemini", "google"
    items_key, content_key, system_key = "contents", "parts", _SYSTEM[0]
    text_type, takes_strings, takes_text_after_results = None, False, False
    signs = Signs(name, "Gemini", ("contents",), tolerated=_TOOL_CONFIG)
    paths = (r"/(?P<model>[^/]+):(stream)?generateContent",)
    reply_keys = ()
    tool_keys = ("tools", *_TOOL_CONFIG, *_CONFIG)
    setting_paths = (
        *_TOOL_CONFIG,
        *(f"{a}.{b}" for a in _CONFIG for b in _spellings("thinkingConfig")),
    )
    other_keys = _CACHED
    sdk_names: ClassVar = {_CONFIG[0]: "config"}
    part_keys = ("parts",)
    vocabulary = Vocabulary(
        untyped={key: read for name, read in _READERS.items() for key in _spellings(name)}
    )

    @property
    def prompt_keys(self) -> tuple[str, ...]:
        return (self.items_key, *_SYSTEM)

    def layout(self, body: Body, model: str) -> Layout:
        for spellings in (_SYSTEM, _CONFIG, _TOOL_CONFIG, _CACHED):
            # Its parser takes a null in one spelling as clearing what the other has set.
            if all(map(body.has_key, spellings)):
                for key in (key for key in spellings if key not in body):
                    body.set(key, None)
        layout = super().layout(body, model)
        config = _of_body(body, _CONFIG)
        layout.reply.tokens = as_count(_field(config, "maxOutputTokens")) or 0
        layout.low_resolution = _is_low(_field(config, "mediaResolution"))
        layout.model_in_path = True
        layout.stored.system = "as a resource" if any(map(body.get, _CACHED)) else ""
        return layout

    def system(self, body: Body) -> Json | None:
        if all(key in body for key in _SYSTEM):
            raise field_error("body", f"has both `{_SYSTEM[0]}` and `{_SYSTEM[1]}`")
        system = body.get(_system_key(body), dict, str)
        parts = system if isinstance(system, str) else _each(inner(system, "parts"))
        return self.message("system", parts) if parts else None

    def items(self, body: Body) -> list[bytes]:
        if (array := body.items(self.items_key)) is not None:
            return array
        lone = body.get(self.items_key)
        return [encode(lone)] if isinstance(lone, dict) else super().items(body)

    def tools(self, body: Body) -> Tools:
        tools: list[Tool] = []
        for tool in _each(body.get("tools", list, dict)):
            if functions := _each(_field(tool, "functionDeclarations")):
                tools += map(_function, functions)
            else:  # what Google's own tools add is billed apart from the prompt
                tools.append(Tool(tool, is_built_in=True, hidden_tokens=0))
        return Tools(
            tools=tools,
            forced=False,
            # A `responseJsonSchema` is not billed.
            output_schema=_field(_of_body(body, _CONFIG), "responseSchema"),
        )

    def role_of(self, item: Json) -> Role | None:
        return message_role(item) if item.get("role") else "user"

    def read(self, item: Json, path: str) -> Reading:
        parts, reader = _parts_of(item, path), PartReader(self.vocabulary)
        found = reader.fields(item, but=["parts"])
        role = self.role_of(item) or "tool"
        for part in parts:
            only_claims_to_think = part.get("thought") and role != "assistant"
            found += opaque(reader, part) if only_claims_to_think else reader.part(part)
        if role == "user" and parts and all(map(_is_response, parts)):
            role = "tool"
        reading = Reading(role, found)
        if role in ("user", "tool"):
            # A new text part after a response gets an error, or an empty reply.
            is_after_result = reading.results and self.text_of(parts[-1]) is None
            reading.end = reading.results[-1].end if is_after_result else Slot(item, "parts")
        return reading

    def text_of(self, part: object) -> str | None:
        return None if inner(part, "thought") else super().text_of(part)

    def write_system(self, body: Body, message: Json | None) -> None:
        key = _system_key(body)
        rest = sent if isinstance(sent := body.get(key), dict) else {}
        body.set(key, message and rest | {"parts": message["parts"]})

    def append(self, slot: Slot, text: str) -> None:
        if slot.key not in _RESPONSE:
            slot.value = [*(slot.value or ()), self.text_part(text)]
            return
        response = slot.value["response"] = slot.value.get("response") or {}
        texts = (key for key in _OUTPUT_KEYS if string_at(response, key))
        if key := next(texts, _lone_text(response)):
            response[key] += BLANK_LINE + text
            return
        key = "output" if response.keys() & _OUTPUT_KEYS else "memories"
        response[key] = text if response.get(key) is None else [response[key], text]

    def clear(self, slot: Slot, placeholder: str) -> None:
        if slot.key not in _RESPONSE:
            slot.value = placeholder
            return
        slot.value["response"] = _cleared(slot.value.get("response") or {}, placeholder)
        slot.value.pop("parts", None)

    def fits_system_field(self, item: Json, *, is_new: bool) -> bool:
        return self.is_plain_system(item)


def _parts_of(item: Json, path: str) -> list[Json]:
    """A lone part becomes a list, so that edits can add to it."""
    parts = item.get("parts")
    if not isinstance(parts, list | dict | None):
        raise wrong_type(f"{path}.parts", parts, list)
    if isinstance(parts, dict):
        item["parts"] = [parts]
    return _each(parts)


def _is_response(part: Json) -> bool:
    return any(map(part.get, _RESPONSE))


def _cleared(response: Json, placeholder: str) -> Json:
    """Short fields stay, such as an exit code, and so does the `url` that computer use requires.

    A `$ref` names one of the response's parts, which all go.
    """
    kept, room = {}, _KEPT_CHARACTERS
    for key, value in response.items():
        size = len(key) + len(compact(value))
        if (size <= room or key == "url") and b'"$ref"' not in encode({key: value}):
            kept[key], room = value, room - size * (key != "url")
    if not (gone := [key for key in response if key not in kept]):
        return kept or {"output": placeholder}
    return kept | {"error" if "error" in gone else gone[0].replace("$ref", "output"): placeholder}


def _lone_text(response: Json) -> str:
    """The key of a response that is one string."""
    return next((k for k, v in response.items() if len(response) == 1 and isinstance(v, str)), "")


def _of_body(body: Body, spellings: tuple[str, ...]) -> Any:
    return next(filter(None, map(body.get, spellings)), None)


def _system_key(body: Body) -> str:
    """As the body spells it, or else as it spells its other keys."""
    in_camel_case, in_snake_case = _SYSTEM
    for camel, snake in (_SYSTEM, _CONFIG, _TOOL_CONFIG):
        if body.has_key(camel) or body.has_key(snake):
            return in_snake_case if body.has_key(snake) else in_camel_case
    return in_camel_case


def _function(declaration: Json) -> Tool:
    name, about = declaration.get("name"), declaration.get("description")
    schema = declaration.get("parameters") or _field(declaration, "parametersJsonSchema")
    return Tool({"name": name, "description": about, "parameters": schema}, name, about, schema)
