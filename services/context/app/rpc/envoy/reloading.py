"""The routes that are in force, which follow the routes file as it changes."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from ...base.limits import PREFIX
from ...errors import CommandError
from ...telemetry.logs import log
from .routes import Route, find_route, read_routes

_POLL_SECONDS = 1


class RoutesFile:
    """Its routes by name, with `default` among them. A request keeps those that it started with."""

    def __init__(self, file: Path) -> None:
        """Raises `CommandError`."""
        try:
            self._file, self.routes, self.is_valid = file, read_routes(file), True
        except ValueError as error:
            raise CommandError(f"{PREFIX}ROUTES_FILE: {error}") from None
        self._unlisted: set[str] = set()
        self._at_start = empty if isinstance(empty := self._read(), str) else self.routes

    def find(self, name: str) -> Route | None:
        return find_route(self.routes, name)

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
        last = settled = self._at_start
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            before, last = last, await asyncio.to_thread(self._read)
            # A file that is still being written may be valid, and lack the directive.
            if last == before != settled:
                self._reload(settled := last)
                on_reload()

    def _read(self) -> dict[str, Route] | str:
        """The routes, or what is wrong with them."""
        try:
            return read_routes(self._file, may_be_empty=False)
        except ValueError as error:
            return str(error)

    def _reload(self, routes: dict[str, Route] | str) -> None:
        try:
            if isinstance(routes, str):
                raise ValueError(routes)
            emptied = _directives_given_up(self.routes, routes)
        except ValueError as error:
            self.is_valid = False
            log.warning(f"the old routes stay in force: {PREFIX}ROUTES_FILE: {error}")
            return
        changed = _changes(self.routes, routes)
        self.routes, self.is_valid, self._unlisted = routes, True, set()
        log.info("routes reloaded", changed=changed)
        if emptied:
            log.warning("these routes no longer have a directive", routes=emptied)


def _changes(old: dict[str, Route], new: dict[str, Route]) -> dict[str, list[str]]:
    """The keys that differ, for each route that has any, or that comes or goes."""
    changes = {}
    for name in old | new:
        before, now = ((find_route(one, name) or one["default"]).given for one in (old, new))
        keys = sorted(key for key in before | now if before.get(key) != now.get(key))
        if keys or (name in old) != (name in new):
            changes[name] = keys
    return changes


def _directives_given_up(old: dict[str, Route], new: dict[str, Route]) -> list[str]:
    """The routes that lose theirs. A file that is cut off does that too, so it has to say so."""
    all_decline = new["default"].declines_directive and not old["default"].declines_directive
    names = []
    for name in old | new:
        before, now = (find_route(routes, name) or routes["default"] for routes in (old, new))
        if before.has_directive and not now.has_directive:
            if not (all_decline or (now.declines_directive and find_route(new, name))):
                rule = 'would lose its directive. If that is meant, give it directive = ""'
                raise ValueError(f"route {name!r} {rule}")
            names.append(name)
    return names
