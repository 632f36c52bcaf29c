"""OpenAI's Responses API. Its array holds messages, and also items for calls and reasoning."""

from .api import Layout, content_of, message_role
from .body import (
    Body,
    Json,
    decode,
    decode_again,
    encode,
    inner,
    objects,
    string_at,
    type_of,
    wrong_type,
)
from .common_parts import CLAUDE_BREAKPOINT, COMMON, media
from .openai import OpenAIApi, forces_a_call, read_tool
from .parts import Loaded, Opaque, Part, Reading, Result, Slot, Summary, Text, Tool, Tools, ToolUse
from .signs import Signs
from .vocabulary import PartReader, Vocabulary, clips, opaque, unread

# These set up the turns that follow them, so they stay as system messages do.
_SETTINGS = ("additional_tools", "configuration_update", "mcp_list_tools", "compaction_trigger")
_TAKE_PARTS = ("function_call_output", "custom_tool_call_output")
_TAKE_A_STRING = ("local_shell_call_output", "apply_patch_call_output", "clock_call_output")
# The provider ran the tool, and the call has its result in it.
_WITH_RESULTS = ("mcp_call", "file_search_call", "web_search_call", "code_interpreter_call")
_OPAQUE = (
    *("computer_call", "computer_call_output", "local_shell_call", "shell_call", "clock_call"),
    *("mcp_approval_response", "image_generation_call", "item_reference"),
    *("video_metadata_call", "video_metadata_call_output", "video_read_call"),
    *("video_read_call_output", "reasoning_deadline", "current_time_reminder", "program"),
    *_SETTINGS,
)


def _code_run(reader: PartReader, item: Json) -> list[Part]:
    code = Text(item, "code", clippable=True, is_arguments=True)
    return reader.fields(item, ["outputs"], own={"code": [code]})


def _found_tools(reader: PartReader, item: Json) -> list[Part]:
    tools = objects(item.get("tools"))
    members = (member for tool in tools for member in objects(tool.get("tools")))
    loaded = (Loaded(string_at(tool, "name")) for tool in (*tools, *members))
    return [Opaque([*reader.fields(item), *loaded])]


