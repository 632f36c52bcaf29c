"""What can be done to a body with no tokenizer: add the directive, and find what the user asks."""

from collections.abc import Mapping
from typing import NamedTuple

from ..apis import read_body
from ..apis.body import decode
from ..tokens.families import family_of
from ..tokens.names import model_in
from .context import settle
from .conversation import Conversation
from .directive import inject_directive
from .measuring import Outliner
from .options import check_directive
from .thinking import protect_thinking
from .values import PrepareRequest


class Injected(NamedTuple):
    body: bytes
    headers: Mapping[str, str]
    directive_present: bool


def inject_only(request: PrepareRequest) -> Injected:
    """For a gateway whose call to the service has failed."""
    check_directive(request.options)
    api, body, layout = read_body(request.api, request.body, request.model)
    settle(conversation := Conversation(layout, Outliner(api, body)))
    directive = inject_directive(conversation, request.options)
    names = (request.model, layout.model)
    binds = any(family_of(model_in(name)).binds_thinking for name in names)
    at_risk = binds and conversation.changed and conversation.has_reasoning
    headers = protect_thinking(conversation) if at_risk else None
    written = conversation.write() or body.as_sent
    return Injected(written, headers or {}, directive.injection.directive_present)


def search_query(request: PrepareRequest) -> str:
    """The own words of the newest request that has any."""
    api, _, layout = read_body(request.api, request.body, request.model)
    for index in reversed(range(len(layout.items))):
        item = decode(layout.items[index], path := f"body.{api.items_key}[{index}]")
        reading = api.read(item, path) if isinstance(item, dict) else None
        if reading and reading.role == "user" and reading.own_words:
            return reading.own_words
    return ""
