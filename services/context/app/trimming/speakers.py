"""Who is behind a message that has the user's role, and what a short result stands for.

Trimming, memories and the search all go by what is decided here. Agents put much under the user's
role that no person wrote, each in its own words, so a message's shape and place count for more than
its wording. `kind_of` looks at the shape, and `in_context` then at what came before. Neither looks
ahead, so a message has the same kind on every call.
"""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from .outlines import CallOutline, Kind, Outline, ResultOutline

_LONGEST_POINTER, _SHORTEST_FILE = 500, 200  # characters
_ELEMENT = re.compile(r"\s*(?:<(\w[\w.:-]{0,63})(\s[^<>]{0,500}?)?(/)?>|\[[^\W\d][^\]]*\])")
_HEADER = re.compile(r"\[[A-Z][A-Z ,:-]{8,80}\]\n|<\w{1,30}[-_]notification>")
# Wording settles only what a shape leaves open.
_NOTICE = re.compile(
    r"<(system[-_]reminder|(?<![^\n>]<)(?:session|environment)_(?:context|details))>"
)
_PERSONS_TAG = re.compile(
    r"user[-_](query|question|request|message|input|prompt)"
    r"|(?!system|noti|remind|event|status|heartbeat|info|warn|error|result|output|observ)[^\W_]+"
)
_IN_TAGS = ("unsure", "interjection")
_UNCHANGED = re.compile(r"\b(unchanged|not changed|no changes?) since\b|^\W*file unchanged", re.I)
_SUMMARY_REQUEST = re.compile(
    # Claude Code
    "^Your task is to create a detailed summary of "
    r"(th(e|is) conversation( so far\b|\.)|the RECENT portion of the conversation)"
    "|^You are performing a CONTEXT CHECKPOINT COMPACTION"  # Codex
    "|^(Generate a new|A previous|Critically evaluate the) <state_snapshot>",  # Gemini CLI
    re.MULTILINE,
)
_QUOTED_HISTORY = re.compile(r"Here is the conversation so far:\s+<conversation>")  # opencode


def without_notices(text: str) -> str:
    """Less the blocks that agents are known to add to a message or a result."""
    pieces, at = [], 0
    while (found := _NOTICE.search(text, at)) and (end := text.find(f"</{found[1]}>", at)) >= 0:
        pieces.append(text[at : found.start()])
        at = max(found.end(), end + len(found[0]) + 1)
    return "".join([*pieces, text[at:]]).strip() if pieces else text


def own_words(texts: Iterable[str]) -> str:
    """Of a message with these parts. A part under a harness's header counts only if it is alone."""
    texts = [text for text in map(without_notices, texts) if text.strip()]
    return "\n".join([text for text in texts if not _HEADER.match(text)] or texts)


def kind_of(words: str, *, has_media: bool) -> tuple[Kind, int]:
    """Of a user message with these words of its own. The number stands for its wrapper, or else
    for its start.

    Harnesses' tags have attributes or compound names, and people's mostly a plain word.
    """
    source = hash(re.sub(r"\d+", "", words[:100]))
    if has_media or not words:
        return "attachment" if has_media else "notice", source
    if header := _HEADER.match(words):
        return "unsure", hash(header[0])
    if not (tags := _wrappers(words)):
        return "request", source
    return "interjection" if any(map(_PERSONS_TAG.fullmatch, tags)) else "unsure", hash(tags[-1])


def kind_between_agents(author: str, recipient: str) -> tuple[Kind, int]:
    """An agent's name may be a path, under that of the agent which started it."""
    return "task" if recipient.startswith(f"{author}/") else "report", hash(author)


def in_context(outlines: Iterable[Outline]) -> list[Outline]:
    """Each with its final kind."""
    found: list[Outline] = []
    request, awaits_model, has_answered = None, False, False
    for outline in outlines:
        if outline.role == "assistant":
            awaits_model, has_answered = False, True
        elif outline.role == "tool" or outline.results:
            awaits_model = True
        if kind := outline.kind:
            like_request = request is None or (
                request.source == outline.source and not awaits_model
            )
            if kind == "report":
                kind = "task" if like_request or not has_answered else "unsure"
            elif not awaits_model if kind == "attachment" else like_request and kind in _IN_TAGS:
                kind = "request"
            if kind == "request" and awaits_model and request:
                kind = "interjection"
            outline = outline if kind == outline.kind else replace(outline, kind=kind)
            request = outline if kind in ("request", "task") else request
        found.append(outline)
    return found


def standing(outlines: Sequence[Outline]) -> list[int]:
    """The newest request or task, and the newest message of each doubtful kind since then."""
    newest: dict[Kind, int] = {}
    for index in reversed(range(len(outlines))):
        if (kind := outlines[index].kind) and kind != "notice":
            newest.setdefault(kind, index)
            if kind in ("request", "task"):
                break
    return sorted(newest.values())


def length_of(text: str, *, media: int) -> int:
    """How much a result says, in characters."""
    text = without_notices(text)
    is_empty = len(text) <= 2 * _LONGEST_POINTER and _UNCHANGED.search(text)
    return (0 if is_empty else len(text)) + 10 * _LONGEST_POINTER * media


def points_back(result: ResultOutline, earlier: ResultOutline, call: CallOutline) -> bool:
    """Whether it may only say that the result of an earlier, identical call still holds.

    A call with no arguments reads no one thing, so there a short result is taken for news.
    """
    if result.length > _LONGEST_POINTER * call.has_arguments or result.length == earlier.length:
        return False
    return earlier.length > min(2 * result.length, _SHORTEST_FILE)


def asks_for_summary(words: str, *, has_history: bool) -> bool:
    """Whether they are an agent's own request to compact its history, which they may quote."""
    if _QUOTED_HISTORY.match(words):
        return "summary" in words.rpartition("</conversation>")[2] and "coding agent" in words
    return has_history and bool(_SUMMARY_REQUEST.search(words))


def _wrappers(text: str) -> list[str]:
    """The names of its elements, if it has no text outside them. A note in brackets is one too.

    The name of one with attributes ends in a space.
    """
    names, at, text = [], 0, text.rstrip()
    while found := _ELEMENT.match(text, at):
        name, is_empty, at = found[1] or "[", found[3], found.end()
        if found[1] and not is_empty:
            if (end := text.find(closing := f"</{name}>", at)) < 0:
                return []
            at = end + len(closing)
        names.append(f"{name} " if found[2] else name)
    return names if at == len(text) else []
