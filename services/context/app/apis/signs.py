"""Tells one API's bodies from another's, so that a wrong `api` is refused and not corrupted."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ..errors import ContextError, field_error
from .body import Body, Json, decode, objects

_ITEMS_TO_SEE = 50


@dataclass(frozen=True, slots=True)
class Signs:
    api: str
    owner: str
    keys: tuple[str, ...]
    """The key of its array, and then others that would be wrong in an API that lacks them."""
    in_items: Callable[[list[Json]], str] = lambda _: ""
    """Names something in the items that no other API with such an array has."""
    tolerated: tuple[str, ...] = ()


class SignCheck:
    """For bodies that claim to be of the API `own`."""

    def __init__(self, own: Signs, everyone: Sequence[Signs]) -> None:
        self._own = own
        self._others = [signs for signs in everyone if signs is not own]
        self._lookalikes = [signs for signs in self._others if signs.keys[0] == own.keys[0]]
        self._keys = [key for signs in (own, *self._others) for key in signs.keys]

    def check_body(self, body: Body) -> None:
        for key in self._foreign_keys(body, self._own):
            likely = max(self._others, key=lambda signs: self._likeness(body, signs))
            raise self._refusal("body", f"`{key}`", likely)

    def check_item(self, item: Json, path: str) -> None:
        for signs in self._lookalikes:
            if what := signs.in_items([item]):
                raise self._refusal(path, what, signs)

    def _foreign_keys(self, body: Body, of: Signs) -> list[str]:
        allowed = of.keys + of.tolerated
        return [key for key in self._keys if key not in allowed and key in body]

    def _likeness(self, body: Body, signs: Signs) -> tuple[bool, int, bool]:
        items = []
        with suppress(ContextError):
            encoded = (body.items(signs.keys[0]) or [])[:_ITEMS_TO_SEE]
            items = objects([decode(data, "body") for data in encoded])
        has_array, foreign = signs.keys[0] in body, len(self._foreign_keys(body, signs))
        return has_array, -foreign, bool(signs.in_items(items))

    def _refusal(self, path: str, what: str, likely: Signs) -> ContextError:
        rule = f"has {what}, which belongs to another API and not to {self._own.api}"
        return field_error(path, f'{rule}: it looks like {likely.owner}\'s, api "{likely.api}"')
