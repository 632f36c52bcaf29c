"""Prometheus metrics. Every label's values come from a fixed set of ours, never from a caller."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ..errors import Reason, WarningName
from .record import CallRecord

# Finest up to the IBEX proxy's deadline of 45 ms.
_SECONDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.045, 0.1, 0.25, 0.5, 1, 2, 5)
_TOKENS = tuple(2**power for power in range(6, 21, 2))


class Metrics:
    def __init__(self, queued_calls: Callable[[], int]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._calls = self._counter("calls", "Finished calls", "method", "code")
        self._seconds = self._histogram("call_seconds", "Time in the server", _SECONDS, "method")
        self._refusals = self._counter("refusals", "Refused calls", "reason")
        self._warnings = self._counter("warnings", "Warnings in replies", "warning")
        self._tokens = self._histogram("prompt_tokens", "Tokens in a prompt", _TOKENS)
        self._memories = self._counter("memories_dropped", "Candidates left out of a prompt")
        self._messages = self._counter("messages_dropped", "Messages cut for the budget")
        self._lookups = self._counter("lookups", "Store lookups", "source", "outcome")
        self._lookup_seconds = self._histogram("lookup_seconds", "Time waited", _SECONDS, "source")
        self._rejected = self._counter("results_rejected", "Malformed or foreign results", "source")
        queue = Gauge(
            "ibex_context_queued_calls", "Calls queued or running", registry=self.registry
        )
        queue.set_function(queued_calls)
        for reason in Reason:  # from zero, so that a rate shows the first refusal too
            self._refusals.labels(reason)
        for warning in WarningName:
            self._warnings.labels(warning)

    def add(self, record: CallRecord, seconds: float) -> None:
        self._calls.labels(record.method, record.code).inc()
        self._seconds.labels(record.method).observe(seconds)
        if record.refusal:
            self._refusals.labels(record.refusal.reason).inc()
        elif record.budget:
            self._tokens.observe(record.budget.tokens)
            self._memories.inc(record.budget.memories_dropped)
            self._messages.inc(record.budget.messages_dropped)
        for warning in record.warnings:
            self._warnings.labels(warning).inc()
        for lookup in record.lookups:
            self._lookups.labels(lookup.source, lookup.outcome).inc()
            self._lookup_seconds.labels(lookup.source).observe(lookup.seconds)
            self._rejected.labels(lookup.source).inc(lookup.result.rejected)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, "ibex_context", registry=self.registry)

    def _histogram(
        self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        return Histogram(
            name, meaning, labels, "ibex_context", registry=self.registry, buckets=buckets
        )
