"""A gateway's options: PrepareChat's, and three of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, get_args

from ..chat.options import PrepareOptions, ServerOptions
from ..errors import field_error

OtherRoutes = Literal["pass", "refuse"]
OnFailure = Literal["directive_only", "refuse"]

# These were seen to compact their history, and go on, when told that a prompt is too long.
_COMPACT_WHEN_TOLD = ("claude-cli/", "opencode/")
_OWN = {"other_routes": OtherRoutes, "on_failure": OnFailure}
OPTION_TYPES = {
    **PrepareOptions.__annotations__,
    **ServerOptions.__annotations__,
    **_OWN,
    "observe_only": Annotated[bool, "send each request on as it came"],
}


@dataclass(frozen=True, slots=True)
class GatewayOptions:
    other_routes: OtherRoutes | None
    on_failure: OnFailure
    observe_only: bool
    fields: Mapping[str, Any]
    """Of the PrepareChat request."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "GatewayOptions":
        fields = {"on_failure": "directive_only", "best_effort": True}
        fields |= {name: value for name, value in given.items() if value is not None}
        for name, kind in _OWN.items():
            if name in fields and fields[name] not in get_args(kind):
                raise field_error(name, f"must be {' or '.join(get_args(kind))}")
        other: Any = fields.pop("other_routes", None)
        failure: Any = fields.pop("on_failure")
        if not isinstance(observes := fields.pop("observe_only", False), bool):
            raise field_error("observe_only", "must be true or false")
        return cls(other, failure, observes, fields)

    def for_client(self, user_agent: str) -> "GatewayOptions":
        """Trimming would hide the history's size from an agent that compacts it."""
        if self.fields.get("on_overflow") or not user_agent.startswith(_COMPACT_WHEN_TOLD):
            return self
        return replace(self, fields={**self.fields, "on_overflow": "refuse"})

    @property
    def expects_directive(self) -> bool:
        return bool(self.fields.get("directive") or self.fields.get("directive_version_id"))

    def refuses_other_routes(self, *, is_stored: bool = False) -> bool:
        """Those generate text, and can't be prepared. `is_stored`: a directive is looked up."""
        if self.other_routes:
            return self.other_routes == "refuse"
        return self.expects_directive or is_stored