class OpenAIResponses(OpenAIApi):
    name = "openai_responses"
    items_key, system_key = "input", "instructions"
    signs = Signs(name, "OpenAI", ("input", "instructions"))
    paths = (r"/responses(?P<summary>/compact)?",)
    reply_keys = ("max_output_tokens",)
    tool_keys = ("tools", "tool_choice", "text")
    setting_paths = ("tool_choice", "reasoning.effort")
    other_keys = (
        *("reasoning", "prompt_cache_options", CLAUDE_BREAKPOINT),
        *("previous_response_id", "conversation", "context_management", "truncation"),
    )
    part_keys = ("content", "output", "outputs", "results")
    text_type = "input_text"
    vocabulary = COMMON | Vocabulary(
        types={
            "message": clips("content"),
            "computer_screenshot": lambda reader, part: [Opaque(media("image")(reader, part))],
            **dict.fromkeys(["function_call", "tool_search_call"], clips("arguments")),
            "custom_tool_call": clips("input"),
            **dict.fromkeys([*_TAKE_PARTS, *_TAKE_A_STRING], clips("output")),
            "shell_call_output": clips("output", "stdout", "stderr"),
            "program_output": clips("result"),
            "apply_patch_call": clips("operation"),
            **dict.fromkeys(["create_file", "update_file", "delete_file"], clips("diff")),
            **dict.fromkeys(["mcp_call", "mcp_approval_request"], clips("arguments", "output")),
            **dict.fromkeys(["file_search_call", "web_search_call"], clips("results", "text")),
            **dict.fromkeys(["reasoning_text", "summary_text", "image_result"], opaque),
            "text_result": clips("snippet"),
            "code_interpreter_call": _code_run,
            "logs": clips("logs"),
            "tool_search_output": _found_tools,
            "compaction": lambda reader, item: [Summary(reader.fields(item))],
            **dict.fromkeys(_OPAQUE, opaque),
        },
        keys=dict.fromkeys(["phase", "caller", "execution", "fingerprint", "async"], unread),
    )

    def layout(self, body: Body, model: str) -> Layout:
        layout = super().layout(body, model)
        layout.stored.history = any(map(body.get, ("previous_response_id", "conversation")))
        layout.reply.is_summary = any(map(_is_compaction_trigger, layout.items[-2:]))
        if (context := inner(body.get("reasoning"), "context")) in ("all_turns", "current_turn"):
            layout.keeps_reasoning = context == "all_turns"
        return layout

    def items(self, body: Body) -> list[bytes]:
        """The array may be absent, or a string that stands for one user message."""
        if (array := body.items("input")) is not None:
            return array
        if not isinstance(text := body.get("input"), str | None):
            raise wrong_type("body.input", text, str, list)
        return [] if text is None else [encode(self.message("user", text))]

    def write_system(self, body: Body, message: Json | None) -> None:
        """The field takes only a string, so a billing header goes back on a line of its own."""
        content = inner(message, "content")
        if isinstance(content, list) and body.raw("instructions").startswith(b'"'):
            content = "\n".join(map(str, map(self.text_of, content)))
        body.set("instructions", content)

    def write_items(self, body: Body, items: list[bytes]) -> None:
        was_text = len(items) == 1 and body.raw("input").startswith(b'"')
        if was_text and isinstance(text := decode_again(items[0]).get("content"), str):
            body.set("input", text)
        else:
            super().write_items(body, items)

    def tools(self, body: Body) -> Tools:
        tools = [one for tool in objects(body.get("tools", list)) for one in _shown(tool)]
        output = inner(body.get("text"), "format")
        return Tools(
            tools=tools,
            forced=forces_a_call(body),
            output_schema=output if type_of(output) == "json_schema" else None,
        )

    def read(self, item: Json, path: str) -> Reading:
        kind, reader = type_of(item), PartReader(self.vocabulary)
        if self.is_message(item):
            content_of(item, path)
            role = message_role(item)
            end = Slot(item, "content") if role in ("user", "tool") else None
            return Reading(role or "tool", reader.fields(item, ["content"]), end)
        if kind == "agent_message" and not item.get("agent"):  # or the provider runs that agent
            content_of(item, path)
            between = string_at(item, "author"), string_at(item, "recipient")
            parts = reader.fields(item, ["content"])
            return Reading("user", parts, Slot(item, "content"), between=between)
        if kind.endswith(("_output", "_response")):
            return _read_output(reader, item, path)
        parts = reader.part(item)
        if kind in _SETTINGS:
            return Reading("system", parts)
        if call := string_at(item, "id" if kind == "mcp_approval_request" else "call_id"):
            parts = [_call(item, call, parts)]
        elif kind in _WITH_RESULTS:
            answers, tool = string_at(item, "approval_request_id"), string_at(item, "name", "type")
            parts = [Result.in_fields(parts, answers, tool)]
        return Reading("assistant", parts)

    def is_message(self, item: Json) -> bool:
        """Other items may have a role too, but no content."""
        return "role" in item and (type_of(item) in ("message", "") or "content" in item)

    def lacks_role(self, item: Json) -> bool:
        is_meant_as_message = type_of(item) in ("message", "") and "content" in item
        return (is_meant_as_message or self.is_message(item)) and super().lacks_role(item)

    def is_plain_system(self, item: Json) -> bool:
        return self.is_message(item) and super().is_plain_system(item)

    def without_reasoning(self, item: Json) -> Json | None:
        return None if type_of(item) == "reasoning" else item

    def fits_system_field(self, item: Json, *, is_new: bool) -> bool:
        # A provider that stores the conversation keeps its items but not its instructions, so a
        # directive that went in as an item would pile up, once for each turn.
        return is_new and isinstance(item.get("content"), str)


def _is_compaction_trigger(data: bytes) -> bool:
    return b"compaction_trigger" in data and type_of(decode(data, "body")) == "compaction_trigger"


def _shown(tool: Json) -> list[Tool]:
    """Of a deferred function, the model sees the name and description, or just its namespace's."""
    about = read_tool({key: tool.get(key) for key in ("name", "description")})
    if type_of(tool) != "namespace":
        return [about if tool.get("defer_loading") and "name" in tool else read_tool(tool)]
    members = objects(tool.get("tools"))
    loaded = [read_tool(member) for member in members if not member.get("defer_loading")]
    return loaded + [about] * (len(loaded) < len(members))


def _call(item: Json, call_id: str, content: list[Part]) -> ToolUse:
    call = ToolUse(content, call_id, string_at(item, "name", "type"), hosted=None)
    if type_of(caller := item.get("caller")) == "program":
        call.content, call.by_code = [], string_at(caller, "caller_id")
    if environment := type_of(item.get("environment")):
        call.hosted = environment != "local"
    return call


def _read_output(reader: PartReader, item: Json, path: str) -> Reading:
    kind, call = type_of(item), string_at(item, "call_id", "approval_request_id", "id")
    if type_of(item.get("caller")) == "program":
        return Reading("tool", [Result([], call)])
    if kind in _TAKE_PARTS:
        content_of(item, path, "output")
        result = Result.at(Slot(item, "output"), reader.value(item, "output", ["output"]), call)
        return Reading("tool", [*reader.fields(item, but=["output"]), result], result.end)
    # What the provider ran is part of the model's own response. Only the provider gives ids.
    hosted = item.get("execution") == "server" or kind == "program_output"
    hosted |= kind == "shell_call_output" and bool(item.get("id"))
    result = Result.in_fields(reader.part(item), call)
    return Reading("assistant" if hosted else "tool", [result])
