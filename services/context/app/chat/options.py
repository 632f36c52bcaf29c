"""PrepareChat's options. The codec, library, clients, command and callback take them from here.

Each has the name of its field in the proto, and a line of help. To add one, declare it in both.
"""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Annotated, Any, TypedDict

from ..base.text import canonical, has_lone_surrogate
from ..errors import check_caps, field_error
from ..memories import ScoredMemory
from ..trimming.stable import Keeping

_PLACEMENTS = ("turn", "end", "system")
_MOST_PATTERNS = _LONGEST_NAME = 256


class PrepareOptions(TypedDict, total=False):
    """None leaves an option out, and so does 0 or an empty string."""

    directive: Annotated[str | None, "the instructions to inject"]
    mode: Annotated[str, "how to inject them; default: system_first"]
    merge_system: Annotated[bool, "make one message of the directive and the system prompt"]
    hoist_system: Annotated[bool, "move later system messages to the start"]
    skip_if_present: Annotated[bool, "add no directive if it is already in place"]
    memories: Annotated[Sequence[ScoredMemory], "the memories to choose from"]
    memory_placement: Annotated[str, f"where they go: {', '.join(_PLACEMENTS)}; default: turn"]
    max_memory_tokens: Annotated[int, "the cap on memories, and the room held for them"]
    max_memories: Annotated[int, "consider only this many memories, by score"]
    distinct_content: Annotated[bool, "of memories with the same text, consider only the best"]
    nonce: Annotated[str | None, "for the memory tags; default: derived from the request"]
    model: Annotated[str, "follow this model, and not the body's"]
    max_input_tokens: Annotated[int, "the limit; default: from the model's window"]
    cache_breakpoints: Annotated[bool, "turn the prompt cache on, where it needs breakpoints"]
    keep_tools: Annotated[Sequence[str], "keep this tool's calls and results; * is a wildcard"]
    keep_latest_tools: Annotated[Sequence[str], "keep only this tool's newest call and result"]
    clear_above_tokens: Annotated[int, "from this size, clear old results when that saves money"]
    keep_results: Annotated[int, "how many new results to spare; default: 5, and 3 at the limit"]
    best_effort: Annotated[bool, "trim the task too, and answer even if the body can't fit"]
    on_overflow: Annotated[str, "trim, the default; or refuse, for a client that compacts"]


class OwnerOptions(TypedDict, total=False):
    """Whose conversation it is. Memories stay only in one that has an owner."""

    org_id: Annotated[str, "the user's or the agent's organisation"]
    user_id: Annotated[str, "the end user, whose memories these are, or are searched for"]
    session_id: Annotated[str, "tells one user's conversations apart"]


class ServerOptions(OwnerOptions, total=False):
    """What a server looks up, and the ids that it logs."""

    agent_id: Annotated[str, "whose directive and memories to look up"]
    query: Annotated[str, "what to search memories for; default: the newest request"]
    skip_hot_memories: Annotated[bool, "don't fetch the agent's hot memories"]
    skip_cold_memories: Annotated[bool, "don't search for memories"]
    directive_version_id: Annotated[str, "fail if there is no directive"]
    team: Annotated[str, "a label for costs"]
    request_id: Annotated[str, "logged and echoed"]


def kept_tools(options: PrepareOptions) -> Callable[[str], Keeping]:
    """Given a tool's name, which of its results the options keep."""

    @cache
    def keeping(tool: str) -> Keeping:
        if _matches(tool, options.get("keep_tools", ())):
            return "all"
        return "latest" if _matches(tool, options.get("keep_latest_tools", ())) else None

    return keeping


def _check_patterns(field: str, patterns: Sequence[str]) -> None:
    if isinstance(patterns, str) or not all(isinstance(one, str) for one in patterns):
        raise field_error(field, "must be a list of names")
    if len(patterns) > _MOST_PATTERNS or any(len(one) > _LONGEST_NAME for one in patterns):
        rule = f"may have {_MOST_PATTERNS} names, of up to {_LONGEST_NAME} characters"
        raise field_error(field, rule)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    """Only `*` is special."""
    escaped = (pattern.replace("[", "[[]").replace("?", "[?]") for pattern in patterns)
    return any(fnmatchcase(name[:_LONGEST_NAME], pattern) for pattern in escaped)


def check_options(options: PrepareOptions) -> None:
    check_caps(
        {
            "max_input_tokens": options.get("max_input_tokens", 0),
            "max_memory_tokens": options.get("max_memory_tokens", 0),
            "options.max_memories": options.get("max_memories", 0),
            "clear_above_tokens": options.get("clear_above_tokens", 0),
            "keep_results": options.get("keep_results", 0),
        }
    )
    check_directive(options)
    _check_patterns("keep_tools", options.get("keep_tools", ()))
    _check_patterns("keep_latest_tools", options.get("keep_latest_tools", ()))
    if canonical(options.get("on_overflow", "")) not in ("", "trim", "refuse"):
        raise field_error("on_overflow", "must be trim or refuse")
    if placement(options) not in _PLACEMENTS:
        raise field_error("memory_placement", f"must be one of {', '.join(_PLACEMENTS)}")


def check_directive(options: PrepareOptions) -> None:
    if has_lone_surrogate(options.get("directive") or ""):
        raise field_error("directive", "has a lone surrogate, which UTF-8 cannot carry")


def placement(options: PrepareOptions) -> str:
    return canonical(options.get("memory_placement", "")) or "turn"


def refuses_overflow(options: Mapping[str, Any]) -> bool:
    return canonical(options.get("on_overflow") or "") == "refuse"


def check_keywords(given: Mapping[str, object], known: type) -> None:
    """A misspelt keyword raises no `ContextError`, which a proxy that fails open would swallow."""
    if unknown := given.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
