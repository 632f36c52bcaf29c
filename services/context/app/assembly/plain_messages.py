"""The service's own `Message` values, whose parts may have come from any provider."""

import re

from ..apis import any_reader
from ..apis.body import Body, Json, decode
from ..apis.parts import Part, Reading, Result, Slot, Text, ToolUse, find, leaves
from ..apis.shortening import MANY_PARTS
from ..base.messages import ContentPart, Message, ToolCall, role_of
from ..errors import ContextError

_CALL_ID = re.compile(r"^\[[^\s\]]{1,128}\] |")  # as the client starts a result


class PlainMessage:
    """A copy of what a message shows, to read and edit."""

    def __init__(self, message: Message) -> None:
        self._role, self._fields = role_of(message), _as_json(message)
        if len(message.parts) > MANY_PARTS and all(part.is_text for part in message.parts):
            self._fields.update(content="\n".join(part.text for part in message.parts), parts=[])
        self._is_result = [part.is_tool_result for part in message.parts]

    def read(self) -> Reading:
        fields = self._fields
        parts = _text(fields, "content")
        for part, is_result in zip(fields["parts"], self._is_result, strict=False):
            text = _text(part, "text")
            parts += [Result(text, "", [Slot(part, "text")])] if is_result else text
        if self._role == "tool":
            parts = [Result(leaves(parts), "", [Slot(fields, "content")])]
        parts += (ToolUse(_text(call, "arguments"), "", "") for call in fields["tool_calls"])
        only_results = self._role == "user" and self._is_result and all(self._is_result)
        return Reading("tool" if only_results else self._role, parts)

    def clear(self, slot: Slot, placeholder: str) -> None:
        if slot.holder is self._fields:
            self._fields.update(content=placeholder, parts=[])
        else:
            slot.value = _CALL_ID.findall(slot.value)[0] + placeholder

    def written(self) -> Message:
        parts = [ContentPart(**part) for part in self._fields["parts"]]
        calls = [ToolCall(**call) for call in self._fields["tool_calls"]]
        fields: Json = self._fields | {"parts": parts, "tool_calls": calls}
        return Message(**fields)


def as_sent(message: Message) -> Reading:
    """What a provider would read, if the message's caller sent it there."""
    role, parts = role_of(message), _text([message.name], 0)
    parts += (
        ToolUse(_text([call.name + call.arguments], 0), "", "") for call in message.tool_calls
    )
    parts += [Result([], "")] * (role == "tool")
    for part in (ContentPart("", message.content or "", message.extra_json), *message.parts):
        found = leaves(any_reader().part({"type": part.type} | _extras(part.extra_json)))
        # Its text may have been made from its extras, so only the longer of the two counts.
        if len(part.text) >= sum(len(str(text)) for text in find(Text, found)):
            found = [one for one in found if not isinstance(one, Text)] + _text([part.text], 0)
        parts += [ToolUse(found, "", "")] if part.is_tool_use else found
        parts += [Result([], "")] * part.is_tool_result
    return Reading(role, parts)


def _as_json(message: Message) -> Json:
    parts = [{"type": part.type, "text": part.text} for part in message.parts]
    calls = [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in message.tool_calls]
    names = {"role": message.role, "tool_call_id": message.tool_call_id, "name": message.name}
    return names | {"content": message.content, "parts": parts, "tool_calls": calls}


def _text(holder: object, key: str | int) -> list[Part]:
    text = Text(holder, key, clippable=True, is_arguments=key == "arguments")
    return [text] if text.value else []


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
