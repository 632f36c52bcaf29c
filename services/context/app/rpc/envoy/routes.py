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
from ...text import canonical

_POLL_SECONDS = 1
_KINDS = {bool: "true or false", int: "an integer"}


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    options: GatewayOptions
    template: pb.PrepareChatRequest
    """With all but the API and the body."""


class RoutesFile:
    """Its routes by name, with `default` among them. A request keeps those that it started with."""

    def __init__(self, file: Path) -> None:
        """Raises `CommandError`."""
        self._file, self._text = file, _read(file)
        self.routes, self.is_valid = _routes_in(self._text, may_be_empty=True), True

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
            self.routes, self.is_valid = _routes_in(self._text, may_be_empty=False), True
        except CommandError as error:
            self.is_valid = False
            log.warning(f"the old routes stay in force: {error}")
        else:
            log.info("routes reloaded")


class _Unread(NamedTuple):
    why: str


def _read(file: Path) -> str | _Unread:
    try:
        return file.read_text("utf-8-sig")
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
        routes = {"default": _route("default", default, {})}
        return routes | {name: _route(name, own, default) for name, own in named.items()}
    except (ValueError, RecursionError) as error:
        raise CommandError(f"{PREFIX}ROUTES_FILE: {error}") from None


def _route(name: str, own: Any, default: dict[str, Any]) -> Route:
    if not isinstance(own, dict):
        raise ValueError(f"route {name!r} must be a table")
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
    return Route(name, options, template)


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
