"""What a gateway does when PrepareChat fails.

It sends the request with the directive alone, which it can add without the server. If even that
fails, a request with a directive is refused, and any other goes as it came.
"""

from ..chat.directive_only import DirectiveOnly, add_directive_only
from ..chat.options import refuses_overflow
from ..chat.values import PrepareRequest
from ..errors import ContextError, Reason
from .options import GatewayOptions
from .outcomes import CLIENTS_FAULTS, directive_unavailable, no_directive, refusal_for


class Fallback:
    def __init__(self, options: GatewayOptions) -> None:
        self._options, self._has_directive = options, bool(options.fields.get("directive"))

    def check_allowed(self, failure: ContextError, *, is_stored: bool = False) -> None:
        """Raises `Refused`, unless a request that failed so may go on.

        `is_stored`: the directive was to be looked up, though the options name no version of it.
        """
        options = self._options
        is_stored |= options.expects_directive and not self._has_directive
        is_too_long = failure.reason == Reason.BUDGET_TOO_SMALL
        is_asked_for = is_too_long and refuses_overflow(options.fields)
        is_clients = is_stored and failure.reason in CLIENTS_FAULTS
        if is_asked_for or is_clients or options.on_failure == "refuse":
            raise refusal_for(failure)
        if is_stored:
            raise directive_unavailable()

    def is_needed(self, request: PrepareRequest) -> bool:
        """With no directive, the request's thinking may still be bound to memories."""
        return self._has_directive or request.memories_in_use

    def run(self, request: PrepareRequest, *, was_edited: bool = False) -> DirectiveOnly | None:
        """None if it is to go as it came. `was_edited`: an earlier call may have been."""
        try:
            if was_edited or self.is_needed(request):
                return add_directive_only(request, was_edited=was_edited)
        except ContextError as error:
            self.check_may_go_as_it_came(error)
        return None

    def check_may_go_as_it_came(self, error: ContextError) -> None:
        """After the fallback has failed too. Raises `Refused` if there is a directive to lose."""
        if self._has_directive:
            is_bad_body = error.reason == Reason.INVALID_FIELD
            raise (no_directive if is_bad_body else refusal_for)(error) from None
