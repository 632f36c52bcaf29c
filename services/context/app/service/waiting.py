"""How long a call may wait, for memory or for a worker, before it is refused as OVERLOADED."""

import asyncio
from collections.abc import Callable
from typing import Any

from ..base.limits import seconds_for
from ..errors import ContextError, Reason
from .calls import Call

WAIT_SHARE = 0.4  # of the time that the call has left
HURRIED_SECONDS = 0.25  # a call with no more time left than this is hurried
_WORK_SECONDS = 1
_LONGEST_WAIT = 3600  # seconds, for a call with no deadline


def patience(call: Call) -> float:
    """A share of a short deadline, and all of a long one that the work will not need."""
    left = call.time_left()
    return max(left * WAIT_SHARE, left - _WORK_SECONDS - seconds_for(call.size))


async def unless_late(
    result: "asyncio.Future[Any]", seconds: float, has_started: Callable[[], bool]
) -> Any:
    """Awaits `result`, but refuses the call if it has not started in time.

    The refusal is not put in the future: that would make a cycle, which would hold the request.
    """

    def give_up() -> None:
        if not (has_started() or result.done()):
            result.set_result(None)

    timer = asyncio.get_running_loop().call_later(min(seconds, _LONGEST_WAIT), give_up)
    try:
        if (value := await result) is None:
            raise overloaded("the call did not start in time")
        return value
    finally:
        timer.cancel()


def overloaded(why: str) -> ContextError:
    return ContextError(Reason.OVERLOADED, f"overloaded: {why}")
