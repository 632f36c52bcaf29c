"""OpenAI's Chat Completions API, and the many servers that copy it."""

from .api import Layout, content_of, message_role
from .body import Body, Json, inner, objects, string_at, type_of
from .common_parts import COMMON, reasoning
from .openai import OpenAIApi, forces_a_call, read_tool
from .parts import Call, Reading, Result, Slot, Tools
from .reading import PartReader, Vocabulary

# As gateways and other servers send it back.
_REASONING_KEYS = ("thinking_blocks", "reasoning_details", "reasoning_content", "reasoning")
_IN_CALLS = ("function", "custom", "arguments", "input")


class OpenAIChat(OpenAIApi):
    name = "openai_chat"
    foreign_keys = ("input", "system")
    reply_keys = ("max_completion_tokens", "max_tokens")
    tool_keys = ("tools", "functions", "tool_choice", "response_format")
    other_keys = ("thinking", "prompt_cache_options")
    part_keys = ("content", "tool_calls")
    vocabulary = COMMON | Vocabulary(
        types={}, keys=dict.fromkeys(_REASONING_KEYS, lambda _, item, key: [reasoning(item[key])])
    )

    def layout(self, body: Body) -> Layout:
        layout = super().layout(body)
        layout.has_thinking_budget = type_of(body.get("thinking")) == "enabled"
        return layout

    def tools(self, body: Body) -> Tools:
        flat = [inner(tool, type_of(tool)) or tool for tool in objects(body.get("tools", list))]
        return Tools(
            tools=list(map(read_tool, objects(flat) + objects(body.get("functions", list)))),
            forced=forces_a_call(body),
            output_schema=inner(body.get("response_format"), "json_schema"),
            has_openai_prompt=True,
        )

    def read(self, item: Json, path: str) -> Reading:
        if any(type_of(part) in ("tool_use", "tool_result") for part in content_of(item, path)):
            raise self.foreign("a `tool_use` or `tool_result` part", path)
        reader, role, slot = PartReader(self.vocabulary), message_role(item), Slot(item, "content")
        parts = reader.fields(item, ["refusal"], but=["content", "tool_calls", "function_call"])
        content = reader.value(item, "content", ["content"])
        if role == "tool":
            content = [Result(content, string_at(item, "tool_call_id"), [slot])]
        for call in objects(item.get("tool_calls")) + objects([item.get("function_call")]):
            tool = string_at(objects([call.get(type_of(call)), call])[0], "name")
            content.append(Call(reader.fields(call, _IN_CALLS), string_at(call, "id"), tool))
        return Reading(role or "tool", parts + content, slot if role in ("user", "tool") else None)
