"""An agent's tool loop, driven by the providers' real SDKs."""

import base64
from contextlib import closing

import anthropic
import boto3
import openai
from botocore.config import Config
from botocore.exceptions import ClientError
from google import genai

from tests.support.conversations import body_of, png, user
from tests.support.provider_rules import ARRAY
from tests.support.servers import PATIENCE

TASK = "Find out why the export is slow."
STEPS, WINDOW = 60, 20_000
REJECTED = (
    openai.BadRequestError,
    anthropic.BadRequestError,
    genai.errors.ClientError,
    ClientError,
)


def result_of(step):
    """One result alone is larger than the window."""
    return f"STEP {step}: " + f"line {step} of the log. " * (5000 if step == 40 else 100)


def run_agent(url, api, model, *, stream=False, key="sk-test", most_steps=STEPS, **request):
    """Returns how many calls it made before the model was done, or `most_steps` were up."""
    body = body_of(api, TASK, system="Be brief.", tools=30, model=model) | request
    items = body[ARRAY[api]]
    with closing(sdk_client(url, api, key)) as client:
        for step in range(1, most_steps + 2):
            added = _TURNS[api](client, body, stream, result_of(step))
            if not added:
                return step - 1
            items += added
            if step % 10 == 0:
                shot = user(api, "A screenshot.", image=png(640, 480))
                if api == "bedrock_converse":  # boto3 encodes it
                    source = shot["content"][1]["image"]["source"]
                    source["bytes"] = base64.b64decode(source["bytes"])
                if api in ("anthropic_messages", "bedrock_converse"):
                    items[-1]["content"] += shot["content"]
                else:
                    items.append(shot)
    return most_steps + 1


def sdk_client(url, api, key="sk-test"):
    """With made-up credentials, so that it looks for none."""
    if api == "gemini":
        options = {"base_url": url, "timeout": 1000 * PATIENCE}
        return genai.Client(vertexai=False, api_key=key, http_options=options)
    if api == "bedrock_converse":
        once = Config(retries={"total_max_attempts": 1}, read_timeout=PATIENCE, proxies={})
        session = boto3.Session("id", "secret", region_name="us-east-1")
        return session.client("bedrock-runtime", endpoint_url=url, config=once)
    is_anthropic = api == "anthropic_messages"
    sdk, base = (anthropic.Anthropic, url) if is_anthropic else (openai.OpenAI, f"{url}/v1")
    return sdk(base_url=base, api_key=key, max_retries=0, timeout=PATIENCE)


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


def _gemini(client, body, stream, result):
    config = {key: body[key] for key in ("systemInstruction", "tools")} | body["generationConfig"]
    request = {"model": body["model"], "contents": body["contents"], "config": config}
    if stream:
        [reply] = client.models.generate_content_stream(**request)
    else:
        reply = client.models.generate_content(**request)
    answers = [
        {"function_response": {"name": call.name, "response": {"output": output}}}
        for call, output in zip(reply.function_calls or (), [result, "ok"], strict=False)
    ]
    return answers and [reply.candidates[0].content, {"role": "user", "parts": answers}]


def _converse(client, body, _, result):
    fields = {key: value for key, value in body.items() if key != "model"}
    message = client.converse(modelId=body["model"], **fields)["output"]["message"]
    calls = [block["toolUse"] for block in message["content"] if "toolUse" in block]
    answers = [
        {"toolResult": {"toolUseId": call["toolUseId"], "content": [output]}}
        for call, output in zip(calls, [{"text": result}, {"json": {"ok": True}}], strict=False)
    ]
    return answers and [message, {"role": "user", "content": answers}]


_TURNS = {
    "openai_chat": _chat,
    "openai_responses": _responses,
    "anthropic_messages": _anthropic,
    "gemini": _gemini,
    "bedrock_converse": _converse,
}
