"""What the manual guarantees of a prepared body, however it was trimmed."""

import json
import re
from dataclasses import replace

from tests.support.dialects import DIALECTS, to_anthropic
from tests.support.provider_rules import (
    ARRAY,
    alternates,
    blocks,
    items_of,
    problems,
    strings,
    text_tokens,
)
from tests.support.seeded import DIRECTIVE

MEMORIES = re.compile(r'(\n\n)?Text in ibex_memory tags with nonce="N".*</ibex_memory>', re.DOTALL)
MARKS = ("cache_control", "prompt_cache_breakpoint")
_QUOTES = r"(\n\[The user had said: .*?END\])*"
MARKER = re.compile(r"(\n\n)?\[Some earlier messages were left out[^\]]*\]" + _QUOTES, re.DOTALL)


def check_guarantees(api, body, result):
    """`result` is `body` prepared with `seeded_options` and the nonce N."""
    assert problems(api, result.body) == []
    if api in DIALECTS:
        body, result = to_anthropic(api, body), replace(result, body=to_anthropic(api, result.body))
        api = "anthropic_messages"
    items = items_of(api, body)
    assert text_tokens(result.body) <= result.tokens_used <= result.token_limit
    assert json.dumps(result.body).count(DIRECTIVE) == 1
    if api != "openai_responses" and alternates(items):
        assert alternates(items_of(api, result.body))

    actions = {edit.index: edit.action for edit in result.edits}
    kept, whole = must_stay(items)
    assert [i for i in kept if actions.get(i) == "dropped"] == []
    assert whole.isdisjoint(actions)
    assert len(MARKER.findall(json.dumps(result.body))) == ("dropped" in actions.values())
    survivors = [i for i in range(len(items)) if actions.get(i) != "dropped"]
    outputs = [item for item in items_of(api, result.body) if item.get("content") != DIRECTIVE]
    for index, output in zip(survivors, outputs, strict=True):
        before, after = without_additions(items[index]), without_additions(output)
        if index in actions:
            check_edit(actions[index], before, after)
        else:
            assert after == before
    untouched = body.keys() - {ARRAY[api], "system", "instructions", "cache_control"}
    assert all(result.body[key] == body[key] for key in untouched)
    assert all(edit.tokens_saved > 0 for edit in result.edits)


def without_additions(value):
    """Less the directive, memories, marker and breakpoints, and with all content as parts."""
    if isinstance(value, list):
        parts = map(without_additions, value)
        return [part for part in parts if part != {"text": ""}]
    if isinstance(value, str):
        value = MARKER.sub("", MEMORIES.sub("", value))
        return value.removeprefix(f"[DIRECTIVE]: {DIRECTIVE}\n\n")
    if not isinstance(value, dict):
        return value
    result = {}
    for key, field in value.items():
        if key in ("content", "output") and isinstance(field, str):
            result[key] = without_additions([{"text": field}])
        elif key not in MARKS and (key, field) not in (("type", "text"), ("type", "input_text")):
            result[key] = without_additions(field)
    return result


def is_assistants(item):
    return item.get("role") == "assistant" or item.get("type") in ("function_call", "reasoning")


def must_stay(items):
    """Indexes that may not be dropped, and those that may not change at all."""
    users = [i for i, item in enumerate(items) if item.get("role") == "user"]
    kinds = {i: {block["type"] for block in blocks(items[i])} for i in users}
    plain = [i for i in users if "tool_result" not in kinds[i]]
    speaking = [i for i in users if kinds[i] != {"tool_result"}]
    starts = [
        i for i in range(1, len(items)) if is_assistants(items[i]) > is_assistants(items[i - 1])
    ]
    whole = {plain[-1], *(i for i in range(plain[0]) if items[i].get("role") == "system")}
    return whole | {plain[0], speaking[-1], *range(max(starts, default=0), len(items))}, whole


def check_edit(action, before, after):
    pairs = [(a, b) for a, b in zip(strings(before), strings(after), strict=False) if a != b]
    assert pairs
    for key in ("signature", "thinking", "id", "call_id", "tool_use_id", "tool_call_id", "data"):
        assert [s for s in strings(before) if s[0] == key] == [
            s for s in strings(after) if s[0] == key
        ]
    if action == "cleared":
        assert all("cleared" in new or "clipped" in new for (_, _), (_, new) in pairs)
    for (key, old), (_, new) in pairs if action == "clipped" else ():
        assert "clipped" in new or "cleared" in new or key == "arguments"
        if key == "text" and "clipped" in new and not new.startswith("[Result cleared"):
            start, end = re.split(r"\n\[… clipped[^\]]*\]\n", new)
            assert old.startswith(start)
            assert old.endswith(end)
