"""Model names as people write them, and the table entries that each could mean.

A name is a provider and a model. In `bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0`, the
provider is `bedrock/us.anthropic.`. An entry covers every longer form of its model, so the search
shortens the model one suffix at a time, and tries each form with its provider before without.
"""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from ..base.text import canonical

_LONGEST_NAME, _LONGEST_ENCODED = 256, 2048  # these bound the search
_PROVIDER = re.compile(r"(?:.*/)?(?:ft:|(?:[a-z][a-z-]*\.)+)?")  # openai/, ft:, us-gov.anthropic.
_PROVIDER_AND_COLON = re.compile(r"^(?!ft:)([a-z_-]+):(?!latest$)(?=[a-z@])")  # openai:gpt-4o
_WINDOW_HINT = re.compile(r"\[\w+\]$")  # [1m]
# 4-5 and 3p5 are versions. 4-0613, 3-8b and 2024-08-06 are not.
_VERSION_MARK = re.compile(r"(?<![\d.])(\d)[-p_](\d|[1-9]\d)(?=$|[-:@])")
_DOT_ZERO = re.compile(r"(?<=\d)\.0(?=$|[-:@])")  # claude-sonnet-4-0 is claude-sonnet-4
_SNAPSHOT = re.compile(r"([-@](20\d\d-?\d\d-?\d\d|latest))?(-v\d+:\d+|-v1)?$")
# The first number in a name, unless it is a size such as 8b, or a date.
_VERSION = re.compile(r"\D+(?P<version>(?P<major>\d)(\.(?P<minor>\d\d?))?)(?=$|[-:@])")
_TENTHS = 21  # how far to look
_SUFFIX_MARKS = "-:@"  # as in -mini, :free and @20251001


def as_written(name: str) -> str:
    """A Bedrock ARN that comes from a path is percent-encoded."""
    return canonical(unquote(name[:_LONGEST_ENCODED]))[:_LONGEST_NAME]


def split_name(name: str) -> tuple[str, str]:
    """The provider, and the model with dots in its version."""
    name = _WINDOW_HINT.sub("", as_written(name))
    model = _PROVIDER.sub("", name, count=1)
    return name.removesuffix(model), _DOT_ZERO.sub("", _VERSION_MARK.sub(r"\1.\2", model))


def provider_and_model(name: str) -> tuple[str, str]:
    """`split_name`, where the provider may also come before a colon."""
    return split_name(_PROVIDER_AND_COLON.sub(r"\1/", as_written(name)))


def table_key(name: str) -> str:
    return "".join(split_name(name))


def without_snapshot(model: str) -> str:
    """Without a date, `-latest` or Bedrock's `-v1:0`."""
    return _SNAPSHOT.sub("", model, count=1)


def undated(name: str) -> str:
    """The model alone, whoever serves it and whichever snapshot it is."""
    return without_snapshot(provider_and_model(name)[1])


def search_order(name: str) -> Iterator[str]:
    """The keys that could match `name`, best first."""
    name = as_written(name)
    for spelling in dict.fromkeys([_PROVIDER_AND_COLON.sub(r"\1/", name), name]):
        provider, model = split_name(spelling)
        providers = _wider_providers(provider)
        for stem in stems(model):
            # A provider's cap on a model holds for its snapshots too.
            for form in dict.fromkeys([stem, without_snapshot(stem)]):
                yield from (provider + form for provider in providers)
            yield from (stem, stem.replace(":", "-"))  # Ollama writes gpt-oss-20b as gpt-oss:20b


def other_versions(name: str) -> tuple[list[str], list[str]]:
    """The same name with each higher version, and with each lower one. The nearest come first."""
    provider, model = provider_and_model(name)
    if not (found := _VERSION.match(model)):
        return [], []
    own = 10 * int(found["major"]) + min(int(found["minor"] or 0), 9)
    start, end = provider + model[: found.start("version")], model[found.end() :]
    later, earlier = range(own + 1, own + _TENTHS), range(own - 1, max(9, own - _TENTHS), -1)
    return [f"{start}{n / 10:g}{end}" for n in later], [f"{start}{n / 10:g}{end}" for n in earlier]


def stems(name: str) -> Iterator[str]:
    """`name`, and then each shorter form of it."""
    while name:
        yield name
        name = name[: max(0, *map(name.rfind, _SUFFIX_MARKS))]


def without_provider(name: str) -> str:
    return _PROVIDER.sub("", name, count=1)


def _wider_providers(provider: str) -> list[str]:
    """`bedrock/us.anthropic.` gives itself, `bedrock/`, `us.anthropic.` and `anthropic.`."""
    first, slash, _ = provider.partition("/")
    tails = [provider[mark.end() :] for mark in re.finditer(r"[/.](?=.)", provider)]
    return [form for form in dict.fromkeys([provider, first + slash, *tails[-3:]]) if form]
