"""An adapter for each API, which reads its bodies as typed parts and writes edits back."""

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
