"""An agent's tool loop, driven by the real `openai` and `anthropic` SDKs."""

import anthropic
import openai

from tests.support.conversations import body_of, png, user
from tests.support.provider_rules import ARRAY
from tests.support.servers import PATIENCE

TASK = "Find out why the export is slow."
STEPS, WINDOW = 60, 20_000
REJECTED = (openai.BadRequestError, anthropic.BadRequestError)


def result_of(step):
    """One result alone is larger than the window."""
    return f"STEP {step}: " + f"line {step} of the log. " * (5000 if step == 40 else 100)


def run_agent(url, api, model, *, stream=False, key="sk-test", most_steps=STEPS, **request):
    """Returns how many calls it made before the model was done, or `most_steps` were up."""
    body = body_of(api, TASK, system="Be brief.", tools=30, model=model) | request
    items, settings = body[ARRAY[api]], {"api_key": key, "max_retries": 0, "timeout": PATIENCE}
    is_anthropic = api == "anthropic_messages"
    sdk, base = (anthropic.Anthropic, url) if is_anthropic else (openai.OpenAI, f"{url}/v1")
    with sdk(base_url=base, **settings) as client:
        for step in range(1, most_steps + 2):
            added = _TURNS[api](client, body, stream, result_of(step))
            if not added:
                return step - 1
            items += added
            if step % 10 == 0:
                shot = user(api, "A screenshot.", image=png(640, 480))
                if is_anthropic:
                    items[-1]["content"] += shot["content"]
                else:
                    items.append(shot)
    return most_steps + 1


def _chat(client, body, stream, result):
    if stream:
        chunks = client.chat.completions.create(**body, stream=True)
        calls = [
            call for chunk in chunks for one in chunk.choices for call in one.delta.tool_calls or ()
        ]
    else:
        calls = client.chat.completions.create(**body).choices[0].message.tool_calls or []
    return calls and [
        {
            "role": "assistant",
            "tool_calls": [calls[0].model_dump(include={"id", "type", "function"})],
        },
        {"role": "tool", "tool_call_id": calls[0].id, "content": result},
    ]


def _responses(client, body, stream, result):
    reply = client.responses.create(**body, stream=stream)
    [item] = (list(reply)[-1].response if stream else reply).output
    return item.type == "function_call" and [
        item.model_dump(exclude_none=True),
        {"type": "function_call_output", "call_id": item.call_id, "output": result},
    ]


def _anthropic(client, body, stream, result):
    if stream:
        with client.messages.stream(**body) as events:
            content = events.get_final_message().content
    else:
        content = client.messages.create(**body).content
    answer = {
        "type": "tool_result",
        "tool_use_id": getattr(content[-1], "id", None),
        "content": result,
    }
    return content[-1].type == "tool_use" and [
        {
            "role": "assistant",
            "content": [block.model_dump(exclude_none=True) for block in content],
        },
        {"role": "user", "content": [answer]},
    ]


_TURNS = {"openai_chat": _chat, "openai_responses": _responses, "anthropic_messages": _anthropic}
