"""Wires the server together, and runs it from start-up to shutdown."""

import asyncio
import gc
import signal

import grpc
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from ..logs import configure_logging, log
from ..settings import Settings
from .dispatch import Dispatcher
from .health import Health
from .listening import listen
from .names import SERVICE
from .reporting import Reporter
from .servicer import Servicer

# How long calls in flight get to finish. Kubernetes allows 30 s in all by default.
_GRACE_SECONDS = 10


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT."""
    configure_logging(settings.log_level)
    uvloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    server = grpc.aio.server(options=_options(settings))
    address = listen(server, settings)
    for warning in settings.warnings():
        log.warning(warning)

    status = Health()
    await status.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    reflection.enable_server_reflection(
        (SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME), server
    )
    reporter = Reporter()
    server.add_generic_rpc_handlers([Dispatcher(Servicer(settings), reporter)])

    gc.freeze()
    await server.start()
    log.info("listening", addr=str(address))
    await stopping.wait()

    await status.enter_graceful_shutdown()
    status.end_watches()
    await server.stop(_GRACE_SECONDS)
    reporter.flush()
    log.info("stopped")


def _options(settings: Settings) -> list[tuple[str, int]]:
    return [
        # On by default, which lets a second server share the port without a word.
        ("grpc.so_reuseport", 0),
        ("grpc.max_receive_message_length", settings.max_message_bytes),
    ]
