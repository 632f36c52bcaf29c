"""OpenAI's Chat Completions API, and the many servers that copy it."""

from .api import Api, Shape, content_of, inner, message_role, objects, string_at
from .billing import Tools
from .body import Body, Json
from .content import type_of


class OpenAIChat(Api):
    name, vendor = "openai_chat", "openai"
    foreign_keys = ("input", "system")
    reply_keys = ("max_completion_tokens", "max_tokens")
    tool_keys = ("tools", "functions", "tool_choice", "response_format")

    def tools(self, body: Body) -> Tools:
        tools = objects(body.get("tools", list))
        flat = [inner(tool, type_of(tool)) or tool for tool in tools]
        choice = body.get("tool_choice")
        return Tools(
            objects(flat) + objects(body.get("functions", list)),
            forced=choice == "required" or isinstance(choice, dict),
            output_schema=inner(body.get("response_format"), "json_schema"),
        )

    def shape(self, item: Json, path: str) -> Shape:
        if any(type_of(part) in ("tool_use", "tool_result") for part in content_of(item, path)):
            raise self.foreign("a `tool_use` or `tool_result` part", path)
        role = message_role(item)
        if role == "tool":
            return Shape(
                role, answers=[string_at(item, "tool_call_id")], results=[(item, "content")]
            )
        calls = [string_at(call, "id") for call in objects(item.get("tool_calls"))]
        return Shape(role or "tool", calls + [""] * bool(item.get("function_call")))
