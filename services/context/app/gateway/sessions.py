"""The headers by which agents name their conversations."""

from collections.abc import Callable

_NAMES = ("x-claude-code-session-id", "thread-id", "x-session-id")


def session_in(header: Callable[[str], str]) -> str:
    """A sub-agent of Claude Code's shares its parent's session, and so has its own id added."""
    session = next(filter(None, map(header, _NAMES)), "")
    return "/".join(filter(None, [session, session and header("x-claude-code-agent-id")]))
