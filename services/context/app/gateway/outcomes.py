"""What a gateway tells its client: a refusal, or some headers beside the model's answer."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Protocol

from ..apis import read_body
from ..chat.leeway import Leeway
from ..chat.values import PrepareRequest
from ..errors import ContextError, Reason
from ..tokens.families import family_of
from ..tokens.names import as_written

CLIENTS_FAULTS = (Reason.INVALID_FIELD, Reason.LIMIT_EXCEEDED, Reason.BUDGET_TOO_SMALL)


class Refused(Exception):  # noqa: N818
    """The end client gets this in place of the model's answer. It quotes none of their text."""

    def __init__(self, status: HTTPStatus, message: str, too_long: tuple[int, int] | None = None):
        """`too_long` is the tokens that the request needs, and its limit."""
        super().__init__(status, message, too_long)
        self.status, self.message, self.too_long = status, message, too_long


class _Counted(Protocol):
    @property
    def tokens_before(self) -> int: ...
    @property
    def tokens_used(self) -> int: ...


def other_route() -> Refused:
    return Refused(HTTPStatus.FORBIDDEN, "this route is closed, since it can't take the directive")


def no_directive(cause: object) -> Refused:
    message = f"the directive cannot be added to this request: {cause}"
    return Refused(HTTPStatus.BAD_REQUEST, message)


def directive_unavailable() -> Refused:
    return Refused(HTTPStatus.SERVICE_UNAVAILABLE, "the directive is not available")


def refusal_for(error: ContextError) -> Refused:
    if error.reason not in CLIENTS_FAULTS:
        return Refused(HTTPStatus.SERVICE_UNAVAILABLE, "the request could not be prepared")
    if error.reason == Reason.LIMIT_EXCEEDED:
        return Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, error.message)
    if "tokens_needed" not in error.details:
        return Refused(HTTPStatus.BAD_REQUEST, error.message)
    sizes = int(error.details["tokens_needed"]), int(error.details["limit"])
    return Refused(HTTPStatus.BAD_REQUEST, error.message, sizes)


def needs_directive(request: PrepareRequest) -> bool:
    """Only a thread does not, and a call to a speech model."""
    layout = read_body(request.api, request.body, request.model)[2]
    family = family_of(as_written(request.model or layout.model))
    return Leeway.of(layout, family).needs_directive


def check_directive_arrives(request: PrepareRequest) -> None:
    """For a body that was given a directive, and does not carry it."""
    if needs_directive(request):
        raise no_directive("it has no message that could carry it")


def response_headers(result: _Counted) -> Mapping[str, str]:
    return {
        "x-ibex-context-tokens-before": str(result.tokens_before),
        "x-ibex-context-tokens-used": str(result.tokens_used),
    }


def joined(*values: str) -> str:
    """Of a header that is a list."""
    items = (item.strip() for value in values for item in value.split(","))
    return ",".join(dict.fromkeys(filter(None, items)))
