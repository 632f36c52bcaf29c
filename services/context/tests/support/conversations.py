"""Conversations that are written once and spelt in each API's own form."""

import base64
import json
import struct
import zlib
from dataclasses import dataclass, field

from tests.support.dialects import DIALECTS, from_anthropic, item_from_anthropic
from tests.support.provider_rules import ARRAY

MODELS = {
    "openai_chat": "gpt-4o",
    "openai_responses": "gpt-5.6",
    "anthropic_messages": "claude-sonnet-4-6",
    "gemini": "gemini-3-flash-preview",
    "bedrock_converse": "us.anthropic.claude-sonnet-4-6",
}


def png(width, height):
    """Base64 of a black image."""

    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    header = struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)
    pixels = zlib.compress(bytes((width + 15) // 8 * height))
    data = chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + data).decode()


@dataclass
class Call:
    id: str
    result: str
    arguments: dict = field(default_factory=dict)
    name: str = "tool_0"


@dataclass
class Step:
    """What the assistant says and calls, and what the user says after it."""

    says: str = ""
    calls: list = field(default_factory=list)
    user: str = ""
    thinking: str = ""
    image: str = ""
    as_parts: bool = False


def user(api, text, *, image="", as_parts=False):
    if api in DIALECTS:
        return item_from_anthropic(api, user("anthropic_messages", text, image=image))
    if not (image or as_parts):
        return {"role": "user", "content": text}
    kind = "input_text" if api == "openai_responses" else "text"
    return {"role": "user", "content": [{"type": kind, "text": text}, *_images(api, image)]}


def spell(api, step):
    """A step's items."""
    if api in DIALECTS:
        turn, *after = spell("anthropic_messages", step)
        for call, result in zip(step.calls, after[0]["content"] if after else (), strict=False):
            result["name"] = call.name
        if api == "gemini" and step.calls and step.user:  # no text may follow a response
            own = after[0]["content"][len(step.calls) :]
            after = [after[0] | {"content": after[0]["content"][: len(step.calls)]}]
            after.append({"role": "user", "content": own})
        return [item_from_anthropic(api, message) for message in (turn, *after)]
    after = [user(api, step.user, image=step.image, as_parts=step.as_parts)] if step.user else []
    if api == "openai_chat":
        calls = [
            {
                "id": c.id,
                "type": "function",
                "function": {"name": c.name, "arguments": json.dumps(c.arguments)},
            }
            for c in step.calls
        ]
        turn = {"role": "assistant", "content": step.says or None} | (
            {"tool_calls": calls} if calls else {}
        )
        results = [{"role": "tool", "tool_call_id": c.id, "content": c.result} for c in step.calls]
        return [turn, *results, *after]
    if api == "openai_responses":
        turn = [
            {
                "type": "function_call",
                "id": f"fc_{c.id}",
                "call_id": c.id,
                "name": c.name,
                "arguments": json.dumps(c.arguments),
            }
            for c in step.calls
        ]
        if step.thinking and turn:
            turn.insert(
                0,
                {
                    "type": "reasoning",
                    "id": f"rs_{turn[0]['id']}",
                    "summary": [],
                    "encrypted_content": "g" * 1400,
                },
            )
        says = [{"role": "assistant", "content": step.says}] if step.says else []
        results = [
            {"type": "function_call_output", "call_id": c.id, "output": c.result}
            for c in step.calls
        ]
        return [*says, *turn, *results, *after]
    turn = [{"type": "thinking", "thinking": step.thinking, "signature": "c2ln"}] * bool(
        step.thinking
    )
    turn += [{"type": "text", "text": step.says}] * bool(step.says)
    turn += [
        {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in step.calls
    ]
    results = [
        {
            "type": "tool_result",
            "tool_use_id": c.id,
            "content": [{"type": "text", "text": c.result}] if step.as_parts else c.result,
        }
        for c in step.calls
    ]
    if results:
        own = [{"type": "text", "text": step.user}, *_images(api, step.image)] if step.user else []
        after = [{"role": "user", "content": results + own}]
    return [{"role": "assistant", "content": turn}, *after]


def body_of(api, task, steps=(), *, system="", tools=0, **fields):
    items = [user(api, task), *(item for step in steps for item in spell(api, step))]
    if api in DIALECTS:
        rest = body_of("anthropic_messages", task, system=system, tools=tools, model=MODELS[api])
        return from_anthropic(api, rest) | {ARRAY[api]: items} | fields
    body = {"model": MODELS[api], **({"max_tokens": 1024} if api == "anthropic_messages" else {})}
    if system and api == "openai_chat":
        items.insert(0, {"role": "system", "content": system})
    elif system:
        body["system" if api == "anthropic_messages" else "instructions"] = system
    if tools:
        body["tools"] = [_tool(api, number) for number in range(tools)]
    return body | {ARRAY[api]: items} | fields


def _images(api, data):
    url = f"data:image/png;base64,{data}"
    shapes = {
        "openai_chat": {"type": "image_url", "image_url": {"url": url}},
        "openai_responses": {"type": "input_image", "image_url": url, "detail": "auto"},
        "anthropic_messages": {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": data},
        },
    }
    return [shapes[api]] if data else []


def _tool(api, number):
    path = {"type": "string", "description": "The file to work on, relative to the repository."}
    schema = {"type": "object", "properties": {"path": path}, "required": ["path"]}
    named = {"name": f"tool_{number}", "description": f"Runs check number {number} on one file."}
    if api == "anthropic_messages":
        return named | {"input_schema": schema}
    function = named | {"parameters": schema, "strict": False}
    return {"type": "function", **({"function": function} if api == "openai_chat" else function)}
