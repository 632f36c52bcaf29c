"""Anthropic's Messages, also on Bedrock and Vertex. Calls and results are blocks in messages."""

from ..errors import field_error
from ..tokens.families import Caching, Family
from . import claude
from .api import Api, CacheOptions, Layout, Stored, content_of, message_role
from .body import Body, Json, inner, objects, objects_under, string_at, type_of
from .common_parts import CLAUDE_BREAKPOINT, COMMON, breakpoints_on, is_long_lived
from .parts import (
    BUILT_IN_TOKENS,
    Breakpoint,
    Citation,
    Document,
    Loaded,
    Opaque,
    Part,
    Reading,
    Result,
    Slot,
    Summary,
    Tool,
    Tools,
    ToolUse,
    find,
)
from .signs import Signs
from .vocabulary import PartReader, Vocabulary, clips, opaque, unread

_TOOLSET_TOKENS = {"computer_toolset": 4150, "browser_toolset": 6250}
_CARRY_BREAKPOINTS = (
    "text",
    "image",
    "document",
    "search_result",
    "compaction",
    "container_upload",
)
_RUN_BY_PROVIDER = (
    *("mcp", "web_search", "web_fetch", "advisor", "tool_search"),
    *("code_execution", "bash_code_execution", "text_editor_code_execution"),
)
_OPAQUE = (
    *("browser_state", "container_upload", "tool_addition", "tool_removal"),
    *("mcp_tool_listing", "tool_search_tool_search_result"),
    *("web_search_result", "advisor_redacted_result", "encrypted_code_execution_result"),
    *("code_execution_output", "bash_code_execution_output"),
    "text_editor_code_execution_create_result",
    *(f"{tool}_tool_result_error" for tool in _RUN_BY_PROVIDER),
)


def _compaction(reader: PartReader, block: Json) -> list[Part]:
    """With no content it has failed, and stands for nothing."""
    return [Summary(reader.fields(block), hides_earlier=block.get("content") is not None)]


def _search_result(reader: PartReader, block: Json) -> list[Part]:
    return [Document(reader.fields(block, ["content"]))]


def _tool_reference(reader: PartReader, block: Json) -> list[Part]:
    return [Opaque([*reader.fields(block), Loaded(string_at(block, "tool_name", "name"))])]


def _citations(_: PartReader, block: Json, key: str) -> list[Part]:
    positions = {"search_result_index", "document_index"}
    by_position = any(positions & one.keys() for one in objects(block[key]))
    return [Citation(block, key)] if by_position else []


def _tool_block(items: list[Json]) -> str:
    for block in objects_under("content", items):
        if type_of(block) in ("tool_use", "tool_result"):
            return "a `tool_use` or `tool_result` part"
    return ""


