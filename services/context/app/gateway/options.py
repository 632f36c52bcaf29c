"""A gateway's options: PrepareChat's, and two of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from ..chat.options import PrepareOptions, ServerOptions
from ..errors import field_error

OtherRoutes = Literal["pass", "refuse"]
OnFailure = Literal["directive_only", "refuse"]

_OWN = {"other_routes": OtherRoutes, "on_failure": OnFailure}
OPTION_TYPES = {**PrepareOptions.__annotations__, **ServerOptions.__annotations__, **_OWN}


@dataclass(frozen=True, slots=True)
class GatewayOptions:
    other_routes: OtherRoutes
    """For a call that reaches a model, and that we can't prepare."""
    on_failure: OnFailure
    fields: Mapping[str, Any]
    """Of the PrepareChat request."""

    @classmethod
    def of(cls, given: Mapping[str, Any], other_routes: OtherRoutes) -> "GatewayOptions":
        """`other_routes` is this gateway's default."""
        fields = {"other_routes": other_routes, "on_failure": "directive_only", "best_effort": True}
        fields |= {name: value for name, value in given.items() if value is not None}
        for name, kind in _OWN.items():
            if fields[name] not in get_args(kind):
                raise field_error(name, f"must be {' or '.join(get_args(kind))}")
        other: Any = fields.pop("other_routes")
        failure: Any = fields.pop("on_failure")
        return cls(other, failure, fields)

    @property
    def expects_directive(self) -> bool:
        return bool(self.fields.get("directive") or self.fields.get("directive_version_id"))
