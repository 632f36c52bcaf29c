"""What OpenAI's two APIs share: their tools and their cache breakpoints."""

from ..tokens.families import Caching, Family
from .api import Api, CacheOptions, Layout
from .body import Body, Json, inner, objects, type_of
from .claude import upkeep
from .common_parts import CLAUDE_BREAKPOINT, OPENAI_BREAKPOINT, is_long_lived
from .parts import Tool


class OpenAIApi(Api):
    vendor, is_widely_copied = "openai", True

    def layout(self, body: Body, model: str) -> Layout:
        layout = super().layout(body, model)
        point, options = body.get(CLAUDE_BREAKPOINT), body.get("prompt_cache_options")
        layout.cache = CacheOptions(
            breakpoint=point if isinstance(point, dict) else None,
            is_long=is_long_lived(point) or is_long_lived(options),
            is_by_hand=inner(options, "mode") == "explicit",
        )
        shortens = objects(body.get("context_management")) or body.get("truncation") == "auto"
        layout.upkeep = upkeep(body.get) or ("shortens" if shortens else "")  # gateways take both
        output = body.get("response_format") or inner(body.get("text"), "format")
        layout.reply.is_json = type_of(output) == "json_object"
        return layout

    def caching(self, family: Family) -> Caching:
        return "implied" if family.caching == "implied" else "prefix"

    def add_breakpoint(
        self, item: Json, family: Family, point: Json | None, *, before_end: bool
    ) -> bool:
        # The legacy function role takes only a string, and an agent's message may be encrypted.
        takes_one = item.get("role") != "function" and type_of(item) != "agent_message"
        end = self.read(item, "body").end if takes_one else None
        if parts := self.as_parts(end) if end else []:
            parts[-1][OPENAI_BREAKPOINT] = {"mode": "explicit"}
        return bool(parts)


def read_tool(tool: Json) -> Tool:
    return Tool(
        tool,
        tool.get("name"),
        tool.get("description"),
        tool.get("parameters") or tool.get("input_schema"),
        tool.get("format"),
        is_built_in=type_of(tool) not in ("function", "custom", ""),
    )


def forces_a_call(body: Body) -> bool:
    choice = body.get("tool_choice")
    return choice == "required" or isinstance(choice, dict)
