"""What a provider would bill for plain `Message` values, which their caller sends itself."""

from collections.abc import Sequence

from ..errors import ContextError
from ..messages import ContentPart, Message, role_of
from .billing import Billing, Cost
from .body import Body, Json, decode
from .content import Text, leaves


def bill_messages(messages: Sequence[Message], billing: Billing, enough: float) -> Cost:
    """Newest first, stopping once the total is more than `enough`."""
    total, keeps_reasoning = Cost(billing.family.reply_overhead), True
    for message in reversed(messages):
        role = role_of(message)
        calls = len(message.tool_calls) + sum(part.is_tool_use for part in message.parts)
        results = (role == "tool") + sum(part.is_tool_result for part in message.parts)
        texts = [message.name, *(call.name + call.arguments for call in message.tool_calls)]
        total.tokens += billing.overhead(calls, results) + sum(
            map(billing.text, filter(None, texts))
        )
        own = ContentPart("", message.content or "", message.extra_json)
        for part in (own, *message.parts):
            cost = _bill_part(part, billing)
            total.tokens += cost.tokens + cost.reasoning * keeps_reasoning
            total.unseen_media |= cost.unseen_media
        if total.tokens > enough:
            break
        if role == "user" and not results:
            keeps_reasoning = billing.family.keeps_reasoning
    return total


def _bill_part(part: ContentPart, billing: Billing) -> Cost:
    """Its `text` may have been made from its `extra_json`, so only the longer of the two counts."""
    if not (part.extra_json or part.type):
        return Cost(billing.text(part.text))
    content = leaves({"type": part.type} | _extras(part.extra_json))
    cost = billing.content(leaf for leaf in content if not isinstance(leaf, Text))
    in_extras = billing.content(leaf for leaf in content if isinstance(leaf, Text))
    cost.tokens += max(in_extras.tokens, billing.text(part.text))
    return cost


def _extras(extra_json: str) -> Json:
    """It is the caller's own business, so what can't be read costs nothing and is not refused."""
    if not extra_json:
        return {}
    try:
        Body(extra_json)  # an object, within the bounds on a body
        extras: Json = decode(extra_json.encode(), "extra_json")
    except ContextError:
        return {}
    return extras
