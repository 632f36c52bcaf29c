"""What a provider bills as input, for one model. The rules follow the model, whatever the API."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import ceil

import msgspec

from ..apis.body import Json, compact, encode
from ..apis.parts import (
    Encrypted,
    Group,
    Media,
    Part,
    Reading,
    Reasoning,
    Result,
    Text,
    Tool,
    Tools,
    ToolUse,
    find,
)
from ..apis.shortening import CLIPPED_TOKENS
from ..tokens.models import Model, margin_for
from .estimates import estimate
from .media import media_cost
from .typescript import as_namespace

_OPENAI_ENCODINGS = ("o200k_base", "cl100k_base")
# OpenAI and Google enforce these parts of a schema while they decode, and do not show them.
_ENFORCED_KEYS = re.compile(
    r',?"(?:additionalProperties":false|strict":true|required":\[[^\[\]]*\])'
)
_THINKING_PROMPT = 28  # Claude is told its budget for thinking


@dataclass(frozen=True, slots=True, kw_only=True)
class Overheads:
    """Tokens that a vendor adds around the text."""

    message: int
    call: int
    result: int
    argument: int = 0
    tool: int = 0
    encrypted_envelope: int
    """The characters of encrypted reasoning that hold no text."""
    encrypted_rate: int = 6
    """The rest has this many characters for each token."""


_OVERHEADS = {
    "openai": Overheads(message=4, call=3, result=3, encrypted_envelope=950),
    "anthropic": Overheads(message=4, call=25, result=25, encrypted_envelope=250),
    "google": Overheads(message=1, call=1, result=1, encrypted_envelope=0, encrypted_rate=5),
    "amazon": Overheads(message=1, call=15, result=15, encrypted_envelope=0),
    # As in the wordiest of the common chat templates.
    "other": Overheads(message=5, call=21, result=8, argument=5, tool=12, encrypted_envelope=0),
}


class Cost(msgspec.Struct):
    results: list[int] = []
    """Of `tokens`, each result's content."""
    tokens: int = 0
    clippable: int = 0
    """Of `tokens`, what clipping could save."""
    reasoning: int = 0
    """Apart from `tokens`, since many models are billed only for the current turn's."""
    is_estimate: bool = False
    """Whether anything but plain text went into it."""
    has_unseen_media: bool = False
    has_large_image: bool = False


