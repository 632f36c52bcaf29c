"""Wires the server together, and runs it from start-up to shutdown."""

import asyncio
import gc
import signal
import sys
from contextlib import suppress

import grpc
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from ..protocol import SERVICE
from ..service.service import Service
from ..settings import Settings
from ..sources.stores import Stores, open_stores
from ..telemetry.logs import configure_logging, log
from ..telemetry.metrics import Metrics
from ..telemetry.reporting import Reporter
from .health import Health
from .listening import export_metrics, listen
from .servicer import Servicer

# How long calls in flight get to finish. Kubernetes allows 30 s in all by default.
_GRACE_SECONDS = 10
# The longest that the event loop waits for the long-work thread to give up the GIL. Python's
# 5 ms, paid at every step of a call, would be most of a deadline.
_SWITCH_SECONDS = 0.0005


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT."""
    configure_logging(settings.log_level)
    sys.setswitchinterval(_SWITCH_SECONDS)
    uvloop.run(_run(settings))


async def _run(settings: Settings) -> None:
    signalled = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    async with open_stores(settings, log.warning) as stores:
        await _serve(settings, stores, signalled)
    log.info("stopped")


async def _serve(settings: Settings, stores: Stores, signalled: asyncio.Event) -> None:
    service = Service(settings, stores)
    service.models.load_tokenizers()
    metrics = Metrics(lambda: service.admission.queued_calls)
    reporter = Reporter(metrics)

    server = grpc.aio.server(options=_options(settings))
    status = await _add_open_services(server)
    server.add_generic_rpc_handlers([Servicer(service, settings, reporter)])
    ports = {"addr": str(listen(server, settings))}
    if settings.metrics_addr:
        ports["metrics_addr"] = str(export_metrics(metrics.registry, settings.metrics_addr))
    for warning in settings.warnings():
        log.warning(warning)

    gc.freeze()  # otherwise each full collection scans every import, for tens of milliseconds
    await server.start()
    log.info("listening", **ports)
    await signalled.wait()

    signalled.clear()
    await status.enter_graceful_shutdown()
    log.info("draining", seconds=settings.drain_seconds)
    with suppress(TimeoutError):  # a second signal cuts the delay short
        await asyncio.wait_for(signalled.wait(), settings.drain_seconds)
    status.end_watches()
    await server.stop(_GRACE_SECONDS)
    reporter.flush()


async def _add_open_services(server: grpc.aio.Server) -> Health:
    status = Health()
    await status.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    reflection.enable_server_reflection(
        (SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME), server
    )
    return status


def _options(settings: Settings) -> list[tuple[str, int]]:
    return [
        # On by default, which lets a second server share the port silently.
        ("grpc.so_reuseport", 0),
        ("grpc.max_receive_message_length", settings.max_message_bytes),
        # Go clients may ping every 10 s, idle or not. By default gRPC disconnects them for it.
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.min_ping_interval_without_data_ms", 1000),
        ("grpc.keepalive_time_ms", 60_000),
        # A channel sticks to its process. Reconnecting is how a new replica gets traffic.
        ("grpc.max_connection_age_ms", 1000 * settings.max_connection_age_seconds),
        ("grpc.max_connection_age_grace_ms", 1000 * _GRACE_SECONDS),
    ]
