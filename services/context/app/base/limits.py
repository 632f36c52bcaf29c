"""The most that a server takes in one request. Each field is the setting of the same name."""

from msgspec import Struct

from ..errors import Reason, field_error

PREFIX = "IBEX_CONTEXT_"  # of every setting
_ANY = 2**62


class Limits(Struct, frozen=True, kw_only=True):
    """The defaults are for the library, which has no limits."""

    max_message_bytes: int = _ANY
    max_text_bytes: int = _ANY
    max_messages: int = _ANY
    max_parts: int = _ANY
    max_memories: int = _ANY
    max_tool_schemas: int = _ANY

    def check(self, setting: str, amount: int, path: str) -> None:
        _check(setting, getattr(self, setting), amount, path)

    def check_http_body(self, size: int) -> None:
        """It must leave room for what we add: by default, it may have 32 MiB of the 33."""
        _check("max_message_bytes", self.max_message_bytes * 32 // 33, size, "body")


NO_LIMITS = Limits()


def seconds_for(size: int) -> float:
    """What a deadline should grow by, for so many bytes that have never been counted."""
    return size / 1_000_000


def _check(setting: str, most: int, amount: int, path: str) -> None:
    if amount > most:
        rule = f"is over the limit of {most:,} ({PREFIX}{setting.upper()})"
        raise field_error(path, rule, Reason.LIMIT_EXCEEDED)
