"""An adapter for each API, which reads its bodies as typed parts and writes edits back."""

from ..base.text import canonical
from ..errors import field_error
from .anthropic_messages import AnthropicMessages
from .api import Api, Layout
from .bedrock_converse import BedrockConverse
from .body import Body, JsonText, compact
from .gemini import Gemini
from .openai_chat import OpenAIChat
from .openai_responses import OpenAIResponses
from .parts import Media
from .signs import SignCheck
from .vocabulary import PartReader, Vocabulary, opaque

APIS = {
    api.name: api
    for api in (OpenAIChat(), OpenAIResponses(), AnthropicMessages(), Gemini(), BedrockConverse())
}
SIGN_CHECKS = {
    name: SignCheck(api.signs, [one.signs for one in APIS.values()]) for name, api in APIS.items()
}

# An MCP resource's binary data, which no provider's API has a name for.
_ANY_PROVIDERS = Vocabulary(
    keys={"blob": lambda _, node, key: [Media("image", compact(node[key]))]}
)
for _api in APIS.values():
    _ANY_PROVIDERS |= _api.vocabulary
# Two APIs have a part with only `text`, and only in this one may that be a thought.
_ANY_PROVIDERS |= APIS["gemini"].vocabulary
# A person would read this note that another model answered, though no model does.
_ANY_PROVIDERS |= Vocabulary({"fallback": opaque})


def any_reader() -> PartReader:
    """For a part that may have come from any provider."""
    return PartReader(_ANY_PROVIDERS)


def find_api(name: str) -> Api:
    if canonical(name) not in APIS:
        raise field_error("api", f"must be one of {', '.join(APIS)}")
    return APIS[canonical(name)]


def read_body(name: str, given: JsonText | Body, model: str) -> tuple[Api, Body, Layout]:
    api = find_api(name)
    body = given.copy() if isinstance(given, Body) else Body(given)
    SIGN_CHECKS[api.name].check_body(body)
    return api, body, api.layout(body, model)
