"""The most that a server takes in one request. Each field is the setting of the same name."""

from msgspec import Struct

from .errors import Reason, field_error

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
        if amount > (most := getattr(self, setting)):
            rule = f"is over the limit of {most:,} ({PREFIX}{setting.upper()})"
            raise field_error(path, rule, Reason.LIMIT_EXCEEDED)


NO_LIMITS = Limits()
