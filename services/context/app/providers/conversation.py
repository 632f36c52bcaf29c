"""A provider's body as one list of items that can be measured, edited and written back.

A system prompt that the API keeps outside its array is the first item here, so that injection and
trimming treat all three APIs alike.
"""

from dataclasses import dataclass

import msgspec

from ..text import is_blank
from ..tokens.cache import Counts
from ..tokens.models import Model
from .api import Api, is_text_part, message_role, objects
from .billing import Billing
from .body import Body, Json, decode, decode_again, encode, wrong_type
from .content import type_of
from .measuring import LimitCheck, Measure, measure, no_limits

_MOST_CACHED_IDS = 16  # keeps every entry of the cache small


@dataclass(slots=True, eq=False)
class Item:
    data: bytes
    measure: Measure
    index: int | None = None
    """In the array as it was sent."""
    in_system_field: bool = False
    keeps_reasoning: bool = True

    @property
    def reasoning(self) -> int:
        return self.measure.reasoning if self.keeps_reasoning else 0

    @property
    def tokens(self) -> int:
        return self.measure.tokens + self.reasoning

    def value(self) -> Json:
        """A fresh copy. Store changes with `Conversation.replace`."""
        return decode_again(self.data)


class Conversation:
    def __init__(
        self, api: Api, body: Body, model: Model, counts: Counts, check: LimitCheck
    ) -> None:
        self.api, self.body, self._check = api, body, check
        self.billing = Billing(model, api.vendor)
        self._counts = counts
        self._scope = counts.scope(api.name, model.tokenizer, model.exact, self.billing.family)
        body.check_depth(but=(api.items_key, "tools"))
        self.tool_tokens = self._tool_tokens()
        budgeted = type_of(body.get("thinking")) == "enabled"
        self.fixed_tokens = self.tool_tokens + self.billing.reply_overhead(
            has_thinking_budget=budgeted
        )
        """What is billed besides the items."""
        self.items = self._read_system_field() + self._read_array()
        self._as_sent = [(item.data, item.in_system_field) for item in self.items]
        if not api.keeps_reasoning(body, self.billing.family):
            self._forget_earlier_reasoning()

    @property
    def tokens(self) -> int:
        reasoning = [item.measure.reasoning for item in self.items if item.keeps_reasoning]
        return (
            self.fixed_tokens + sum([item.measure.tokens for item in self.items]) + sum(reasoning)
        )

    def new_item(self, value: Json, *, in_system_field: bool = False) -> Item:
        data = encode(value)
        return Item(data, self._measure(data), in_system_field=in_system_field)

    @property
    def changed(self) -> bool:
        return self._as_sent != [(item.data, item.in_system_field) for item in self.items]

    def replace(self, item: Item, value: Json) -> None:
        item.data = encode(value)
        item.measure = self._measure(item.data)

    def write(self) -> str | None:
        """The body as JSON, or None if nothing has changed."""
        api, body = self.api, self.body
        system = [item.data for item in self.items if item.in_system_field]
        array = [item.data for item in self.items if not item.in_system_field]
        if api.system_key and system != [data for data, in_field in self._as_sent if in_field]:
            body.set(api.system_key, self.items[0].value()["content"] if system else None)
        if array != [data for data, in_field in self._as_sent if not in_field]:
            content = self.items[-1].value().get("content") if self._was_text else None
            stays_text = len(array) == 1 and isinstance(content, str)
            body.set(api.items_key, content if stays_text else list(map(msgspec.Raw, array)))
        return body.text() if body.edited else None

    def _measure(self, data: bytes, path: str = "body", check: LimitCheck = no_limits) -> Measure:
        """The limits are for what was sent, and not for what we write."""
        digest = hash((self._scope, data))
        found: Measure | None = self._counts.get(digest)
        if found is None:
            found = measure(data, path, self.api, self.billing, check)
            if len(found.calls) + len(found.answers) <= _MOST_CACHED_IDS:
                self._counts.put(digest, found)
        return found

    def _tool_tokens(self) -> int:
        sent = [self.body.raw(key) for key in self.api.tool_keys]
        self._text_bytes = sum(len(data) for data in sent if data != b"null")
        self._check("request text", "max_text_bytes", self._text_bytes)
        digest = hash((self._scope, *sent))
        tokens: int | None = self._counts.get(digest)
        if tokens is None:
            tools = self.api.tools(self.body)
            self._check("body.tools", "max_tool_schemas", len(tools.tools))
            tokens = self.billing.tools(tools, in_chat=self.api.name == "openai_chat")
            self._counts.put(digest, tokens)
        return tokens

    def _read_system_field(self) -> list[Item]:
        key = self.api.system_key
        if not (key and (content := self.body.get(key, str, list))):
            return []
        data = encode({"role": "system", "content": content})
        found = self._measure(data, f"body.{key}", self._check)
        self._text_bytes += found.text_bytes
        self._check("request text", "max_text_bytes", self._text_bytes)
        return [Item(data, found, in_system_field=True)]

    def _read_array(self) -> list[Item]:
        path = f"body.{self.api.items_key}"
        array = self._array(path)
        self._check(path, "max_messages", len(array))
        items, parts = [], 0
        for index, data in enumerate(array):
            found = self._measure(data, f"{path}[{index}]", self._check)
            items.append(Item(data, found, index))
            parts += found.parts
            self._text_bytes += found.text_bytes
            self._check("request text", "max_text_bytes", self._text_bytes)
        self._check("body parts and tool calls", "max_parts", parts)
        return items

    def _array(self, path: str) -> list[bytes]:
        self._was_text = False
        if (array := self.body.items(self.api.items_key)) is not None:
            return array
        value = self.body.get(self.api.items_key)
        if not self.api.takes_text_input:
            raise wrong_type(path, value, list)
        if not isinstance(value, str | None):
            raise wrong_type(path, value, str, list)
        self._was_text = value is not None
        return [encode({"role": "user", "content": value})] if self._was_text else []

    def _forget_earlier_reasoning(self) -> None:
        turn_is_over = False
        for item in reversed(self.items):
            item.keeps_reasoning = not turn_is_over
            turn_is_over |= item.measure.role == "user" and not item.measure.results


def newest_user_words(api: Api, body: Body) -> str:
    """The text of the newest user message that has any, apart from tool results."""
    array = body.items(api.items_key)
    if array is None:
        return text if isinstance(text := body.get(api.items_key), str) else ""
    for data in reversed(array):
        item = decode(data, f"body.{api.items_key}[]")
        if isinstance(item, dict) and message_role(item) == "user":
            content = item.get("content")
            texts = [part["text"] for part in objects(content) if is_text_part(part)]
            if not is_blank(words := content if isinstance(content, str) else "\n".join(texts)):
                return words
    return ""
