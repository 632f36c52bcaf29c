"""Seeded conversations on each API, and options to prepare them with."""

from itertools import count

from ibex_context import ScoredMemory
from tests.support.blocks import say, words
from tests.support.conversations import Call, Step, body_of, png, spell, user
from tests.support.dialects import DIALECTS, item_from_anthropic
from tests.support.provider_rules import ARRAY, blocks
from tests.support.samples import SAMPLES, excerpt

DIRECTIVE = "Never restart a node."
_MIX_TEXT_AND_RESULTS = ("anthropic_messages", "bedrock_converse")


def seeded_body(api, rng, attachments=True):
    def text(label):
        size = rng.choices([40, 400, 3000, 20_000], [10, 8, 2, 0.4])[0]
        return f"{label} {excerpt(rng, rng.choice(list(SAMPLES)), size)} END"

    steps = []
    for n in range(rng.randrange(30)):
        calls = [
            Call(f"c{n}_{i}", text("result"), {"path": text("path"), "lines": [n, 10**29]})
            for i in range(rng.choice([0, 1, 1, 1, 3]))
        ]
        speaks = not calls or (api in _MIX_TEXT_AND_RESULTS and rng.random() < 0.15)
        steps.append(
            Step(
                says=text("reply") if not calls or rng.random() < 0.3 else "",
                calls=calls,
                user=text(f"question{n}") if speaks else "",
                thinking=text("thought")[:300] if rng.random() < 0.4 else "",
                image=png(64, 64) if rng.random() < 0.1 and (attachments or not calls) else "",
                as_parts=rng.random() < 0.3,
            )
        )
    body = body_of(
        api, text("task"), steps, system=rng.choice(["", "Be brief."]), tools=rng.randrange(3)
    )
    items = body[ARRAY[api]]
    turns = [i for i, item in enumerate(items) if item.get("role") == "assistant"]
    if turns and rng.random() < 0.3 and api.startswith("openai"):
        items.insert(rng.choice(turns), {"role": "system", "content": "Use euros."})
    if len(turns) > 1 and api == "anthropic_messages":
        at = rng.randrange(len(turns) - 1)
        search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}
        found = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
        # While the provider waits for its own tool, no text may follow results.
        kinds = {block["type"] for block in blocks(items[turns[at] + 1])}
        items[turns[at]]["content"].append(search)
        items[turns[at + (kinds == {"tool_result"})]]["content"].append(found)
        body |= rng.choice([{}, {"cache_control": {"type": "ephemeral"}}])
    if rng.random() < 0.1:
        prefill = {"role": "assistant", "content": "The answer is"}
        items.append(item_from_anthropic(api, prefill) if api in DIALECTS else prefill)
    return body


def seeded_options(rng):
    return {
        "directive": DIRECTIVE,
        "mode": rng.choice(["system_first", "system_append", "user_prepend"]),
        "memories": [
            ScoredMemory(f"m{i}", "Likes tea. " * rng.randint(1, 40))
            for i in range(rng.randrange(5))
        ],
        "cache_breakpoints": rng.random() < 0.5,
    }


def any_speakers(api, rng):
    """A body in which anyone may speak first, or twice, and the texts that it must not lose.

    Each text is numbered: R for a result, U for a user's words and A for the assistant's.
    """
    numbers, items, request = count(), [], []

    def text(kind):
        return f"{kind}{next(numbers)} {words(rng.choice([1, 5, 60, 300, 1100]))} END"

    system = [f"Rule {n}." for n in range(rng.randrange(3))]
    body = body_of(api, "", system=" ".join(system[:1]), tools=rng.randrange(2))
    if api.startswith("openai"):
        items += body[ARRAY[api]][:-1] + [say("developer", one) for one in system[1:]]
    else:
        del system[1:]
    kinds = [
        "user",
        "user",
        "assistant",
        "calls",
        "calls",
        "calls",
        "reminder",
        "system",
        "summary",
    ]
    for kind in rng.choices(kinds, k=rng.randrange(1, 16)):
        if kind == "user":
            items.append(user(api, (request := [text("U")])[0], as_parts=rng.random() < 0.3))
        elif kind == "reminder":
            items.append(user(api, f"<system-reminder>{words(20)}</system-reminder>"))
        elif kind == "assistant":
            items += spell(api, Step(says=text("A")))
        elif kind == "calls":
            names = rng.choices(["read", "skill", "todo"], k=rng.choice([1, 1, 3]))
            calls = [Call(f"c{next(numbers)}", text("R"), name=name) for name in names]
            speaks = [text("U")] if rng.random() < 0.2 else []
            thinking = rng.choice(["", "Hm."])
            items += spell(api, Step(calls=calls, user="".join(speaks), thinking=thinking))
            request = speaks or request
        elif kind == "system" and api not in DIALECTS and items:
            items.append(say("system", words(rng.choice([3, 200]))))
        elif kind == "summary" and api == "anthropic_messages":
            items.append(say("assistant", [{"type": "compaction", "content": "So far."}]))
            request = []
        elif kind == "summary" and api == "openai_responses":
            items.append({"type": "compaction", "encrypted_content": "g" * 1400})
    return body | {ARRAY[api]: items}, system + request


def any_options(rng):
    flags = ("merge_system", "hoist_system", "skip_if_present", "distinct_content", "best_effort")
    return {
        **seeded_options(rng),
        **{name: rng.random() < 0.3 for name in flags},
        "memory_placement": rng.choice(["", "turn", "end", "system"]),
        "max_memory_tokens": rng.choice([0, 0, 150]),
        "max_memories": rng.choice([0, 0, 2]),
        "keep_tools": rng.choice([[], ["skill"]]),
        "keep_latest_tools": rng.choice([[], ["todo"]]),
        "clear_above_tokens": rng.choice([0, 0, 500]),
        "keep_results": rng.choice([0, 0, 1, 9]),
        "model": rng.choice(["", "", "claude-opus-5-5", "acme-chat"]),
    }
