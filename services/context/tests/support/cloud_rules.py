"""What Gemini and Converse answer with an HTTP 400, beyond what Anthropic's own API would."""

import json
import re
from itertools import pairwise

from botocore.validate import ParamValidator
from google.genai import types
from pydantic import ValidationError

from tests.support.sdk_types import CONVERSE


def gemini(body, contents):
    contents = json.loads(re.sub(r'"(function|thought)_(\w)(\w+)":', _camel, json.dumps(contents)))
    try:
        for content in [*contents, body.get("systemInstruction", {})]:
            types.Content.model_validate_json(json.dumps(content))
    except ValidationError:
        yield "a content is not of google-genai's type"
    if "cachedContent" in body and "systemInstruction" in body:
        yield "cached content forbids a system instruction"
    is_current = True
    for before, content in reversed(list(pairwise([{"parts": []}, *contents]))):
        calls, responses = _names(before, "functionCall"), _names(content, "functionResponse")
        if calls != responses:
            yield "calls and responses do not match"
        if responses and any("text" in part for part in content["parts"]):
            yield "text follows a response"
        if content.get("role", "user") not in ("user", "model") or not content["parts"]:
            yield "a content has no parts, or a role that Gemini lacks"
        if first := next((part for part in content["parts"] if "functionCall" in part), None):
            if before.get("role") != "user":
                yield "calls must follow a user's turn or a response"
            if is_current and "thoughtSignature" not in first:
                yield "a call in the current turn has no signature"
        is_current &= content["role"] == "model" or bool(responses)
    if contents and _names(contents[-1], "functionCall"):
        yield "calls and responses do not match"


def _camel(key):
    return f'"{key[1]}{key[2].upper()}{key[3]}":'


def _names(content, key):
    return [part[key]["name"] for part in content["parts"] if key in part]


def converse(body, messages):
    model = body.get("model", "")
    request = {key: value for key, value in body.items() if key != "model"} | {"modelId": "m"}
    report = ParamValidator().validate(request, CONVERSE.shape_for("ConverseRequest"))
    if report.has_errors():
        yield "the body does not fit botocore's service model"
    if ":prompt/" in model and "system" in body:
        yield "a stored prompt forbids a system prompt"
    for content in [body.get("system", []), *(message["content"] for message in messages)]:
        for before, block in pairwise([{}, *content]):
            if "cachePoint" in block and not _takes_a_point(model, before, block["cachePoint"]):
                yield "a cache point is where the model takes none"
            takes_text = "claude" in model or "nova" in model
            if "toolResult" in before and "text" in block and not takes_text:
                yield "text follows a result"


def _takes_a_point(model, before, point):
    if "nova" in model:
        return "text" in before and "ttl" not in point
    is_other_document = before.get("document", {}).get("format", "pdf") != "pdf"
    is_refused = is_other_document or before.keys() <= {"reasoningContent", "cachePoint"}
    return "claude" in model and not is_refused