class AnthropicMessages(Api):
    name, vendor = "anthropic_messages", "anthropic"
    system_key, may_pause = "system", True
    signs = Signs(name, "Anthropic", ("messages", "system"), _tool_block)
    paths = (
        r"/v1/messages",
        r"/anthropic/models/(?P<model>[^/]+):(stream)?rawPredict",
        r"/model/(?P<model>(?=.*claude).+)/invoke(-with-response-stream)?",
        r"/model/(?P<any_model>.+)/invoke(-with-response-stream)?",
    )
    reply_keys = ("max_tokens",)
    tool_keys = ("tools", "tool_choice", "output_config", "output_format")
    setting_paths = ("tool_choice", "thinking", "output_config.effort")
    other_keys = (
        *("thinking", "thread", "container", CLAUDE_BREAKPOINT, "context_management"),
        *("compaction", "anthropic_version", claude.BETAS),
    )
    vocabulary = COMMON | Vocabulary(
        types={
            **dict.fromkeys(["tool_use", "server_tool_use", "mcp_tool_use"], clips("input")),
            **dict.fromkeys(["tool_result", "web_fetch_result"], clips("content")),
            **{f"{tool}_tool_result": clips("content") for tool in _RUN_BY_PROVIDER},
            "search_result": _search_result,
            "tool_reference": _tool_reference,
            "fallback": unread,
            "advisor_result": clips("text"),
            "code_execution_result": clips("stdout", "stderr"),
            "bash_code_execution_result": clips("stdout", "stderr"),
            "text_editor_code_execution_view_result": clips("content"),
            "text_editor_code_execution_str_replace_result": clips("lines"),
            "compaction": _compaction,
            **dict.fromkeys(_OPAQUE, opaque),
        },
        keys={
            **dict.fromkeys(["caller", "is_error", "clear_at", "output_config"], unread),
            "citations": _citations,
        },
    )

    def claims(self, body: bytes) -> bool:
        return b'"anthropic_version"' in body

    def layout(self, body: Body, model: str) -> Layout:
        layout = super().layout(body, model)
        layout.reply.thinking = type_of(body.get("thinking"))
        layout.reply.is_summary = type_of(body.get("compaction")) == "summarize"
        layout.model_in_path = "anthropic_version" in body
        layout.upkeep = claude.upkeep(body.get)
        if type_of(body.get("thread")) == "continue":
            layout.stored = Stored(history=True, system="in the thread", code="container" in body)
        layout.stored.is_thread = "thread" in body
        point = body.get(CLAUDE_BREAKPOINT, dict)
        layout.cache = CacheOptions(point, is_long_lived(point))
        return layout

    def tools(self, body: Body) -> Tools:
        tools = objects(body.get("tools", list))
        if any("function" in tool for tool in tools):
            raise field_error(
                "body.tools", 'has a tool with `function`: it looks like api "openai_chat"'
            )
        output = inner(body.get("output_config"), "format") or body.get("output_format")
        return Tools(
            tools=[_tool(tool) for tool in tools if not tool.get("defer_loading")],
            deferred=[_tool(tool) for tool in tools if tool.get("defer_loading")],
            forced=type_of(body.get("tool_choice")) in ("any", "tool"),
            output_schema=inner(output, "schema"),
            breakpoints=sum(len(breakpoints_on(tool)) for tool in tools),
        )

    def read(self, item: Json, path: str) -> Reading:
        reader, blocks = PartReader(self.vocabulary), content_of(item, path)
        parts = reader.fields(item, but=["content"])
        if isinstance(content := item.get("content"), list):
            for index in range(len(content)):
                parts += _read_block(reader, content, index, path)
        else:
            parts += reader.value(item, "content", ["content"])
        summaries = [n for n, p in enumerate(parts) if isinstance(p, Summary) and p.hides_earlier]
        role = message_role(item)
        start = 0 if role == "system" else max(summaries, default=0)
        only_results = bool(blocks) and all(type_of(block) == "tool_result" for block in blocks)
        reading = Reading(
            "tool" if only_results else role or "tool",
            [*find(Breakpoint, parts[:start]), *parts[start:]],
            expires=item.get("clear_at") == "next_user_message",
        )
        if blocks and type_of(blocks[-1]) == "tool_result" and reading.results:
            reading.end = _end_of(reading.results[-1], blocks[-1], item)
        elif role in ("user", "tool"):
            reading.end = Slot(item, "content")
        return reading

    def precedes_text(self, part: object) -> bool:
        return type_of(part) in ("tool_result", "compaction")

    def is_plain_system(self, item: Json) -> bool:
        # Others, such as those that add a tool, act on the turn where they stand.
        only_text = all(self.text_of(block) is not None for block in objects(item.get("content")))
        settings = item.get("clear_at") or item.get("output_config")
        return super().is_plain_system(item) and only_text and not settings

    def fits_system_field(self, item: Json, *, is_new: bool) -> bool:
        return self.is_plain_system(item)

    def caching(self, family: Family) -> Caching:
        return "explicit"

    def add_breakpoint(
        self, item: Json, family: Family, point: Json | None, *, before_end: bool
    ) -> bool:
        blocks = self.as_parts(Slot(item, "content"))[: -1 if before_end else None]
        return claude.put_breakpoint_on_last(list(filter(_can_carry_breakpoint, blocks)), point)

    def bind_loosely(self, body: Body, *, may_edit: bool) -> claude.Mismatch:
        on_bedrock = str(body.get("anthropic_version")).startswith("bedrock")
        return claude.bind_loosely(body.get, may_edit=may_edit, betas_in_body=on_bedrock)


def _tool(tool: Json) -> Tool:
    shown = ("type", "name", "description", "input_schema", "input_examples")
    return Tool(
        {key: tool[key] for key in shown if key in tool},
        tool.get("name"),
        tool.get("description"),
        tool.get("input_schema"),
        is_built_in=type_of(tool) not in ("function", "custom", ""),
        hidden_tokens=_TOOLSET_TOKENS.get(type_of(tool).rpartition("_")[0], BUILT_IN_TOKENS),
    )


def _read_block(reader: PartReader, content: list[object], index: int, path: str) -> list[Part]:
    block = content[index]
    if not isinstance(block, dict):
        return reader.value(content, index, ["content"])
    if type_of(block) == "tool_result":
        content_of(block, f"{path}.content[]")
        found = reader.value(block, "content", ["content"]) + breakpoints_on(block)
        result = Result.at(Slot(block, "content"), found, string_at(block, "tool_use_id"))
        return [*reader.fields(block, but=["content", CLAUDE_BREAKPOINT]), result]
    found = reader.part(block)
    if type_of(block).endswith("tool_use"):
        call = ToolUse(found, string_at(block, "id"), string_at(block, "name"))
        call.hosted = type_of(block) != "tool_use"
        if type_of(caller := block.get("caller")).startswith("code_execution"):
            call.content, call.by_code = breakpoints_on(block), string_at(caller, "tool_id")
        return [call]
    if "tool_use_id" in block:
        return [Result.in_fields(found, string_at(block, "tool_use_id"))]
    return found


def _end_of(result: Result, block: Json, message: Json) -> Slot | None:
    """The provider rejects text beside some blocks in one result, but takes it after the result."""
    kinds = set(map(type_of, objects(block.get("content"))))
    if kinds & {"tool_reference", "search_result"} and "browser_state" not in kinds:
        return Slot(message, "content")
    return result.end


def _can_carry_breakpoint(block: Json) -> bool:
    return type_of(block) in _CARRY_BREAKPOINTS or type_of(block).endswith(
        ("tool_use", "tool_result")
    )
