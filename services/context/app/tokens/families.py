"""What we know about a model from its name alone. The rules are in families.toml."""

import re
import tomllib
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from typing import Any, Literal

from ..markup.control_tokens import ANY_BARRED
from .names import provider_and_model

_CONDITIONS = ("match", "since", "provider")
_TABLE = tomllib.loads(files(__package__).joinpath("families.toml").read_text("utf-8"))
_VERSION = re.compile(r"(?:gpt|claude|gemini)-(?:[a-z]+-)?(\d{1,2}(?:\.\d{1,2})?)(?!\d)")
_SEPARATOR = re.compile(r"[_:]|(?<!\d)\.")
_TEACHER = re.compile(r"(?<=\db)-.*(claude|gemini|gpt).*")  # as in qwen3-8b-claude-distill

Caching = Literal["prefix", "explicit", "implied"]
"""Where a prompt cache matches. `prefix`: at any shared start. `explicit`: only up to a breakpoint
that an earlier request had. `implied`: only at this request's, with one implied at its end."""

ALL_DELIMITERS = {token for rule in _TABLE["rule"] for token in rule.get("delimiters", ())}
FAMILY_NAMES: list[str] = [*(rule["name"] for rule in _TABLE["rule"] if "name" in rule), "other"]
SEPARATE_MODELS: dict[str, int] = _TABLE["separate_models"]
OWN_WINDOWS: dict[str, int] = _TABLE["windows"] | SEPARATE_MODELS


@dataclass(frozen=True, slots=True, kw_only=True)
class TextRates:
    """For a model whose tokenizer we lack."""

    factor: float = 1.15
    """Its tokens for each `o200k_base` token, used when we don't have its tokenizer."""
    splits_digits: bool = True
    """Whether each digit is a token."""
    script_factors: tuple[tuple[str, float], ...] = (
        ("east_asian", 1.3),
        ("cyrillic_and_arabic", 1.6),
        ("others", 3.4),
    )
    """In place of `factor`, for text in those scripts."""
    string_percent: int = 70
    """Of the window, for a string that is counted with `o200k_base` alone."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Framing:
    """The tokens that a prompt has beyond its text."""

    reply_overhead: int = 3
    """The tokens that open the prompt and the reply, which count as input."""
    call_tokens: int = 0
    argument_tokens: int = 0
    """What its template adds to a tool call, and for each argument, if not what its vendor does."""
    tool_prompt: int = 100
    """Hidden instructions that come with any tools."""
    forced_tool_prompt: int = 0
    """What is added to those when the model must call a tool."""
    schema_prompt: int = 0
    """Hidden instructions that come with an output schema."""
    schema_factor: float = 1.0
    """A schema's tokens, for each of its JSON's."""


@dataclass(frozen=True, slots=True, kw_only=True)
class MediaRates:
    """What images, pages and recordings cost, and how many images a request may have."""

    image_tokens: int = 0
    """If every image costs the same."""
    image_tiles: tuple[int, ...] = ()
    """An image's base cost and its cost for each tile, if it is billed by tiles and not patches."""
    patch_tokens: float = 1.2
    high_patches: int = 2500
    original_patches: int = 10_000
    auto_patches: int = 2500
    """The most patches of an image at each level of detail."""
    most_image_tokens: int = 1568
    most_images: int = 0
    most_images_long: int = 0
    """In one request, if there is a cap. The second is for a window of over 200,000 tokens."""
    page_tokens: int = 800
    """For a page of a PDF, as text and as an image."""
    most_large_images: int = 0
    """The cap once any image has a side of over 2,000 pixels."""
    audio_tokens: int = 10
    video_tokens: int = 263
    low_video_tokens: int = 263
    """For each second. The last is for a body that asks for a low resolution."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Family:
    """The defaults are for a model that we know nothing about."""

    name: str = "other"
    """For metrics."""
    encoding: str | None = None
    """Its own tokenizer, if that is one we ship."""
    shares_window: bool = True
    """Whether the reply comes out of the same window as the input."""

    system_messages: Literal["several", "first", "last", "none"] = "first"
    """Those that the model is sure to read."""
    is_speech: bool = False
    """Whether it reads its input aloud."""
    is_hosted: bool = False
    """Whether only its vendor serves it. If not, a chat template may make its prompt."""
    delimiters: tuple[str, ...] = (ANY_BARRED, "<start_of_turn>", "<end_of_turn>")
    """The tokens that open or close a turn or a result."""

    vendor: str = "other"
    """Whose billing rules apply: openai, anthropic, google, amazon or other."""
    text: TextRates = TextRates()
    framing: Framing = Framing()
    media: MediaRates = MediaRates()
    bills_encrypted: bool = True
    """Whether signatures and other encrypted text count as what they stand for."""
    keeps_reasoning: bool = False
    """Whether the reasoning of earlier turns stays in the context."""
    keeps_reasoning_with_tools: bool = False
    binds_thinking: bool | None = False
    """Whether a thinking block is valid only after the exact history that it was made with. None
    if the name does not tell."""
    caching: Caching = "prefix"
    shortest_cached: int = 1024
    breakpoints_follow_text: bool = False
    """Whether a cache breakpoint must come straight after text."""


@lru_cache(maxsize=1024)
def family_of(name: str) -> Family:
    provider, model = provider_and_model(name)
    segment = (provider + model).rpartition("/")[2]  # as in us.deepseek.r1, where a dot is a dash
    forms = [_TEACHER.sub("", _SEPARATOR.sub("-", form)) for form in (model, segment)]
    version = _VERSION.search(forms[0])
    fields: dict[str, Any] = {}
    for rule in _TABLE["rule"]:
        too_old = "since" in rule and version and _numbers(version[1]) < _numbers(rule["since"])
        is_served = re.search(rule.get("provider", ""), provider)
        if is_served and not too_old and any(re.search(rule["match"], form) for form in forms):
            fields |= {key: value for key, value in rule.items() if key not in _CONDITIONS}
    if fields.get("binds_thinking") and not version:
        fields["binds_thinking"] = None
    fields = {key: _frozen(value) for key, value in fields.items()}
    for group, kind in {"text": TextRates, "framing": Framing, "media": MediaRates}.items():
        own = fields.keys() & kind.__annotations__
        fields[group] = kind(**{key: fields.pop(key) for key in own})
    return Family(**fields)


def _frozen(value: Any) -> Any:
    value = list(value.items()) if isinstance(value, dict) else value
    return tuple(value) if isinstance(value, list) else value


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
