"""An adapter for each API, which reads its bodies as typed parts and writes edits back."""

from ..errors import field_error
from ..text import canonical
from ..tokens.cache import OrgCache
from .anthropic_messages import AnthropicMessages
from .api import Api, Layout
from .bedrock_converse import BedrockConverse
from .body import Body, JsonText
from .gemini import Gemini
from .openai_chat import OpenAIChat
from .openai_responses import OpenAIResponses
from .signs import SignCheck

APIS = {
    api.name: api
    for api in (OpenAIChat(), OpenAIResponses(), AnthropicMessages(), Gemini(), BedrockConverse())
}
SIGN_CHECKS = {
    name: SignCheck(api.signs, [one.signs for one in APIS.values()]) for name, api in APIS.items()
}


def find_api(name: str) -> Api:
    if canonical(name) not in APIS:
        raise field_error("api", f"must be one of {', '.join(APIS)}")
    return APIS[canonical(name)]


def read_body(
    name: str, text: JsonText, model: str, cache: OrgCache | None = None
) -> tuple[Api, Body, Layout]:
    api = find_api(name)
    body = Body(text, api.items_key, cache)
    SIGN_CHECKS[api.name].check_body(body)
    return api, body, api.layout(body, model)
