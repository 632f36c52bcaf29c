"""Bedrock's Converse API, which carries many vendors' models. A block's one key says what it is."""

from collections.abc import Sequence
from urllib.parse import unquote

from ..base.text import is_blank
from ..errors import field_error
from ..tokens.families import Caching, Family
from . import claude
from .api import Api, Layout, message_role
from .body import (
    Body,
    Json,
    as_count,
    inner,
    objects,
    objects_under,
    string_at,
    type_of,
    wrong_type,
)
from .common_parts import reasoning
from .parts import (
    Breakpoint,
    Citation,
    Document,
    Guard,
    Media,
    MediaKind,
    Opaque,
    Part,
    Reading,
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

_BREAKPOINT, _MODEL_FIELDS = "cachePoint", "additionalModelRequestFields"
_MEDIA: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "video"}
_NO_REPLY = "[No reply]"
_TEXT_FORMATS = ("txt", "md", "csv", "html")
_CARRY_BREAKPOINTS = {"image", "toolUse", "toolResult", "searchResult", "guardContent"}


def _object(read: ReadField) -> ReadField:
    """For a block whose value must be an object."""

    def read_if_object(reader: PartReader, block: Json, key: str) -> list[Part]:
        is_object = isinstance(block[key], dict)
        return read(reader, block, key) if is_object else opaque_field(reader, block, key)

    return read_if_object


def _in_result(reader: PartReader, block: Json) -> list[Part]:
    return opaque(reader, block) if "toolResult" in block else reader.part(block)


def _media(reader: PartReader, block: Json, key: str) -> list[Part]:
    if "source" not in block[key]:
        return opaque_field(reader, block, key)
    data = string_at(block[key].get("source"), "bytes")
    label = "" if data else label_of_link(reader, block, key)
    return [Media(_MEDIA[key], data, label=label, part=block)]


def _document(reader: PartReader, block: Json, key: str) -> list[Part]:
    document, source = block[key], block[key].get("source")
    if inner(source, "text") or inner(source, "content"):
        content = reader.fields(source, ["text", "content"])
    else:
        start = "data:text/plain;base64," if document.get("format") in _TEXT_FORMATS else ""
        data = string_at(source, "bytes")
        content = [Media("document", data and start + data)]
    return [Document(reader.fields(document, but=["citations"], own={"source": content}))]


def _search_result(reader: PartReader, block: Json, key: str) -> list[Part]:
    return [Document(reader.fields(block[key], ["content", "text"], but=["citations"]))]


def _cited_text(reader: PartReader, block: Json, key: str) -> list[Part]:
    cited = block[key]
    places = (inner(one, "location") for one in objects(cited.get("citations")))
    by_position = any(place and not inner(place, "web") for place in places)
    found = reader.fields(cited, ["content", "text"], but=["citations"])
    return [*found, Citation(cited, "citations")] if by_position else found


def _guarded(reader: PartReader, block: Json, key: str) -> list[Part]:
    if isinstance(text := block[key].get("text"), dict):
        return [*reader.fields(text, ["text"], but=["qualifiers"]), Guard()]
    return [Opaque(reader.part(block[key])), Guard()]


def _call(reader: PartReader, block: Json, key: str) -> list[Part]:
    use = block[key]
    call = ToolUse(
        reader.fields(use, ["input"]), string_at(use, "toolUseId"), string_at(use, "name")
    )
    call.hosted = type_of(use) == "server_tool_use"
    return [call]


def _result(reader: PartReader, block: Json, key: str) -> list[Part]:
    result, call = block[key], string_at(block[key], "toolUseId")
    if not isinstance(result.get("content"), list):
        return [Result(opaque_field(reader, block, key), call)]
    content = [part for one in objects(result["content"]) for part in _in_result(reader, one)]
    status: list[Part] = [Text(result, "status")] if result.get("status") == "error" else []
    others = status + reader.fields(result, but=["content"])
    if type_of(result):  # the provider's own tool, whose result has a form of its own
        return [*others, Result(content, call)]
    return [*others, Result.at(Slot(result, "content"), content, call)]


def _bare_block(items: list[Json]) -> str:
    for block in objects_under("content", items):
        if block.keys() in ({"text"}, {"toolUse"}, {"toolResult"}):
            return "a part with no type"
    return ""


