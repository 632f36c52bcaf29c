"""OpenAI's Chat Completions API, and the many servers that copy it."""

from ..tokens.families import Caching, Family
from . import claude
from .api import Layout, content_of, message_role
from .body import Body, Json, inner, objects, string_at, type_of
from .common_parts import CLAUDE_BREAKPOINT, COMMON, breakpoints_on, reasoning
from .openai import OpenAIApi, forces_a_call, read_tool
from .parts import Opaque, Part, Reading, Reasoning, Result, Slot, Tools, ToolUse, find
from .signs import Signs
from .vocabulary import PartReader, Vocabulary

# As gateways and other servers send it back. Some send two of these, and the model reads one.
_REASONING_KEYS = ("thinking_blocks", "reasoning_details", "reasoning_content", "reasoning")
_CARRY_BREAKPOINTS = ("text", "image_url", "file", "image", "document")
_IN_CALLS = ("function", "custom", "arguments", "input")
# A message's keys that `read` sees to itself. The vocabulary reads the rest.
_OWN_KEYS = {"role", "content", "tool_calls", "tool_call_id", "function_call", CLAUDE_BREAKPOINT}


def _reasoning(_: PartReader, item: Json, key: str) -> list[Part]:
    is_first = key == next(filter(item.get, _REASONING_KEYS), None)
    return [reasoning(item[key])] if is_first else []


def _signature(reader: PartReader, node: Json, key: str) -> list[Part]:
    """Gemini's, on a message or a call."""
    signature = string_at(inner(node[key], "google"), "thought_signature")
    return reader.value(node, key, ()) + [Reasoning("", len(signature))] * bool(signature)


def _calls(item: Json) -> list[Json]:
    calls, older = objects(item.get("tool_calls")), item.get("function_call")
    return [*calls, older] if isinstance(older, dict) else calls


def _tool_message(items: list[Json]) -> str:
    has_tools = any(item.get("role") == "tool" or item.get("tool_calls") for item in items)
    return "the role `tool` or `tool_calls`" if has_tools else ""


class OpenAIChat(OpenAIApi):
    name = "openai_chat"
    signs = Signs(name, "OpenAI", ("messages",), _tool_message, tolerated=("instructions",))
    paths = (r"(/deployments/(?P<deployment>[^/]+))?/chat/completions",)
    reply_keys = ("max_completion_tokens", "max_tokens")
    tool_keys = ("tools", "functions", "tool_choice", "response_format")
    setting_paths = (
        "tool_choice",
        "thinking",
        "reasoning_effort",
        "reasoning",
        "output_config.effort",
    )
    other_keys = (
        "thinking",
        "reasoning_effort",
        "context_management",
        "prompt_cache_options",
        CLAUDE_BREAKPOINT,
    )
    part_keys = ("content", "tool_calls")
    vocabulary = COMMON | Vocabulary(
        keys={**dict.fromkeys(_REASONING_KEYS, _reasoning), "extra_content": _signature}
    )

    def layout(self, body: Body, model: str) -> Layout:
        layout = super().layout(body, model)
        layout.reply.thinking = type_of(body.get("thinking"))
        return layout

    def tools(self, body: Body) -> Tools:
        tools = objects(body.get("tools", list))
        flat = objects([inner(tool, type_of(tool)) or tool for tool in tools])
        return Tools(
            tools=list(map(read_tool, flat + objects(body.get("functions", list)))),
            forced=forces_a_call(body),
            output_schema=inner(body.get("response_format"), "json_schema"),
            breakpoints=sum(
                bool(breakpoints_on(a) or breakpoints_on(b))
                for a, b in zip(tools, flat, strict=False)
            ),
            has_openai_prompt=True,
        )

    def read(self, item: Json, path: str) -> Reading:
        content_of(item, path)
        reader, role, slot = PartReader(self.vocabulary), message_role(item), Slot(item, "content")
        parts = reader.fields(item, ["refusal"], but=_OWN_KEYS)
        content = reader.value(item, "content", ["content"]) + breakpoints_on(item)
        end = slot if role == "user" else None
        if role == "tool":
            result = Result.at(
                slot, content, string_at(item, "tool_call_id"), string_at(item, "name")
            )
            content, end = [result], result.end
        for call in _calls(item):
            tool = string_at(call.get(type_of(call), call), "name")
            found = reader.fields(call, _IN_CALLS)
            if find(Reasoning, found):  # a signed call must go back as it came
                found = [Opaque(found)]
            content.append(ToolUse(found, string_at(call, "id"), tool))
        return Reading(role or "tool", parts + content, end)

    def caching(self, family: Family) -> Caching:
        return "prefix" if family.breakpoints_follow_text else family.caching

    def add_breakpoint(
        self, item: Json, family: Family, point: Json | None, *, before_end: bool
    ) -> bool:
        """For Claude, a tool message becomes a result, whose own parts can't carry a breakpoint."""
        if family.caching != "explicit":
            return super().add_breakpoint(item, family, point, before_end=before_end)
        if message_role(item) == "tool":
            return not before_end and claude.put_breakpoint_on_last([item], point)
        if calls := objects(item.get("tool_calls")):
            return claude.put_breakpoint_on_last(calls, point)
        parts = self.as_parts(Slot(item, "content"))
        return claude.put_breakpoint_on_last(
            [part for part in parts if type_of(part) in _CARRY_BREAKPOINTS], point
        )

    def bind_loosely(self, body: Body, *, may_edit: bool) -> claude.Mismatch:
        is_off = body.get("reasoning_effort") == "none"
        return claude.bind_loosely(body.get, may_edit=may_edit and not is_off)

    def without_reasoning(self, item: Json) -> Json | None:
        item = {key: value for key, value in item.items() if key not in _REASONING_KEYS}
        return super().without_reasoning(item) or (item if item.get("tool_calls") else None)
