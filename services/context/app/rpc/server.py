"""Wires the server together, and runs it from start-up to shutdown."""

import asyncio
import gc
import os
import signal
from contextlib import suppress
from typing import NoReturn

import grpc
import uvloop
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from ..base.protocol import SERVICE
from ..service.admission import Admission
from ..service.allocator import unmap_large_blocks_when_freed
from ..service.job_settings import JobSettings
from ..service.service import Service
from ..service.workers import Workers
from ..settings import Settings
from ..sources.journals import OwnJournal
from ..sources.stores import open_stores
from ..telemetry.logs import LineWriter, configure_logging, log
from ..telemetry.metrics import Metrics
from ..telemetry.reporting import Reporter
from .envoy import processor
from .envoy.reloading import RoutesFile
from .health import Health
from .intake import Intake
from .listening import export_metrics, listen
from .mapping import CODECS
from .servicer import METHODS, STATUSES, Servicer

# How long calls in flight get to finish. Kubernetes allows 30 s in all by default.
_GRACE_SECONDS, _QUIET_SECONDS = 10, 0.5
# What gRPC may hold of a request that admission has not yet asked for.
_UNREAD_BYTES = 64 * 1024
_LONGEST_ANSWER_SECONDS = 3700
_FEWEST_STREAMS = 8  # a client's watch on health takes one
_NO_LIMIT = 2**31 - 1


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT, and then end the process."""
    unmap_large_blocks_when_freed()
    lines = configure_logging(settings.log_level)
    try:
        uvloop.run(_run(settings, lines))
    finally:
        lines.close()


async def _run(settings: Settings, lines: LineWriter) -> NoReturn:
    signalled = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, log.info, "ignoring SIGHUP")
    routes = RoutesFile(settings.routes_file) if settings.routes_file else None
    for_jobs = JobSettings.of(settings)
    workers = Workers(settings, for_jobs, list(CODECS.values()))
    admission = Admission(workers)
    methods = (*METHODS, processor.METHOD) if routes else METHODS
    metrics = Metrics(methods, STATUSES, lambda: admission.calls, lambda: lines.dropped)
    workers.on_death, workers.on_timeout = metrics.worker_restarts.inc, metrics.worker_timeouts.inc
    reporter = Reporter(metrics)

    async with open_stores(settings, log.warning) as stores:
        server = grpc.aio.server(options=_options(settings))
        status = _add_open_services(server)
        workers.on_change = lambda: status.set_serving(workers.any_alive)
        if isinstance(stores.journal, OwnJournal):
            workers.ask_journal = stores.journal.store.read
        service = Service(admission, stores, for_jobs.limits)
        intake = Intake(service, settings, reporter)
        if routes:
            server.add_generic_rpc_handlers([processor.Processor(service, intake, routes)])
        server.add_generic_rpc_handlers([Servicer(service, intake)])
        ports = {"addr": str(listen(server, settings))}
        if settings.metrics_addr:
            ports["metrics_addr"] = str(export_metrics(metrics.registry, settings.metrics_addr))

        async with workers.running():
            for warning in settings.warnings():
                log.warning(warning)
            gc.freeze()  # otherwise each full collection scans every import
            watching = routes and _watch(routes, metrics)
            await server.start()
            log.info("listening", **ports)
            await signalled.wait()

            signalled.clear()
            await status.enter_graceful_shutdown()
            log.info("draining", seconds=settings.drain)
            with suppress(TimeoutError):  # a second signal cuts the delay short
                await asyncio.wait_for(signalled.wait(), settings.drain)
            status.end_watches()
            await _finish_calls(server, intake)
            await reporter.close()
            if watching:
                watching.cancel()

    log.info("stopped")
    lines.close()
    os._exit(0)


def _watch(file: RoutesFile, metrics: Metrics) -> asyncio.Task[None]:
    def report() -> None:
        metrics.note_routes(file.routes, is_valid=file.is_valid)

    report()
    return asyncio.create_task(file.watch(report))


async def _finish_calls(server: grpc.aio.Server, intake: Intake) -> None:
    """gRPC's own shutdown ends the calls that it has queued as CANCELLED, which no client retries.

    When the sockets close instead, they end as UNAVAILABLE. So it is used only when a slow call
    keeps us here, to send other clients elsewhere.
    """
    if not await intake.close(_QUIET_SECONDS):
        stopping = asyncio.create_task(server.stop(2 * _GRACE_SECONDS))
        await intake.close(_GRACE_SECONDS - _QUIET_SECONDS)
        stopping.cancel()


def _add_open_services(server: grpc.aio.Server) -> Health:
    """gRPC gives each of their methods a queue of its own, so overload sheds no health check."""
    status = Health()
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    reflection.enable_server_reflection(
        (SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME), server
    )
    return status


def _options(settings: Settings) -> list[tuple[str, int]]:
    # Envoy's streams stay open while a model answers, and ending one would fail its request.
    grace = _LONGEST_ANSWER_SECONDS if settings.routes_file else _GRACE_SECONDS
    return [
        # On by default, which lets a second server share the port silently.
        ("grpc.so_reuseport", 0),
        ("grpc.max_receive_message_length", settings.max_message_bytes),
        ("grpc.http2.lookahead_bytes", _UNREAD_BYTES),
        ("grpc.http2.bdp_probe", 0),  # or gRPC would raise that to megabytes
        # Go clients may ping every 10 s, idle or not. By default gRPC disconnects them for it.
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.min_ping_interval_without_data_ms", 1000),
        ("grpc.keepalive_time_ms", 60_000),
        # A channel sticks to its process. Reconnecting is how a new replica gets traffic.
        ("grpc.max_connection_age_ms", 1000 * settings.max_connection_age_seconds),
        ("grpc.max_connection_age_grace_ms", 1000 * grace),
        *_shedding(settings.pending_calls),
    ]


def _shedding(most: int) -> list[tuple[str, int]]:
    """Even a refusal costs the event loop time, so past some rate only gRPC can keep up.

    One connection may have only as many calls open as may wait. Its client queues the rest, so a
    lone burst of calls with long deadlines is not shed.
    """
    pending = most or _NO_LIMIT
    return [
        ("grpc.server.max_pending_requests", pending),
        ("grpc.server.max_pending_requests_hard_limit", pending),
        ("grpc.max_concurrent_streams", max(pending, _FEWEST_STREAMS)),
        ("grpc.http.overload_protection", 0),  # or gRPC refuses streams that the cap allows
    ]
