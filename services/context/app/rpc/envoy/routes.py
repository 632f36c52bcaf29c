"""The operator's routes file, which has a gateway's options for each route."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from ibex.context.v1 import context_pb2 as pb

from ...base.text import canonical, is_blank, read_utf8
from ...chat.options import check_options
from ...client.requests import prepare_request
from ...errors import ContextError, field_error
from ...formatter import ContextFormatter, FormatRequest
from ...gateway.options import OPTION_TYPES, GatewayOptions
from ...injection import Mode
from ...memories import PackedMemories, ScoredMemory

_KINDS = {bool: "true or false", int: "an integer"}


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    given: dict[str, Any]
    """Its keys, with those that it takes from the default."""
    options: GatewayOptions
    template: pb.PrepareChatRequest
    """With all but the API and the body."""
    declines_directive: bool
    """Whether its own table says that it has none."""

    @property
    def has_directive(self) -> bool:
        """Or else looks one up."""
        if self.template.HasField("directive"):
            return not is_blank(self.template.directive)
        return bool(self.template.agent_id)


def read_routes(file: Path, *, may_be_empty: bool = True) -> dict[str, Route]:
    """By name, with `default` among them. Raises ValueError."""
    try:
        if not ((document := tomllib.loads(read_utf8(file))) or may_be_empty):
            raise ValueError("is empty")
        default, named = document.pop("default", {}), document.pop("routes", {})
        if document or not (isinstance(default, dict) and isinstance(named, dict)):
            raise ValueError("may have only the tables [default] and [routes.NAME]")
        for name, own in [("default", default), *named.items()]:
            if not isinstance(own, dict):
                raise ValueError(f"route {name!r} must be a table")
            if "directive_file" in own:
                own["directive"] = _directive_from_file(name, own, file.parent)
        # [routes.default] is what other routes fall back to, after [default].
        last = named.pop(next((n for n in named if canonical(n) == "default"), None), {})
        routes = {"default": _route("default", default | last, {})}
        return routes | {name: _route(name, own, last | default) for name, own in named.items()}
    except (OSError, RecursionError) as error:
        raise ValueError(error) from None


def find_route(routes: dict[str, Route], name: str) -> Route | None:
    """Case matters only between two of the file's own names."""
    alike = (route for route in routes.values() if canonical(route.name) == canonical(name))
    return routes.get(name) or next(alike, None)


def _directive_from_file(name: str, table: dict[str, Any], folder: Path) -> str:
    if not isinstance(path := table.pop("directive_file"), str) or "directive" in table:
        raise ValueError(f"route {name!r}: directive_file must be a path, in place of directive")
    if is_blank(directive := read_utf8(folder / path)):
        raise ValueError(f"route {name!r}: its directive_file, {path}, is empty")
    return directive


def _route(name: str, own: dict[str, Any], default: dict[str, Any]) -> Route:
    try:
        given = {key: _value(key, value) for key, value in (default | own).items()}
        options = GatewayOptions.of(given)
        fields: Any = options.fields
        template = prepare_request("", "", fields)
        check_options(fields)
        memories = PackedMemories(fields.get("memories", ()))
        ContextFormatter().format(FormatRequest(memories=memories, nonce=fields.get("nonce")))
        if canonical(template.mode) not in ("", *Mode):
            raise field_error("mode", f"must be one of {', '.join(Mode)}")
    except ContextError as error:
        raise ValueError(f"route {name!r}: {error}") from None
    return Route(name, given, options, template, "directive" in own and is_blank(own["directive"]))


def _value(key: str, value: Any) -> Any:
    if key not in OPTION_TYPES:
        raise field_error(repr(key), "is not an option")
    # Protobuf would take 1 for true.
    if (kind := get_args(OPTION_TYPES[key])[0]) in _KINDS and type(value) is not kind:
        raise field_error(key, f"must be {_KINDS[kind]}")
    if key != "memories":
        return value
    try:
        return [ScoredMemory(**{"memory_id": "", **memory}) for memory in value]
    except TypeError:
        rule = (
            "must be a list of tables with `content`, and any of `memory_id`, `category`, `score`"
        )
        raise field_error(key, rule) from None
