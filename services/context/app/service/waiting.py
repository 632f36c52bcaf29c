"""How long a call may wait, for memory or for a worker, before it is refused as OVERLOADED."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import ContextError, Reason

WAIT_SHARE = 0.4  # of the time that the call has left
HURRIED_SECONDS = 0.25  # a call with no more time left than this is hurried
_LONGEST_WAIT = 3600  # seconds, for a call with no deadline


@contextmanager
def refusing_after(
    seconds: float, has_started: Callable[[], bool], result: "asyncio.Future[Any]"
) -> Iterator[None]:
    def refuse() -> None:
        if not (has_started() or result.done()):
            result.set_exception(overloaded("the call did not start in time"))

    timer = asyncio.get_running_loop().call_later(min(seconds, _LONGEST_WAIT), refuse)
    try:
        yield
    finally:
        timer.cancel()


def overloaded(why: str) -> ContextError:
    return ContextError(Reason.OVERLOADED, f"overloaded: {why}")
