"""Anthropic's Messages API. Tool calls and their results are blocks inside messages."""

from .api import Api, Shape, Slot, content_of, inner, is_text_part, message_role, objects, string_at
from .billing import Tools
from .body import Body, Json
from .content import type_of

_BINDING_BETA = "thinking-binding-controls-2026-08-01"


class AnthropicMessages(Api):
    name, vendor = "anthropic_messages", "anthropic"
    system_key = "system"
    foreign_keys = ("input", "instructions")
    reply_keys = ("max_tokens",)
    tool_keys = ("tools", "tool_choice", "output_config", "output_format")

    def history_on_provider(self, body: Body) -> bool:
        return type_of(body.get("thread")) == "continue"

    def tools(self, body: Body) -> Tools:
        tools = objects(body.get("tools", list))
        if any("function" in tool for tool in tools):
            raise self.foreign("a tool with `function`", "body.tools")
        output = inner(body.get("output_config"), "format") or body.get("output_format")
        billed = ("type", "name", "description", "input_schema", "input_examples")
        return Tools(
            [{k: t[k] for k in billed if k in t} for t in tools if not t.get("defer_loading")],
            forced=type_of(body.get("tool_choice")) in ("any", "tool"),
            output_schema=inner(output, "schema"),
        )

    def shape(self, item: Json, path: str) -> Shape:
        if item.get("role") == "tool" or item.get("tool_calls"):
            raise self.foreign("the role `tool` or `tool_calls`", path)
        blocks = content_of(item, path)
        results = [block for block in blocks if type_of(block) == "tool_result"]
        for block in results:
            content_of(block, f"{path}.content[]")
        role = message_role(item) or "tool"
        return Shape(
            "tool" if results and len(results) == len(blocks) else role,
            calls=[
                string_at(block, "id") for block in blocks if type_of(block).endswith("tool_use")
            ],
            answers=[string_at(block, "tool_use_id") for block in blocks if "tool_use_id" in block],
            results=[(block, "content") for block in results],
            is_summary=any(type_of(block) == "compaction" for block in blocks),
        )

    def is_plain_system(self, item: Json) -> bool:
        # Others, such as those that add a tool, act on the turn where they stand.
        only_text = all(map(is_text_part, objects(item.get("content"))))
        settings = item.get("clear_at") or item.get("output_config")
        return super().is_plain_system(item) and only_text and not settings

    def fits_system_field(self, item: Json, *, is_new: bool) -> bool:
        return self.is_plain_system(item)

    def text_slot(self, item: Json) -> Slot | None:
        blocks = objects(item.get("content"))
        if blocks and type_of(blocks[-1]) == "tool_result":
            # The provider rejects text beside these in one result, so it goes after the result.
            kinds = set(map(type_of, objects(blocks[-1].get("content"))))
            if kinds.isdisjoint(("tool_reference", "search_result")):
                return blocks[-1], "content"
        return super().text_slot(item)

    def allow_changed_history(self, body: Body) -> dict[str, str] | None:
        """Ask the provider to drop thinking that no longer matches, where it would answer 400.

        Returns the headers to send, or None if thinking will not be dropped.
        """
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
