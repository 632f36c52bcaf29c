"""OpenAI's Responses API. Its array holds messages, and also items for calls and reasoning."""

from ..tokens.families import Family
from .api import Api, Shape, Slot, content_of, inner, message_role, objects, string_at
from .billing import Tools
from .body import Body, Json
from .content import type_of

# These set up the turns that follow them, so they stay as system messages do.
_SETTINGS = {"additional_tools", "configuration_update", "mcp_list_tools", "compaction_trigger"}
_TAKES_PARTS = {"function_call_output", "custom_tool_call_output"}


class OpenAIResponses(Api):
    name, vendor = "openai_responses", "openai"
    items_key, system_key = "input", "instructions"
    foreign_keys = ("messages", "system")
    reply_keys = ("max_output_tokens",)
    tool_keys = ("tools", "tool_choice", "text")
    text_type = "input_text"
    takes_text_input = True

    def history_on_provider(self, body: Body) -> bool:
        return bool(body.get("previous_response_id") or body.get("conversation"))

    def keeps_reasoning(self, body: Body, family: Family) -> bool:
        context = inner(body.get("reasoning"), "context")
        return context == "all_turns" or (family.keeps_reasoning and context != "current_turn")

    def tools(self, body: Body) -> Tools:
        tools = []
        for tool in objects(body.get("tools", list)):
            tools += objects(tool.get("tools")) if type_of(tool) == "namespace" else [tool]
        choice, output = body.get("tool_choice"), inner(body.get("text"), "format")
        return Tools(
            tools,
            forced=choice == "required" or isinstance(choice, dict),
            output_schema=output if type_of(output) == "json_schema" else None,
        )

    def shape(self, item: Json, path: str) -> Shape:
        kind = type_of(item)
        if kind in _SETTINGS:
            return Shape("system")
        if kind in ("message", "") and "role" in item:
            content_of(item, path)
            return Shape(message_role(item) or "tool")
        if kind.endswith(("_output", "_response")):
            if kind in _TAKES_PARTS:
                content_of(item, path, "output")
            answer = string_at(item, "call_id", "approval_request_id", "id")
            return Shape("tool", answers=[answer], results=_results(item))
        # An MCP call that was approved names the request that came before it.
        approval = string_at(item, "approval_request_id")
        call = (
            string_at(item, "id") if kind == "mcp_approval_request" else string_at(item, "call_id")
        )
        return Shape(
            "assistant",
            calls=[call] if call else [],
            answers=[approval] if approval else [],
            is_summary=kind == "compaction",
        )

    def fits_system_field(self, item: Json, *, is_new: bool) -> bool:
        # A provider that stores the conversation keeps its items but not its instructions, so a
        # directive that went in as an item would pile up, once for each turn.
        return is_new and isinstance(item.get("content"), str)

    def text_slot(self, item: Json) -> Slot | None:
        if type_of(item) in _TAKES_PARTS:
            return item, "output"
        return super().text_slot(item)


def _results(item: Json) -> list[Slot]:
    if type_of(item) == "shell_call_output":
        chunks = objects(item.get("output"))
        return [(chunk, key) for chunk in chunks for key in ("stdout", "stderr") if chunk.get(key)]
    # Any other output, such as a screenshot, has a type that a placeholder would break.
    if type_of(item) in _TAKES_PARTS or isinstance(item.get("output"), str):
        return [(item, "output")]
    return []
