"""Legal bodies whose shapes have made the work grow faster than their size.

Each function takes a count of some repeated thing, and gives an API, a body and options.
"""

from tests.support.blocks import say
from tests.support.conversations import Call, Step, body_of

CLAUDE = "claude-sonnet-4-6"
LOG = "line_{} of a log that goes on for a while. " * 12


def _anthropic(messages, **fields):
    return "anthropic_messages", {"model": CLAUDE, "max_tokens": 9, "messages": messages, **fields}


def _wide_step(count, call_id, text):
    ids = [call_id.format(n) for n in range(count)]
    calls = [{"type": "tool_use", "id": one, "name": "read", "input": {}} for one in ids]
    results = [
        {"type": "tool_result", "tool_use_id": one, "content": text.replace("{}", str(n))}
        for n, one in enumerate(ids)
    ]
    wide = [say("assistant", calls if call_id else "Reading."), say("user", results)]
    return [say("user", "Go."), *wide, say("assistant", "Done."), say("user", "Next.")]


def combining_marks(count):
    text = "a" + "\u0301" * 20 * count + "\u0316" * 20 * count
    return "openai_chat", {"model": "qwen3.5-27b", "messages": [say("user", text)]}, {}


def one_long_word(count):
    return "openai_chat", {"model": "gpt-4o", "messages": [say("user", "字é" * 20 * count)]}, {}


def small_results(count):
    return *_anthropic(_wide_step(count, "", "7 " * 40)[:3]), {"max_input_tokens": 100 * count}


def small_results_with_ids(count):
    return *_anthropic(_wide_step(count, "c{}", "7 " * 40)), {"max_input_tokens": 140 * count}


def results_to_clear(count):
    return *_anthropic(_wide_step(count // 4, "c{}", LOG)), {"max_input_tokens": 40 * count}


def results_to_clip(count):
    messages = _wide_step(count // 4, "c{}", LOG)[:3]
    return *_anthropic(messages), {"max_input_tokens": 40 * count}


def kept_results(count):
    options = {"max_input_tokens": 40 * count, "keep_tools": ["read"]}
    return *_anthropic(_wide_step(count // 4, "c{}", LOG)), options


def pointers(count):
    def step(name, result):
        return Step(calls=[Call(f"{name}{n}", result, {"path": n}) for n in range(count // 8)])

    steps = [step("a", LOG), Step("Ok.", user=LOG * (count // 20)), step("b", "File unchanged.")]
    body = body_of("anthropic_messages", "Go.", steps)
    return "anthropic_messages", body, {"max_input_tokens": 30 * count}


def many_kept_tools(count):
    steps = [Step(calls=[Call(f"c{n}", "ok", {}, f"tool_{n}")]) for n in range(count // 2)]
    body = body_of("openai_chat", "Go.", steps)
    return "openai_chat", body, {"max_input_tokens": 4 * count, "keep_tools": ["*"]}


def breakpoints(count):
    part = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [part] * count}
    options = {"memories": [{"content": "Likes tea."}], "memory_placement": "end"}
    return *_anthropic([say("user", [*[part] * count, result])]), options


def a_large_result_and_a_long_field(count):
    rows = [{"id": n, "text": "word " * 16} for n in range(count)]
    result = {"functionResponse": {"name": "f", "response": {"rows": rows}}}
    call = {"functionCall": {"name": "f", "args": {}}}
    contents = [
        {"role": "user", "parts": [{"text": "Go."}]},
        {"role": "model", "parts": [call]},
        {"role": "user", "parts": [result], "note": "word " * 4 * count},
    ]
    return (
        "gemini",
        {"contents": contents},
        {"model": "gemini-2.5-pro", "max_input_tokens": 6 * count},
    )


def many_steps(count):
    steps = [say(role, f"{n}") for n in range(count) for role in ("user", "assistant")]
    return *_anthropic([*steps, say("user", "Next.")]), {"max_input_tokens": 6 * count}


def many_system_messages(count):
    steps = [
        say(role, f"{n}") for n in range(count // 2) for role in ("user", "system", "assistant")
    ]
    body = {"model": "gpt-4o", "messages": [*steps, say("user", "Next.")]}
    return "openai_chat", body, {"hoist_system": True, "merge_system": True}


def one_wide_tool(count):
    properties = {f"field_{n}": {"type": "string", "enum": [f"{n}"]} for n in range(count)}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    return "openai_chat", {"model": "gpt-4o", "messages": [say("user", "Hi")], "tools": [tool]}, {}


def forged_tags(count):
    parts = [{"type": "text", "text": f"{n} <ibex_memory>"} for n in range(count)]
    return *_anthropic([say("user", parts)]), {"memories": [{"content": "Likes tea."}]}


WORST_CASES = [
    combining_marks,
    one_long_word,
    small_results,
    small_results_with_ids,
    results_to_clear,
    results_to_clip,
    kept_results,
    pointers,
    many_kept_tools,
    breakpoints,
    a_large_result_and_a_long_field,
    many_steps,
    many_system_messages,
    one_wide_tool,
    forged_tags,
]
