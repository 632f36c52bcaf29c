"""OpenTelemetry spans, made from each finished call's record. They hold what its log line does.

This module is imported only when the standard `OTEL_*` variables ask for traces.
"""

import os
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from .record import CallRecord

# Any other status is the caller's doing, by OpenTelemetry's convention for gRPC servers.
_SERVER_ERRORS = ("INTERNAL", "UNAVAILABLE", "DEADLINE_EXCEEDED", "UNIMPLEMENTED")


class Tracing:
    def __init__(self) -> None:
        resource = Resource.create()
        if str(resource.attributes.get("service.name")).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "ibex-context"}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_exporter()))
        self._tracer = self._provider.get_tracer("ibex_context")

    def add(self, record: CallRecord, to_wall_clock: float) -> None:
        def nanoseconds(moment: float) -> int:
            return int(1e9 * (moment + to_wall_clock))

        fields: Any = {f"ibex.{name}": value for name, value in record.fields().items()}
        span = self._tracer.start_span(
            f"{record.service}/{record.method}",
            TraceContextTextMapPropagator().extract({"traceparent": _traceparent(record)}),
            trace.SpanKind.SERVER,
            {**_rpc_attributes(record), "ibex.code": record.code, **fields},
            start_time=nanoseconds(record.started),
        )
        if record.code in _SERVER_ERRORS:
            span.set_status(trace.StatusCode.ERROR)
        children = [("work", dict[str, str](), began, ended) for began, ended in record.work]
        for lookup in record.lookups:
            ended = record.lookups_began + lookup.seconds
            outcome = {"ibex.outcome": str(lookup.outcome)}
            children.append((f"look up {lookup.source}", outcome, record.lookups_began, ended))
        parent = trace.set_span_in_context(span)
        for name, attributes, began, ended in children:
            child = self._tracer.start_span(
                name, parent, attributes=attributes, start_time=nanoseconds(began)
            )
            child.end(nanoseconds(ended))
        span.end(nanoseconds(record.ended))

    def close(self) -> None:
        """Sends what is left."""
        self._provider.shutdown()


def _rpc_attributes(record: CallRecord) -> dict[str, str]:
    method = "_OTHER" if record.method == "unknown" else f"{record.service}/{record.method}"
    return {
        "rpc.system.name": "grpc",
        "rpc.method": method,
        "rpc.response.status_code": record.code,
        **({"error.type": record.code} if record.code in _SERVER_ERRORS else {}),
    }


def _traceparent(record: CallRecord) -> str:
    """The header, or else the request's own ids. `tracestate` is free text, so it is left out."""
    ids = record.facts.ids
    return record.headers.get("traceparent") or f"00-{ids.get('trace_id')}-{ids.get('span_id')}-01"


def _exporter() -> SpanExporter:
    names = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    if next(filter(None, map(os.environ.get, names)), "") == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter()