class Billing:
    def __init__(
        self, model: Model, api_vendor: str, *, low_resolution: bool = False, errs_low: bool = False
    ) -> None:
        """`api_vendor` is assumed for a model that we know nothing about, unless it is OpenAI,
        whose APIs serve any model. With `errs_low`, media whose cost we only guess count half.
        """
        family = model.family
        if family.vendor == "other" and model.exact:
            if model.tokenizer.name in _OPENAI_ENCODINGS:
                family = replace(family, vendor="openai")
        elif family.vendor == "other" and not (model.entry or family.framing.call_tokens):
            family = replace(family, vendor="other" if api_vendor == "openai" else api_vendor)
        overheads, framing = _OVERHEADS[family.vendor], family.framing
        if framing.call_tokens:
            overheads = replace(
                overheads, call=framing.call_tokens, argument=framing.argument_tokens
            )
        self.family, self.overheads, self._is_exact = family, overheads, model.exact
        self._count = model.tokenizer.count
        self.factor = 1.0 if model.exact else family.text.factor
        self._low_resolution, self._errs_low = low_resolution, errs_low
        self.rules = hash((model.tokenizer, model.exact, family, low_resolution, errs_low))
        """A digest of all that its counts depend on."""
        self._clipped = ceil(CLIPPED_TOKENS * self.factor)

    def text(self, text: str) -> int:
        if self._is_exact:
            return self._count(text)
        return ceil(estimate(text, self.family.text, self._count))

    def reply_overhead(self, thinking: str) -> int:
        """`thinking` is the type that the body asks for."""
        return self.family.framing.reply_overhead + _THINKING_PROMPT * (thinking == "enabled")

    def item(self, reading: Reading) -> Cost:
        counts, overheads = self._counts(reading.texts), self.overheads
        cost = Cost(is_estimate=bool(reading.calls or reading.results))
        for part in reading.parts:
            tokens = self._tokens(part, counts, cost)
            if isinstance(part, Result):
                cost.results.append(tokens)
                tokens += overheads.result
            elif isinstance(part, ToolUse) and part.by_code is None:
                tokens += overheads.call + self._for_arguments(part)
            cost.tokens += tokens
        cost.tokens += overheads.message * bool(cost.tokens or not reading.calls)
        cost.clippable = sum(max(0, counts[text] - self._clipped) for text in reading.clippable)
        return cost

    def parts(self, parts: list[Part]) -> int:
        """Without any overheads, or reasoning."""
        return self._tokens(Group(parts), self._counts(find(Text, parts)), Cost())

    def texts(self, texts: Iterable[Text]) -> int:
        return sum(self.text(str(text)) for text in texts)

    def tools(self, tools: Tools) -> int:
        functions = [tool for tool in tools.tools if not tool.is_built_in]
        tokens = sum(self.tool(tool) for tool in tools.tools if tool.is_built_in)
        framing = self.family.framing
        if tools.output_schema and (framing.schema_prompt or not tools.enforces_schema):
            tokens += framing.schema_prompt + self._as_json(tools.output_schema)
        if self.family.vendor == "openai":
            if functions:
                grammars = (compact(tool.grammar) for tool in functions if tool.grammar)
                tokens += self.text(as_namespace(functions) + "".join(grammars)) + 9
                tokens += framing.tool_prompt * tools.has_openai_prompt
        elif tools.tools or tools.deferred:
            tokens += framing.tool_prompt + framing.forced_tool_prompt * tools.forced
            tokens += sum(map(self.tool, functions))
        return tokens

    def tool(self, tool: Tool) -> int:
        if tool.is_built_in:
            return tool.hidden_tokens + self.text(compact(tool.definition))
        return self._as_json(tool.definition) + self.overheads.tool

    def _for_arguments(self, call: ToolUse) -> int:
        """Nested keys count too, which errs high."""
        texts = find(Text, call.content) if self.overheads.argument else []
        return self.overheads.argument * sum(str(t).count('":') for t in texts if t.is_arguments)

    def _counts(self, texts: Iterable[Text]) -> dict[Text, int]:
        return {text: self.text(str(text)) + text.is_name for text in texts}

    def _tokens(self, part: Part, counts: Mapping[Text, int], cost: Cost) -> int:
        """Returns its tokens, and notes anything else in `cost`."""
        if isinstance(part, Text):
            return counts[part]
        if isinstance(part, (Media, Encrypted, Reasoning)):
            return self._estimate(part, cost)
        return sum(self._tokens(inner, counts, cost) for inner in part.content)

    def _estimate(self, leaf: Media | Encrypted | Reasoning, cost: Cost) -> int:
        cost.is_estimate = True
        if isinstance(leaf, Media):
            if self._low_resolution:
                leaf = msgspec.structs.replace(leaf, detail="low")
            media = media_cost(leaf, self.family, self.text)
            cost.has_unseen_media |= not media.is_seen
            cost.has_large_image |= media.is_large_image
            if media.is_seen:
                return media.tokens
            return media.tokens // 2 if self._errs_low else self._with_margin(media.tokens)
        if isinstance(leaf, Reasoning):  # its readable form may be only a summary
            cost.reasoning += max(self.text(leaf.text), self._decrypted(leaf.encrypted_length))
        return self._decrypted(leaf.length) if isinstance(leaf, Encrypted) else 0

    def _decrypted(self, length: int) -> int:
        characters = max(0, length - self.overheads.encrypted_envelope)
        tokens = characters // self.overheads.encrypted_rate if self.family.bills_encrypted else 0
        return self._with_margin(tokens)

    def _with_margin(self, tokens: int) -> int:
        """Where all counts are estimates, the margin is in the limit instead."""
        return tokens + margin_for(tokens) if self._is_exact else tokens

    def _as_json(self, value: Json | str) -> int:
        if self.family.vendor in ("openai", "google"):
            tokens = self.text(_ENFORCED_KEYS.sub("", compact(value)))
            return ceil(tokens * self.family.framing.schema_factor)
        if not isinstance(value, str):
            value = msgspec.json.format(encode(value), indent=0).decode()
        return ceil(self.text(value) * self.family.framing.schema_factor)
