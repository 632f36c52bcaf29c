"""What a provider bills as input, for one model. The rules follow the model, whatever the API."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import ceil

import msgspec

from ..tokens.models import Model
from .body import Json, compact, encode
from .content import Hidden, Leaf, Media, Text, type_of
from .media import media_tokens
from .shortening import CLIPPED_TOKENS
from .typescript import as_namespace

_OPENAI_ENCODINGS = ("o200k_base", "cl100k_base")
# OpenAI enforces these parts of an output schema while it decodes, and does not show them.
_ENFORCED_KEYS = re.compile(
    r',?"(?:additionalProperties":false|strict":true|required":\[[^\[\]]*\])'
)
_THINKING_PROMPT = 28  # Claude is told its budget for thinking
_ENCRYPTED_CHARACTERS_PER_TOKEN = 6
_BUILT_IN_TOOL_TOKENS = 700  # a provider's own tool has a definition that the body doesn't show


@dataclass(frozen=True, slots=True, kw_only=True)
class Overheads:
    """Tokens that a vendor adds around the text."""

    message: int
    call: int
    result: int
    encrypted_envelope: int
    """The characters of encrypted reasoning that hold no text."""


_OVERHEADS = {
    "openai": Overheads(message=4, call=3, result=3, encrypted_envelope=950),
    "anthropic": Overheads(message=4, call=25, result=25, encrypted_envelope=250),
    "other": Overheads(message=5, call=12, result=4, encrypted_envelope=0),
}


@dataclass(slots=True)
class Cost:
    tokens: int = 0
    clippable: int = 0
    """Of `tokens`, what clipping could save."""
    reasoning: int = 0
    """Apart from `tokens`, since many models are billed only for the current turn's."""
    estimated: bool = False
    """Whether anything but plain text went into it."""
    unseen_media: bool = False
    has_reasoning: bool = False


@dataclass(frozen=True, slots=True)
class Tools:
    """A body's tools and output schema. A function is flat: name, description and schema."""

    tools: Sequence[Json]
    forced: bool
    output_schema: Json | None


class Billing:
    def __init__(self, model: Model, api_vendor: str) -> None:
        """`api_vendor` is assumed for a model that we know nothing about."""
        family = model.family
        if family.vendor == "other" and model.exact:
            if model.tokenizer.name in _OPENAI_ENCODINGS:
                family = replace(family, vendor="openai")
        elif family.vendor == "other" and model.entry is None:
            family = replace(family, vendor=api_vendor)
        self.family, self._overheads = family, _OVERHEADS[family.vendor]
        self._count = model.tokenizer.count
        self.factor = 1.0 if model.exact else family.factor

    def text(self, text: str) -> int:
        return ceil(self._count(text) * self.factor)

    def reply_overhead(self, *, has_thinking_budget: bool) -> int:
        return self.family.reply_overhead + _THINKING_PROMPT * has_thinking_budget

    def overhead(self, calls: int, results: int) -> int:
        """For a message with so many tool calls and results."""
        overheads = self._overheads
        return overheads.message + calls * overheads.call + results * overheads.result

    def content(self, content: Iterable[Leaf]) -> Cost:
        cost = Cost()
        for leaf in content:
            self._add(leaf, cost)
        return cost

    def tools(self, tools: Tools, *, in_chat: bool) -> int:
        """`in_chat`: OpenAI's Chat Completions adds a prompt that its Responses API does not."""
        functions = [tool for tool in tools.tools if type_of(tool) in ("function", "custom", "")]
        built_in = [tool for tool in tools.tools if type_of(tool) not in ("function", "custom", "")]
        tokens = sum(_BUILT_IN_TOOL_TOKENS + self.text(compact(tool)) for tool in built_in)
        if tools.output_schema:
            tokens += self.family.schema_prompt + self._as_json(tools.output_schema)
        if self.family.vendor == "openai":
            if functions:
                formats = (compact(tool["format"]) for tool in functions if "format" in tool)
                tokens += self.text(as_namespace(functions) + "".join(formats)) + 9
                tokens += self.family.tool_prompt if in_chat else 0
        elif tools.tools:
            tokens += self.family.tool_prompt + self.family.forced_tool_prompt * tools.forced
            tokens += sum(map(self._as_json, functions))
        return tokens

    def _add(self, leaf: Leaf, cost: Cost) -> None:
        if isinstance(leaf, Text):
            tokens = self.text(str(leaf))
            cost.tokens += tokens + (leaf.key == "name")
            if leaf.editable:
                cost.clippable += max(0, tokens - ceil(CLIPPED_TOKENS * self.factor))
            return
        cost.estimated = True
        if isinstance(leaf, Media):
            tokens, seen = media_tokens(leaf, self.family, self.text)
            cost.tokens += tokens
            cost.unseen_media |= not seen
        elif leaf.is_reasoning:
            cost.reasoning += self._hidden(leaf)
            cost.has_reasoning = True
        else:
            cost.tokens += self._hidden(leaf)

    def _hidden(self, hidden: Hidden) -> int:
        """The readable form may be only a summary of the encrypted one."""
        characters = hidden.encrypted_length - self._overheads.encrypted_envelope
        return max(self.text(hidden.text), characters // _ENCRYPTED_CHARACTERS_PER_TOKEN)

    def _as_json(self, value: Json) -> int:
        if self.family.vendor == "openai":
            return self.text(_ENFORCED_KEYS.sub("", compact(value)))
        return self.text(msgspec.json.format(encode(value), indent=0).decode())
