"""Fails when an SDK gains a type that its adapter has not been told about.

Give the type a reader in the adapter's vocabulary, or list it as opaque there.
"""

import re
import typing

import pytest
from anthropic.types import MessageParam, ToolUnionParam
from anthropic.types.beta import BetaToolUnionParam
from google.genai import types as genai
from openai.types.chat import ChatCompletionToolUnionParam
from openai.types.responses import ToolParam
from typing_extensions import is_typeddict

from ibex_context.apis import APIS
from tests.support.sdk_types import CONVERSE, ITEM_TYPES, fields, options

TOOL_TYPES = {
    "openai_chat": [ChatCompletionToolUnionParam],
    "openai_responses": [ToolParam],
    "anthropic_messages": [BetaToolUnionParam, ToolUnionParam],
}
# Less their dates. Any but a function is charged for its text, and a flat sum. When an SDK gains
# one, see whether its provider charges more than that.
KNOWN_TOOLS = {
    "openai_chat": "function custom",
    "openai_responses": """
        function custom namespace tool_search mcp programmatic_tool_calling file_search web_search
        web_search_preview image_generation video_read computer computer_use_preview
        code_interpreter shell local_shell apply_patch clock""",
    "anthropic_messages": """
        custom bash computer text_editor memory wait advisor web_search web_fetch code_execution
        mcp_toolset computer_toolset browser_toolset tool_search_tool_bm25
        tool_search_tool_regex""",
    "gemini": """
        function_declarations code_execution computer_use mcp_servers url_context google_search
        google_search_retrieval enterprise_web_search google_maps retrieval file_search
        parallel_ai_search exa_ai_search""",
    "bedrock_converse": "toolSpec systemTool cachePoint",
}
# Blocks and items nest under these keys. Other typed values are settings, such as a `caller`.
HOLD_PARTS = ("content", "output", "outputs", "results", "operation", "tool_references")


def literals(kind):
    return [
        name
        for one in options(kind)
        for name in (typing.get_args(one) if typing.get_origin(one) is typing.Literal else ())
    ]


def type_names(kind, keys=()):
    """The values of `type` that it may have, and that its parts under `keys` may."""
    names = set()
    for one in options(kind):
        if is_typeddict(one):
            hints = fields(one)[0]
            names.update(literals(hints.get("type")))
            names.update(*(type_names(hints[key], keys) for key in keys if key in hints))
        elif typing.get_origin(one) not in (None, typing.Literal):
            names |= type_names(typing.get_args(one)[0], keys)
    return names


@pytest.mark.parametrize("api", TOOL_TYPES)
def test_every_block_and_item_is_handled_or_listed_as_opaque(api):
    kinds = [ITEM_TYPES[api], *[MessageParam] * (api == "anthropic_messages")]
    names = set().union(*(type_names(kind, HOLD_PARTS) for kind in kinds))
    assert len(names) >= 5
    assert names - APIS[api].vocabulary.types.keys() == set()


@pytest.mark.parametrize("api", TOOL_TYPES)
def test_every_tool_is_handled_or_listed_as_opaque(api):
    dated = set().union(*map(type_names, TOOL_TYPES[api]))
    assert {re.sub(r"_20[\d_]+$", "", name) for name in dated} == set(KNOWN_TOOLS[api].split())


def test_the_walk_reaches_parts_inside_results():
    found = type_names(ITEM_TYPES["anthropic_messages"], HOLD_PARTS)
    assert {"browser_state", "web_fetch_result", "bash_code_execution_output"} <= found


def test_every_part_and_tool_of_gemini_is_handled_or_listed_as_opaque():
    members = [*genai.Part.model_fields.items(), *genai.FunctionResponsePart.model_fields.items()]
    keys = {key for name, field in members for key in (name, field.alias)}
    assert keys == APIS["gemini"].vocabulary.untyped.keys()
    assert genai.Tool.model_fields.keys() == set(KNOWN_TOOLS["gemini"].split())


def test_every_block_and_tool_of_converse_is_handled_or_listed_as_opaque():
    shapes = ("ContentBlock", "SystemContentBlock", "ToolResultContentBlock")
    keys = {key for shape in shapes for key in CONVERSE.shape_for(shape).members}
    assert keys == APIS["bedrock_converse"].vocabulary.untyped.keys()
    assert CONVERSE.shape_for("Tool").members.keys() == set(KNOWN_TOOLS["bedrock_converse"].split())
