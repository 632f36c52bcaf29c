"""Providers' request bodies: how to read one, what it costs, and how to edit it."""

from ..errors import field_error
from ..text import canonical
from .anthropic_messages import AnthropicMessages
from .api import Api
from .openai_chat import OpenAIChat
from .openai_responses import OpenAIResponses

APIS = {api.name: api for api in (OpenAIChat(), OpenAIResponses(), AnthropicMessages())}


def find_api(name: str) -> Api:
    if canonical(name) not in APIS:
        raise field_error("api", f"must be one of {', '.join(APIS)}")
    return APIS[canonical(name)]
