"""The operator's routes file, a gateway's options for each route, read again when it changes."""

import asyncio
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, get_args

from ibex.context.v1 import context_pb2 as pb

from ...chat.options import check_options
from ...client.requests import prepare_request
from ...errors import CommandError, ContextError, field_error
from ...formatter import ContextFormatter, FormatRequest
from ...gateway.options import OPTION_TYPES, GatewayOptions
from ...injection import Mode
from ...limits import PREFIX
from ...memories import PackedMemories, ScoredMemory
from ...telemetry.logs import log
from ...text import canonical, is_blank, read_utf8

_POLL_SECONDS = 1
_KINDS = {bool: "true or false", int: "an integer"}


@dataclass(frozen=True, slots=True)
class Route:
    name: str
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


class RoutesFile:
    """Its routes by name, with `default` among them. A request keeps those that it started with."""

    def __init__(self, file: Path) -> None:
        """Raises `CommandError`."""
        self._file, self._text = file, _read(file)
        self.routes, self.is_valid = _routes_in(self._text, may_be_empty=True), True
        self._unlisted: set[str] = set()

    def find(self, name: str) -> Route | None:
        """Case matters only between two of the file's own names."""
        return _find(self.routes, name)

    def default_for(self, envoys_name: str) -> Route:
        """For one of Envoy's routes that the file lacks, or has misspelt."""
        default, is_new = self.routes["default"], envoys_name not in self._unlisted
        if is_new and not (default.has_directive or default.declines_directive):
            self._unlisted.add(envoys_name)
            if any(route.has_directive for route in self.routes.values()):
                log.warning("a route is not in the file, and gets no directive", route=envoys_name)
        return default

    async def watch(self, on_reload: Callable[[], None]) -> None:
        """It compares contents, since a ConfigMap changes by a link and not by a write."""
        last = self._text
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            before, last = last, await asyncio.to_thread(_read, self._file)
            # A file that is still being written may be valid, and lack the directive.
            if last == before != self._text:
                self._text = last
                self._reload()
                on_reload()

    def _reload(self) -> None:
        try:
            routes = _routes_in(self._text, may_be_empty=False)
            emptied = _directives_given_up(self.routes, routes)
        except CommandError as error:
            self.is_valid = False
            log.warning(f"the old routes stay in force: {error}")
            return
        self.routes, self.is_valid, self._unlisted = routes, True, set()
        log.info("routes reloaded")
        if emptied:
            log.warning("these routes no longer have a directive", routes=emptied)


def _find(routes: dict[str, Route], name: str) -> Route | None:
    alike = (route for route in routes.values() if canonical(route.name) == canonical(name))
    return routes.get(name) or next(alike, None)


def _directives_given_up(old: dict[str, Route], new: dict[str, Route]) -> list[str]:
    """The routes that lose theirs. A file that is cut off does that too, so it has to say so."""
    all_decline = new["default"].declines_directive and not old["default"].declines_directive
    names = []
    for name in old | new:
        before, now = (_find(routes, name) or routes["default"] for routes in (old, new))
        if before.has_directive and not now.has_directive:
            if not (all_decline or (now.declines_directive and _find(new, name))):
                rule = 'would lose its directive. If that is meant, give it directive = ""'
                raise CommandError(f"{PREFIX}ROUTES_FILE: route {name!r} {rule}")
            names.append(name)
    return names


class _Unread(NamedTuple):
    why: str


def _read(file: Path) -> str | _Unread:
    try:
        return read_utf8(file)
    except (OSError, ValueError) as error:
        return _Unread(str(error))


def _routes_in(text: str | _Unread, *, may_be_empty: bool) -> dict[str, Route]:
    try:
        if isinstance(text, _Unread):
            raise ValueError(text.why)
        if not ((document := tomllib.loads(text)) or may_be_empty):
            raise ValueError("is empty")
        default, named = document.pop("default", {}), document.pop("routes", {})
        if document or not (isinstance(default, dict) and isinstance(named, dict)):
            raise ValueError("may have only the tables [default] and [routes.NAME]")
        for name in (name for name, own in named.items() if not isinstance(own, dict)):
            raise ValueError(f"route {name!r} must be a table")
        # [routes.default] is what other routes fall back to, after [default].
        last = named.pop(next((n for n in named if canonical(n) == "default"), None), {})
        routes = {"default": _route("default", default | last, {})}
        return routes | {name: _route(name, own, last | default) for name, own in named.items()}
    except (ValueError, RecursionError) as error:
        raise CommandError(f"{PREFIX}ROUTES_FILE: {error}") from None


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
    return Route(name, options, template, "directive" in own and is_blank(own["directive"]))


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
