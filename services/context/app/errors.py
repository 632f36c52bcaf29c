"""Refusals and warnings, and the stable names that callers match on."""

from collections.abc import Mapping
from enum import StrEnum


class Reason(StrEnum):
    MALFORMED_REQUEST = "MALFORMED_REQUEST"
    INVALID_FIELD = "INVALID_FIELD"
    LIMIT_EXCEEDED = "LIMIT_EXCEEDED"
    BUDGET_TOO_SMALL = "BUDGET_TOO_SMALL"
    DIRECTIVE_MISSING = "DIRECTIVE_MISSING"
    DIRECTIVE_UNAVAILABLE = "DIRECTIVE_UNAVAILABLE"
    JOURNAL_UNAVAILABLE = "JOURNAL_UNAVAILABLE"
    OVERLOADED = "OVERLOADED"
    BAD_TOKEN = "BAD_TOKEN"
    PRINCIPAL_MISMATCH = "PRINCIPAL_MISMATCH"
    INTERNAL = "INTERNAL"


class WarningName(StrEnum):
    """A reply's `warnings`: the call succeeded, but perhaps not as its caller expects."""

    UNKNOWN_MODEL = "unknown_model"
    UNKNOWN_MODE = "unknown_mode"
    ESTIMATED_MEDIA = "estimated_media"
    HISTORY_ON_PROVIDER = "history_on_provider"
    HISTORY_OVER_LIMIT = "history_over_limit"
    THINKING_MAY_BE_DROPPED = "thinking_may_be_dropped"
    MEMORIES_NOT_PLACED = "memories_not_placed"
    BREAKPOINTS_NOT_APPLIED = "breakpoints_not_applied"
    OVER_LIMIT = "over_limit"
    KEPT_RESULT_REMOVED = "kept_result_removed"
    CLEARING_SKIPPED = "clearing_skipped"
    DIRECTIVE_ON_PROVIDER = "directive_on_provider"


class ContextError(Exception):
    """A request was refused. The message names a field and a rule, never the field's text.

    `reason` is the stable name to match on. `details` holds facts for programs, such as `field`.
    """

    def __init__(self, reason: str, message: str, details: dict[str, str] | None = None) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message
        self.details = details or {}

    def __str__(self) -> str:
        return self.message


class FinalError(ContextError):
    """A refusal whose status invites a retry, though one now would be refused too."""


class CommandError(Exception):
    """A command cannot go on. The message is the one line that the operator sees."""


def field_error(path: str, rule: str, reason: Reason = Reason.INVALID_FIELD) -> ContextError:
    return ContextError(reason, f"{path}: {rule}", {"field": path})


def budget_too_small(path: str, limit: int, needed: int) -> ContextError:
    rule = (
        f"allows {limit} tokens, but the directive, tools, system messages and newest turn "
        f"need {needed} tokens"
    )
    return _with_sizes(path, rule, limit, needed)


def too_long(limit: int, tokens: int) -> ContextError:
    """For a caller that would rather be refused than trimmed."""
    rule = f"allows {limit} tokens, but the request has {tokens}, and on_overflow is refuse"
    return _with_sizes("max_input_tokens", rule, limit, tokens)


def _with_sizes(path: str, rule: str, limit: int, needed: int) -> ContextError:
    error = field_error(path, rule, Reason.BUDGET_TOO_SMALL)
    error.details.update(tokens_needed=str(needed), limit=str(limit))
    return error


def check_caps(caps: Mapping[str, int]) -> None:
    """A negative cap usually means that a caller ran out of room, so it is not taken as no cap."""
    for path, cap in caps.items():
        if cap < 0:
            raise field_error(path, "must be 0 or more")