class BedrockConverse(Api):
    name, vendor = "bedrock_converse", "other"
    system_key = "system"
    text_type, takes_strings = None, False
    signs = Signs(
        name, "Bedrock", ("messages", "system", "inferenceConfig", "toolConfig"), _bare_block
    )
    paths = (r"/model/(?P<model>.+)/converse(-stream)?",)
    reply_keys = ()
    tool_keys = ("toolConfig", "outputConfig")
    setting_paths = (
        "toolConfig.toolChoice",
        f"{_MODEL_FIELDS}.thinking",
        f"{_MODEL_FIELDS}.output_config.effort",
    )
    other_keys = ("inferenceConfig", _MODEL_FIELDS)
    vocabulary = Vocabulary(
        untyped={
            "text": lambda reader, block, key: reader.value(block, key, [key]),
            "json": lambda _, block, key: [Text(block, key, clippable=True)],
            **dict.fromkeys(_MEDIA, _object(_media)),
            "document": _object(_document),
            "searchResult": _object(_search_result),
            "citationsContent": _object(_cited_text),
            "guardContent": _object(_guarded),
            "toolUse": _object(_call),
            "toolResult": _object(_result),
            "reasoningContent": lambda _, block, key: [reasoning(block[key], "redactedContent")],
            _BREAKPOINT: unread,  # `read` finds these, since a breakpoint is a place in the list
            **dict.fromkeys(["toolAddition", "toolRemoval"], opaque_field),
        }
    )

    def layout(self, body: Body, model: str) -> Layout:
        layout = super().layout(body, model)
        layout.reply.tokens = as_count(inner(body.get("inferenceConfig"), "maxTokens")) or 0
        layout.reply.thinking = type_of(inner(body.get(_MODEL_FIELDS), "thinking"))
        fields = body.get(_MODEL_FIELDS, dict) or {}
        layout.upkeep = claude.upkeep(fields.get)
        layout.reply.is_summary = type_of(fields.get("compaction")) == "summarize"
        layout.model_in_path = True
        layout.stored.system = "as a resource" if ":prompt/" in unquote(model) else ""
        return layout

    def items(self, body: Body) -> list[bytes]:
        """A stored prompt needs none."""
        return super().items(body) if self.items_key in body else []

    def tools(self, body: Body) -> Tools:
        config = body.get("toolConfig", dict)
        entries, choice = objects(inner(config, "tools")), inner(config, "toolChoice")
        output = inner(inner(body.get("outputConfig"), "textFormat"), "structure")
        return Tools(
            tools=[_tool(entry) for entry in entries if _BREAKPOINT not in entry],
            forced=isinstance(choice, dict) and "auto" not in choice,
            output_schema=inner(inner(output, "jsonSchema"), "schema"),
            enforces_schema=True,
            breakpoints=sum(_BREAKPOINT in entry for entry in entries),
        )

    def read(self, item: Json, path: str) -> Reading:
        content, reader = _content_of(item, path), PartReader(self.vocabulary)
        parts = reader.fields(item, but=["content"])
        for index, block in enumerate(content):
            if inner(block, _BREAKPOINT):
                parts.append(Breakpoint(content, index))
            elif isinstance(block, dict):
                parts += reader.part(block)
        blocks = [block for block in objects(content) if _BREAKPOINT not in block]
        role = message_role(item) or "tool"
        if role == "user" and blocks and all("toolResult" in block for block in blocks):
            role = "tool"
        reading = Reading(role, parts)
        if role in ("user", "tool"):
            reading.end = Slot(item, "content")
            # Not every model takes text after a result, and Claude takes none beside a search's.
            if reading.results and (result := blocks[-1].get("toolResult")):
                is_search = any("searchResult" in one for one in objects(inner(result, "content")))
                reading.end = reading.end if is_search else reading.results[-1].end
        return reading

    def guarded_part(self, text: str) -> Json:
        return {"guardContent": {"text": self.text_part(text)}}

    def precedes_text(self, part: object) -> bool:
        return bool(inner(part, "toolResult"))

    def is_plain_system(self, item: Json) -> bool:
        """One that adds or removes a tool acts on the turn where it stands."""
        keys = {key for block in objects(item.get("content")) for key in block}
        return super().is_plain_system(item) and keys.isdisjoint(["toolAddition", "toolRemoval"])

    def fits_system_field(self, item: Json, *, is_new: bool) -> bool:
        return self.is_plain_system(item)

    def caching(self, family: Family) -> Caching:
        return "explicit" if family.caching == "explicit" else "prefix"

    def add_breakpoint(
        self, item: Json, family: Family, point: Json | None, *, before_end: bool
    ) -> bool:
        content = item["content"]
        blocks = [at for at, block in enumerate(content) if not inner(block, _BREAKPOINT)]
        for at in reversed(blocks[:-1] if before_end else blocks):
            if _can_precede_breakpoint(content[at], family):
                if not any(inner(block, _BREAKPOINT) for block in content[at + 1 : at + 2]):
                    content.insert(at + 1, point or {_BREAKPOINT: {"type": "default"}})
                return True
        return False

    def bind_loosely(self, body: Body, *, may_edit: bool) -> claude.Mismatch:
        fields = body.get(_MODEL_FIELDS, dict) or {}
        asked = claude.bind_loosely(fields.get, may_edit=may_edit, betas_in_body=True)
        return asked._replace(fields=asked.fields and {_MODEL_FIELDS: {**fields, **asked.fields}})

    def without_reasoning(self, item: Json) -> Json | None:
        content = [block for block in item["content"] if not inner(block, "reasoningContent")]
        if all(inner(block, _BREAKPOINT) for block in content):  # its roles must still alternate
            content.insert(0, self.text_part(_NO_REPLY))
        return item | {"content": content}


def _content_of(item: Json, path: str) -> Sequence[object]:
    content = item.get("content")
    if isinstance(content, str) or any(map(type_of, objects(content))):
        others = 'api "anthropic_messages" or api "openai_chat"'
        raise field_error(f"{path}.content", f"is a string or has a `type`: it looks like {others}")
    if not isinstance(content, list):
        raise wrong_type(f"{path}.content", content, list)
    return content


def _tool(entry: Json) -> Tool:
    if not isinstance(spec := entry.get("toolSpec"), dict):
        return Tool(entry, is_built_in=True)
    schema = inner(spec.get("inputSchema"), "json")
    shown = {key: spec[key] for key in ("name", "description") if key in spec}
    return Tool(shown | {"input_schema": schema}, spec.get("name"), spec.get("description"), schema)


def _can_precede_breakpoint(block: object, family: Family) -> bool:
    if not is_blank(string_at(block, "text")):
        return True
    if family.breakpoints_follow_text or not isinstance(block, dict):
        return False
    return inner(block.get("document"), "format") == "pdf" or not _CARRY_BREAKPOINTS.isdisjoint(
        block
    )
