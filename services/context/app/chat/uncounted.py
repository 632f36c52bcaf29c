"""What can be done to a body with no tokenizer: add the directive, and find what the user asks."""

from collections.abc import Mapping
from typing import NamedTuple

from ..apis import read_body
from ..apis.body import decode
from ..tokens.models import ModelTable
from .checking import Essentials
from .context import settle
from .conversation import Conversation
from .directive import inject_directive
from .measuring import Outliner
from .options import check_directive
from .thinking import binding_of, protect_thinking
from .values import PrepareRequest

_MODELS = ModelTable()  # it counts nothing here, and so loads no tokenizer


class Injected(NamedTuple):
    body: bytes
    headers: Mapping[str, str]
    directive_present: bool


def inject_only(request: PrepareRequest) -> Injected:
    """For a call that only counts tokens, and for a gateway that could not prepare a body."""
    check_directive(request.options)
    api, body, layout = read_body(request.api, request.body, request.model)
    settle(conversation := Conversation(layout, Outliner(api, body)))
    families = [_MODELS.resolve(name).family for name in (request.model, layout.model)]
    binding, essentials = binding_of(conversation, families), Essentials(conversation)
    directive, headers = inject_directive(conversation, request.options), dict[str, str]()
    if binding and (request.memories_in_use or conversation.changed):
        # Any thinking was made beside memories, which this body won't have.
        stale = conversation.read_items if request.memories_in_use else []
        headers |= protect_thinking(conversation, binding, stale)[0]
    written = conversation.write() or body.as_sent
    settle(finished := conversation.read_again(written, request.model))
    return Injected(written, headers, essentials.check(finished, directive))


def search_query(request: PrepareRequest) -> str:
    """The own words of the newest request that has any."""
    api, _, layout = read_body(request.api, request.body, request.model)
    for index in reversed(range(len(layout.items))):
        item = decode(layout.items[index], path := f"body.{api.items_key}[{index}]")
        reading = api.read(item, path) if isinstance(item, dict) else None
        if reading and reading.role == "user" and reading.own_words:
            return reading.own_words
    return ""
