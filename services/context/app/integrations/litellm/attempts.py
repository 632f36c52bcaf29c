"""LiteLLM's keywords for one attempt, as a provider's body and back."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import litellm

from ...apis.api import Api
from ...apis.body import Json, objects
from ...apis.claude import most_breakpoints_in
from ...chat.breakpoints import MOST_BREAKPOINTS
from ...chat.values import body_as_text
from ...gateway.outcomes import joined
from .deployments import Deployment

_POINTS = "cache_control_injection_points"


class Attempt:
    def __init__(self, api: Api, kwargs: dict[str, Any], holder: str | None) -> None:
        """`holder` is the keyword that has a whole body. Without one, its fields are keywords."""
        self.api, self.kwargs, self._holder = api, kwargs, holder
        if holder:
            self.body: Json = kwargs[holder]
        else:
            self.body = {key: kwargs[key] for key in api.keys if kwargs.get(key) is not None}
            self.body |= {key: kwargs[as_] for key, as_ in api.sdk_names.items() if kwargs.get(as_)}
        self._sent = set(self.body)

    def extends(self, body: Json) -> bool:
        """Whether it has all of that body's prompt, and at most some more items after it."""
        items, *system = self.api.prompt_keys
        own, earlier = self.body.get(items), body.get(items)
        if isinstance(own, list) and isinstance(earlier, list):
            own = own[: len(earlier)]
        return own == earlier and all(self.body.get(key) == body.get(key) for key in system)

    def hints(self, deployment: Deployment) -> dict[str, Any]:
        """Options that LiteLLM's own handling of caches calls for."""
        kwargs, hints = self.kwargs, dict[str, Any]()
        if litellm.enable_anthropic_prompt_caching or kwargs.get("enable_prompt_caching"):
            # Its default points would cover the memories, and it adds none to a marked body.
            hints["cache_breakpoints"] = deployment.model.family.vendor == "anthropic"
        if deployment.model.family.vendor == "google" and self.api.vendor != "google":
            # It leaves the system prompt out beside cached content, which a breakpoint makes too.
            has_breakpoint = litellm.modify_params and most_breakpoints_in(body_as_text(self.body))
            if has_breakpoint or kwargs.get("cached_content") or kwargs.get("cachedContent"):
                hints["mode"] = "user_prepend"
        return hints

    def take_trailing_points(self, deployment: Deployment) -> None:
        """LiteLLM would put its breakpoint after our memories, so we set it before adding them."""
        points, family = objects(self.kwargs.get(_POINTS)), deployment.model.family
        items = self.body.get(self.api.items_key)
        if self._holder or not (points and isinstance(items, list)):
            return
        if self.api.caching(family) == "prefix":
            return
        targets = [_trailing_target(point, items) for point in points]
        self.kwargs[_POINTS] = [p for p, at in zip(points, targets, strict=True) if at is None]
        if family.caching != "explicit":  # such a cache has a breakpoint at the end already
            return
        self.body[self.api.items_key] = items = list(items)
        for point, at in zip(points, targets, strict=True):
            if at is not None and most_breakpoints_in(body_as_text(self.body)) < MOST_BREAKPOINTS:
                items[at] = deepcopy(items[at])
                self.api.add_breakpoint(items[at], family, point.get("control"), before_end=False)

    def write(self, body: Json, headers: Mapping[str, str]) -> None:
        self.body = body
        if self._holder:
            self.kwargs[self._holder] = body
        else:
            for key in self._sent - body.keys():
                del self.kwargs[key]
            self.kwargs.update({key: body[key] for key in body if key not in self.api.sdk_names})
        for name, value in headers.items():
            self._add_header(name, value)

    def _add_header(self, name: str, value: str) -> None:
        """LiteLLM keeps headers in three places, and a later one replaces an earlier one's value.

        They are copied, since a retry may go to another provider.
        """
        kwargs = self.kwargs
        for key in ("headers", "extra_headers", "provider_specific_header"):
            if kwargs.get(key):
                kwargs[key] = deepcopy(kwargs[key])
        own = kwargs["extra_headers"] = kwargs.get("extra_headers") or {}
        scoped = kwargs.get("provider_specific_header") or []
        places = [kwargs.get("headers") or {}, own]
        places += [one["extra_headers"] for one in objects(scoped) or objects([scoped])]
        holders = [(place, key) for place in places for key in place if key.lower() == name]
        whole = joined(*(place[key] for place, key in holders), value)
        for place, key in holders or [(own, name)]:
            place[key] = whole


def _trailing_target(point: Json, items: list[Any]) -> int | None:
    """The index of the message that a point names, if it moves with the conversation's end."""
    if point.get("location") != "message" or not all(isinstance(item, dict) for item in items):
        return None
    if (index := str(point.get("index"))).startswith("-") and index[1:].isdigit():
        return int(index) if -len(items) <= int(index) else None
    if point.get("index") is None and point.get("role") in ("user", "tool"):
        roles = [item.get("role") for item in items]  # as LiteLLM compares them
        return max((at for at, role in enumerate(roles) if role == point["role"]), default=None)
    return None
