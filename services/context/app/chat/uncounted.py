"""What can be done to a body with no tokenizer: add the directive, and find what the user asks."""

from ..apis import find_api
from ..apis.body import Body, decode
from ..text import is_blank
from ..tokens.families import family_of
from ..tokens.names import model_in
from .conversation import Conversation
from .directive import inject_directive
from .options import check_directive
from .outlines import Outliner
from .values import PrepareRequest


def inject_only(request: PrepareRequest) -> tuple[str, dict[str, str]]:
    """The body and its headers, for a gateway whose call to the service has failed."""
    check_directive(request.options)
    api, body = find_api(request.api), Body(request.body)
    conversation = Conversation(body, api.layout(body), Outliner(api))
    inject_directive(conversation, request.options)
    names = (request.options.get("model", ""), conversation.layout.model)
    binds = any(family_of(model_in(name)).binds_thinking for name in names)
    headers = None
    if binds and conversation.changed and any(i.outline.has_reasoning for i in conversation.items):
        headers = api.allow_changed_history(body)
    return conversation.write() or request.body, headers or {}


def search_query(request: PrepareRequest) -> str:
    """The text of the newest user message that has any, apart from tool results."""
    api = find_api(request.api)
    for data in reversed(api.layout(Body(request.body)).items):
        item = decode(data, f"body.{api.items_key}[]")
        if (
            isinstance(item, dict)
            and (message := api.for_injector(item))
            and message.role == "user"
        ):
            words = message.content or "\n".join(p.text for p in message.parts if p.is_text)
            if not is_blank(words):
                return words
    return ""
