"""An adapter for each API, which reads its bodies as typed parts and writes edits back."""

from ..errors import field_error
from ..text import canonical
from .anthropic_messages import AnthropicMessages
from .api import Api, Layout
from .body import Body, Json, objects
from .openai_chat import OpenAIChat
from .openai_responses import OpenAIResponses
from .signs import SignCheck, Signs

APIS = {api.name: api for api in (OpenAIChat(), OpenAIResponses(), AnthropicMessages())}


def find_api(name: str) -> Api:
    if canonical(name) not in APIS:
        raise field_error("api", f"must be one of {', '.join(APIS)}")
    return APIS[canonical(name)]


def read_body(name: str, text: str) -> tuple[Api, Body, Layout]:
    api, body = find_api(name), Body(text)
    sign_check(api, body).check_body()
    return api, body, api.layout(body)


def sign_check(api: Api, body: Body) -> SignCheck:
    return SignCheck(api.signs, [*(one.signs for one in APIS.values()), *_NOT_TAKEN], body)


def _converse_block(item: Json) -> str:
    blocks = (block.keys() for block in objects(item.get("content")))
    is_bare = any(keys in ({"text"}, {"toolUse"}, {"toolResult"}) for keys in blocks)
    return "a part with no type" * is_bare


_NOT_TAKEN = [
    Signs("gemini", "Gemini", ("contents",)),
    Signs(
        "bedrock_converse",
        "Bedrock",
        ("messages", "system", "inferenceConfig", "toolConfig"),
        _converse_block,
    ),
]
