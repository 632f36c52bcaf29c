"""gRPC health checking."""

import asyncio
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2

from ..base.protocol import SERVICE


class Health(health.aio.HealthServicer):
    """The standard servicer, with watches that can be ended: an open one would hold up shutdown."""

    def __init__(self) -> None:
        super().__init__()
        self._watches: set[asyncio.Task[None]] = set()
        self._ended = False

    async def Watch(  # noqa: N802
        self, request: health_pb2.HealthCheckRequest, context: grpc.aio.ServicerContext[Any, Any]
    ) -> None:
        if not self._ended:
            watch = asyncio.create_task(super().Watch(request, context))
            self._watches.add(watch)
            try:
                await asyncio.wait([watch])
            finally:
                watch.cancel()
                self._watches.remove(watch)
        await context.abort(grpc.StatusCode.UNAVAILABLE, "the server is shutting down")

    async def set_serving(self, serving: bool) -> None:
        """Once shutdown has begun, this changes nothing."""
        status = health_pb2.HealthCheckResponse
        for name in ("", SERVICE):
            await self.set(name, status.SERVING if serving else status.NOT_SERVING)

    def end_watches(self) -> None:
        self._ended = True
        for watch in self._watches:
            watch.cancel()
