"""Anthropic's Messages API. Tool calls and their results are blocks inside messages."""

from ..text import is_blank
from ..tokens.families import Caching, Family
from .api import Api, Layout, content_of, message_role
from .body import Body, Json, inner, objects, string_at, type_of
from .common_parts import CLAUDE_MARK, COMMON, marks_on
from .parts import Call, Part, Reading, Result, Slot, Summary, Tool, Tools
from .reading import PartReader, Vocabulary, clips, opaque, unread

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_CARRY_MARKS = ("image", "document", "search_result", "compaction", "container_upload")
_RUN_BY_PROVIDER = (
    *("mcp", "web_search", "web_fetch", "advisor", "tool_search"),
    *("code_execution", "bash_code_execution", "text_editor_code_execution"),
)
_OPAQUE = (
    *("tool_reference", "browser_state", "container_upload", "fallback"),
    *("tool_addition", "tool_removal", "mcp_tool_listing", "tool_search_tool_search_result"),
    *("web_search_result", "advisor_redacted_result", "encrypted_code_execution_result"),
    *("code_execution_output", "bash_code_execution_output"),
    "text_editor_code_execution_create_result",
    *(f"{tool}_tool_result_error" for tool in _RUN_BY_PROVIDER),
)


class AnthropicMessages(Api):
    name, vendor = "anthropic_messages", "anthropic"
    system_key = "system"
    foreign_keys = ("input", "instructions")
    reply_keys = ("max_tokens",)
    tool_keys = ("tools", "tool_choice", "output_config", "output_format")
    other_keys = ("thinking", "thread", CLAUDE_MARK)
    vocabulary = COMMON | Vocabulary(
        types={
            **dict.fromkeys(["tool_use", "server_tool_use", "mcp_tool_use"], clips("input")),
            **dict.fromkeys(["tool_result", "web_fetch_result"], clips("content")),
            **{f"{tool}_tool_result": clips("content") for tool in _RUN_BY_PROVIDER},
            "search_result": clips("content", "source"),
            "advisor_result": clips("text"),
            "code_execution_result": clips("stdout", "stderr"),
            "bash_code_execution_result": clips("stdout", "stderr"),
            "text_editor_code_execution_view_result": clips("content"),
            "text_editor_code_execution_str_replace_result": clips("lines"),
            "compaction": lambda reader, block: [Summary(reader.fields(block))],
            **dict.fromkeys(_OPAQUE, opaque),
        },
        keys=dict.fromkeys(["caller", "is_error", "clear_at", "output_config"], unread),
    )

    def layout(self, body: Body) -> Layout:
        layout = super().layout(body)
        layout.has_thinking_budget = type_of(body.get("thinking")) == "enabled"
        layout.history_on_provider = type_of(body.get("thread")) == "continue"
        layout.has_mark = CLAUDE_MARK in body
        return layout

    def tools(self, body: Body) -> Tools:
        tools = objects(body.get("tools", list))
        if any("function" in tool for tool in tools):
            raise self.foreign("a tool with `function`", "body.tools")
        output = inner(body.get("output_config"), "format") or body.get("output_format")
        return Tools(
            tools=[_tool(tool) for tool in tools if not tool.get("defer_loading")],
            forced=type_of(body.get("tool_choice")) in ("any", "tool"),
            output_schema=inner(output, "schema"),
            marks=sum(len(marks_on(tool)) for tool in tools),
        )

    def read(self, item: Json, path: str) -> Reading:
        if item.get("role") == "tool" or item.get("tool_calls"):
            raise self.foreign("the role `tool` or `tool_calls`", path)
        reader, blocks = PartReader(self.vocabulary), content_of(item, path)
        parts = reader.fields(item, but=["content"])
        if isinstance(content := item.get("content"), list):
            for index in range(len(content)):
                parts += _read_block(reader, content, index, path)
        else:
            parts += reader.value(item, "content", ["content"])
        role = message_role(item) or "tool"
        if blocks and all(type_of(block) == "tool_result" for block in blocks):
            role = "tool"
        return Reading(role, parts, _end(item))

    def is_plain_system(self, item: Json) -> bool:
        # Others, such as those that add a tool, act on the turn where they stand.
        only_text = all(self.text_of(block) is not None for block in objects(item.get("content")))
        settings = item.get("clear_at") or item.get("output_config")
        return super().is_plain_system(item) and only_text and not settings

    def fits_system_field(self, item: Json, *, is_new: bool) -> bool:
        return self.is_plain_system(item)

    def caching(self, family: Family) -> Caching:
        return "marked"

    def add_mark(self, item: Json, family: Family, mark: Json | None, *, before_end: bool) -> bool:
        blocks, end = self.as_parts(Slot(item, "content")), _end(item)
        if before_end and end and end.holder is not item:
            blocks.pop()
        block = next(filter(_can_carry_mark, reversed(blocks)), None)
        if block and not block.get(CLAUDE_MARK):
            block[CLAUDE_MARK] = mark or {"type": "ephemeral"}
        return block is not None

    def take_mark(self, body: Body) -> Json | None:
        mark: Json | None = body.get(CLAUDE_MARK, dict)
        body.set(CLAUDE_MARK, None)
        return mark

    def allow_changed_history(self, body: Body) -> dict[str, str] | None:
        thinking = body.get("thinking", dict) or {"type": "adaptive"}
        if type_of(thinking) in ("disabled", "between_tools"):  # these take no such control
            return None
        binding = thinking.get("block_binding")
        if chosen := inner(binding, "prefix_mismatch_behavior"):
            return {} if chosen == "drop_block" else None
        binding = binding if isinstance(binding, dict) else {}
        thinking["block_binding"] = binding | {"prefix_mismatch_behavior": "drop_block"}
        body.set("thinking", thinking)
        return {"anthropic-beta": _BINDING_BETA}


def _tool(tool: Json) -> Tool:
    shown = ("type", "name", "description", "input_schema", "input_examples")
    return Tool(
        {key: tool[key] for key in shown if key in tool},
        tool.get("name"),
        tool.get("description"),
        tool.get("input_schema"),
        is_built_in=type_of(tool) not in ("function", "custom", ""),
    )


def _read_block(reader: PartReader, content: list[object], index: int, path: str) -> list[Part]:
    block = content[index]
    if not isinstance(block, dict):
        return reader.value(content, index, ["content"])
    if type_of(block) == "tool_result":
        content_of(block, f"{path}.content[]")
        found = reader.value(block, "content", ["content"]) + marks_on(block)
        result = Result(found, string_at(block, "tool_use_id"), [Slot(block, "content")])
        return [*reader.fields(block, but=["content", CLAUDE_MARK]), result]
    found = reader.part(block)
    if type_of(block).endswith("tool_use"):
        return [Call(found, string_at(block, "id"), string_at(block, "name"))]
    return [Result(found, string_at(block, "tool_use_id"))] if "tool_use_id" in block else found


def _end(message: Json) -> Slot | None:
    blocks = objects(message.get("content"))
    if blocks and type_of(blocks[-1]) == "tool_result":
        # The provider rejects text beside these in one result, so it goes after the result.
        kinds = set(map(type_of, objects(blocks[-1].get("content"))))
        if kinds.isdisjoint(("tool_reference", "search_result")):
            return Slot(blocks[-1], "content")
    return Slot(message, "content") if message_role(message) in ("user", "tool") else None


def _can_carry_mark(block: Json) -> bool:
    if (kind := type_of(block)) == "text":
        return not is_blank(str(block.get("text") or ""))
    return kind in _CARRY_MARKS or kind.endswith(("tool_use", "tool_result"))
