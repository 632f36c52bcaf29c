"""Gemini's and Converse's bodies, to and from the form of Anthropic's.

Tests write a conversation once, and check what any API must keep once. Ids that Gemini may lack are
kept here, so that a call can be followed.
"""

DIALECTS = ("gemini", "bedrock_converse")


def from_anthropic(api, body):
    """The model stays in the body, where the service also looks for it."""
    system, tools = body.get("system"), body.get("tools", [])
    items = [item_from_anthropic(api, message) for message in body["messages"]]
    if api == "gemini":
        functions = [_renamed(tool, input_schema="parametersJsonSchema") for tool in tools]
        fields = {
            "generationConfig": {"maxOutputTokens": body["max_tokens"]},
            "systemInstruction": system and {"parts": [{"text": system}]},
            "tools": tools and [{"functionDeclarations": functions}],
            "contents": items,
        }
    else:
        specs = (tool | {"input_schema": {"json": tool["input_schema"]}} for tool in tools)
        specs = [{"toolSpec": _renamed(spec, input_schema="inputSchema")} for spec in specs]
        fields = {
            "inferenceConfig": {"maxTokens": body["max_tokens"]},
            "system": system and [{"text": system}],
            "toolConfig": tools and {"tools": specs},
            "messages": items,
        }
    return {"model": body["model"]} | {key: value for key, value in fields.items() if value}


def item_from_anthropic(api, message):
    blocks = _blocks(message["content"])
    if api == "bedrock_converse":
        return {"role": message["role"], "content": list(map(_to_converse, blocks))}
    parts = list(map(_to_gemini, blocks))
    for call in [part for part in parts if "functionCall" in part][:1]:
        call["thoughtSignature"] = "c2ln"
    return {"role": "model" if message["role"] == "assistant" else "user", "parts": parts}


def to_anthropic(api, body):
    """A cache point becomes a mark on the block before it."""
    if api == "gemini":
        system = (body.get("systemInstruction") or body.get("system_instruction") or {}).get(
            "parts", []
        )
        roles = {"model": "assistant"}
        messages = [
            {"role": roles.get(item["role"], "user"), "content": [*map(_of_gemini, item["parts"])]}
            for item in body["contents"]
        ]
        system, tools = list(map(_of_gemini, system)), body.get("tools", [])
    else:
        messages = [item | {"content": _of_converse(item["content"])} for item in body["messages"]]
        system = _of_converse(body.get("system", []))
        tools = _of_converse(body.get("toolConfig", {}).get("tools", []))
    return {"model": body.get("model"), "system": system, "tools": tools, "messages": messages}


def _renamed(value, **names):
    return {names.get(key, key): field for key, field in value.items()}


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _to_gemini(block):
    match block["type"]:
        case "thinking":
            return {"text": block["thinking"], "thought": True}
        case "tool_use":
            call = {"id": block["id"], "name": block["name"], "args": block["input"]}
            return {"functionCall": call}
        case "tool_result":
            output = {"output": _blocks(block["content"])[0]["text"]}
            result = {"id": block["tool_use_id"], "name": block["name"], "response": output}
            return {"functionResponse": result}
        case "image":
            return {"inlineData": {"mimeType": "image/png", "data": block["source"]["data"]}}
    return {"text": block["text"]}


def _to_converse(block):
    match block["type"]:
        case "thinking":
            signed = {"text": block["thinking"], "signature": block["signature"]}
            return {"reasoningContent": {"reasoningText": signed}}
        case "tool_use":
            call = {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}
            return {"toolUse": call}
        case "tool_result":
            content = list(map(_to_converse, _blocks(block["content"])))
            return {"toolResult": {"toolUseId": block["tool_use_id"], "content": content}}
        case "image":
            return {"image": {"format": "png", "source": {"bytes": block["source"]["data"]}}}
    return {"text": block["text"]}


def _of_gemini(part):
    match part:
        case {"thought": True}:
            return {"type": "thinking", "thinking": part["text"]}
        case {"functionCall": call}:
            signed = {"signature": part.get("thoughtSignature")}
            return {"type": "tool_use", **_renamed(call, args="input"), **signed}
        case {"functionResponse": result}:
            content = [{"type": "text", "text": str(text)} for text in result["response"].values()]
            return {"type": "tool_result", "tool_use_id": result.get("id"), "content": content}
        case {"inlineData": source}:
            return {"type": "image", "source": source}
    return {"type": "text", **part}


def _of_converse(content):
    blocks = []
    for block in content:
        match block:
            case {"cachePoint": point}:
                blocks[-1]["cache_control"] = point | {"type": "ephemeral"}
            case {"reasoningContent": {"reasoningText": signed}}:
                blocks.append({"type": "thinking", **_renamed(signed, text="thinking")})
            case {"toolUse": call}:
                blocks.append({"type": "tool_use", **_renamed(call, toolUseId="id")})
            case {"toolResult": {"toolUseId": call, "content": inner}}:
                result = {"tool_use_id": call, "content": _of_converse(inner)}
                blocks.append({"type": "tool_result", **result})
            case {"image": image}:
                blocks.append({"type": "image", "source": {"data": image["source"]["bytes"]}})
            case _:
                blocks.append({"type": "text", **block})
    return blocks
