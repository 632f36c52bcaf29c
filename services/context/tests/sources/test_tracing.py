"""Spans reach a collector in the caller's trace, and the trace goes on to the memory service."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.envoy import BRIEF, as_the_providers, envoy
from tests.support.http_server import post
from tests.support.provider import Provider
from tests.support.servers import PATIENCE, SERVICE, Server, refusal
from tests.support.stores import AGENT, METADATA, ORG
from tests.telemetry.test_privacy import ASSEMBLE, FAULT, INJECT, MARKER, PREPARE

pytestmark = pytest.mark.slow

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
HEADERS = {
    "traceparent": f"00-{TRACE}-{SPAN}-01",
    "tracestate": f"a={MARKER}",
    "x-request-id": "r-1",
}
TRACED = (*METADATA, *HEADERS.items())


@contextmanager
def collector(protocol):
    """Yields the variables that point at it, and the exports that it gets."""
    exports = []

    def keep(data, _=None):
        exports.append(ExportTraceServiceRequest.FromString(data))
        return b""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            keep(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    if protocol == "grpc":
        name = "opentelemetry.proto.collector.trace.v1.TraceService"
        methods = {"Export": grpc.unary_unary_rpc_method_handler(keep)}
        server = grpc.server(
            ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(name, methods)]
        )
        port, stop = server.add_insecure_port("127.0.0.1:0"), lambda: server.stop(0)
        server.start()
    else:
        server = HTTPServer(("127.0.0.1", 0), Handler)
        port, stop = server.server_port, server.shutdown
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"}
        yield endpoint | {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol}, exports
    finally:
        stop()


def spans_at_exit(server, exports):
    server.process.terminate()
    assert server.process.wait(PATIENCE) == 0
    return [
        s for e in exports for r in e.resource_spans for scope in r.scope_spans for s in scope.spans
    ]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_call_is_a_span_in_the_callers_trace_with_no_text(settings, protocol):
    body = json.dumps(
        {"model": f"gpt-5.6-{MARKER}", "messages": [{"role": "user", "content": MARKER}]}
    )
    with collector(protocol) as (env, exports), Server(**settings, env=env) as server:
        server.prepare(body=body, org_id=ORG, agent_id=AGENT, metadata=TRACED)
        server.assemble(**ASSEMBLE, metadata=METADATA)
        server.prepare(**PREPARE, metadata=METADATA)
        server.inject(**INJECT, metadata=METADATA)
        refusal(server.prepare, body=MARKER, metadata=METADATA)
        spans = spans_at_exit(server, exports)

    *children, call = (span for span in spans if span.trace_id.hex() == TRACE)
    assert (call.name, call.parent_span_id.hex()) == (f"{SERVICE}/PrepareChat", SPAN)
    lookups = [f"look up {source}" for source in ("cold_memories", "directive", "hot_memories")]
    assert sorted(child.name for child in children) == [*lookups, "work", "work"]
    for child in children:
        assert child.parent_span_id == call.span_id
        assert call.start_time_unix_nano <= child.start_time_unix_nano <= call.end_time_unix_nano
    attributes = {attribute.key: attribute.value for attribute in call.attributes}
    assert attributes["ibex.model_entry"].string_value == "gpt-5.6"
    assert {key: one.string_value for key, one in attributes.items() if key.startswith("rpc.")} == {
        "rpc.system.name": "grpc",
        "rpc.method": f"{SERVICE}/PrepareChat",
        "rpc.response.status_code": "OK",
    }
    assert attributes["ibex.token_limit"].int_value == 922_000
    assert sum(span.name.startswith(SERVICE) for span in spans) == 5
    assert MARKER not in str(exports)


@pytest.mark.slow
def test_a_request_through_envoy_is_a_span_with_no_text(tmp_path):
    with (
        collector("grpc") as (env, exports),
        Server(routes_file=BRIEF, env=env) as server,
        as_the_providers(Provider(1000, 0)) as provider,
        envoy(tmp_path, server, provider) as url,
    ):
        body = {"model": MARKER, "messages": [{"role": "user", "content": MARKER}]}
        assert post(url, "/v1/chat/completions", body, [("authorization", MARKER)])[0] == 200
        call = spans_at_exit(server, exports)[-1]
    assert call.name == "envoy.service.ext_proc.v3.ExternalProcessor/Process"
    assert MARKER not in str(exports)


def test_an_exceptions_text_stays_out_and_a_requests_own_ids_give_the_trace():
    prelude = FAULT.format(kind="ValueError")
    with collector("grpc") as (env, exports), Server(prelude=prelude, env=env) as server:
        refusal(server.assemble, **ASSEMBLE | {"trace_id": TRACE, "span_id": SPAN})
        call = spans_at_exit(server, exports)[-1]
    attributes = {attribute.key: attribute.value.string_value for attribute in call.attributes}
    assert (attributes["rpc.method"], attributes["error.type"]) == (call.name, "INTERNAL")
    assert (call.trace_id.hex(), call.status.code) == (TRACE, call.status.STATUS_CODE_ERROR)
    assert "ValueError" in str(call)
    assert MARKER not in str(exports)


@pytest.mark.parametrize(
    ("env", "warnings"),
    [
        ({}, 0),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_SDK_DISABLED": "true"}, 0),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}, 1),
    ],
)
def test_the_extra_is_needed_only_when_tracing_is_on(env, warnings):
    with Server(prelude="import sys; sys.modules['opentelemetry'] = None", env=env) as server:
        assert server.inject(directive="d").applied
        assert sum("otel" in line["event"] for line in server.lines(level="warning")) == warnings


def test_trace_and_request_id_headers_go_on_to_the_memory_service(server, memories):
    server.assemble(org_id=ORG, agent_id=AGENT, query="q", metadata=TRACED)
    assert [{name: sent[name] for name in HEADERS} for sent in memories.headers] == [HEADERS] * 2
