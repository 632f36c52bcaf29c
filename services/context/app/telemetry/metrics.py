"""Prometheus metrics. Labels' values come from us or the operator, but for a bounded few teams.

Each series exists from start-up, at zero, so that a rate shows the first event too. Those of the
bill start with the first call of their route, team and model family.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import product
from typing import TypeVar, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from ..base.messages import Action
from ..billing.receipts import Billed
from ..errors import Reason, WarningName
from ..sources.lookups import Outcome, Source
from ..tokens.families import FAMILY_NAMES
from .record import BudgetFacts, CallRecord, DirectiveFate

M = TypeVar("M", Counter, Histogram)

_RPC = "none"  # the route of a call that did not come from Envoy
_MOST_PAYERS = 200  # pairs of a route and a team
_OUTCOMES = (
    "prepared",
    "directive_only",
    "counted",
    "passed",
    "refused",
    "abandoned",
    "answered_by_envoy",
)
# Finest up to the IBEX proxy's deadline of 45 ms.
_SECONDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.045, 0.1, 0.25, 0.5, 1, 2, 5)
_TOKENS = tuple(2**power for power in range(6, 21, 2))


class Metrics:
    def __init__(
        self,
        methods: Iterable[str],
        codes: Iterable[str],
        queued_calls: Callable[[], int],
        dropped_log_lines: Callable[[], int],
    ) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(_DroppedLines(dropped_log_lines))
        queue = Gauge("ibex_context_queued_calls", "Calls in the server", registry=self.registry)
        queue.set_function(queued_calls)
        counter, histogram, sources = self._counter, self._histogram, get_args(Source)
        self._calls = counter("calls", "Finished calls", method=methods, code=codes)
        self._seconds = histogram("call_seconds", "Time in the server", _SECONDS, method=methods)
        self._refusals = counter("refusals", "Refused calls", reason=Reason)
        self._warnings = counter("warnings", "Warnings in replies", warning=WarningName)
        self._tokens = histogram("prompt_tokens", "Tokens in a prompt", _TOKENS)
        self._limits = histogram("token_limit", "The limit that applied", _TOKENS)
        self._saved = counter("tokens_saved", "Tokens removed by trimming")
        self._edits = counter("edits", "Messages edited", action=get_args(Action))
        self._memories = counter("memories_dropped", "Candidates left out of a prompt")
        self._messages = counter("messages_dropped", "Messages cut for the budget")
        self._cache = counter("count_cache", "Looks in the count cache", result=("hit", "miss"))
        self._lookups = counter(
            "lookups", "Store lookups", source=sources, outcome=get_args(Outcome)
        )
        self._lookup_seconds = histogram("lookup_seconds", "Time waited", _SECONDS, source=sources)
        self._rejected = counter("results_rejected", "Malformed or foreign results", source=sources)
        self.worker_restarts = counter("worker_restarts", "Workers that died and were replaced")
        self.worker_timeouts = counter("worker_timeouts", "Workers killed for taking too long")
        self._routes_valid = Gauge(
            "ibex_context_routes_file_valid", "0 while old routes stay", registry=self.registry
        )
        self._by_route: dict[Counter, list[Iterable[str]]] = {}
        routed, family = self._route_counter, FAMILY_NAMES
        self._requests = routed("requests", "From Envoy", outcome=_OUTCOMES)
        self._directives = routed(
            "directives", "Whether it arrived", result=get_args(DirectiveFate)
        )
        self._prompts = routed("prompts", "Prompts made", family=family)
        self._remembering = routed("prompts_with_memories", "Those with any", family=family)
        self._trimmed = routed("prompts_trimmed", "Those that lost anything", family=family)
        self._route_tokens = routed("tokens", "In prompts", family=family, fate=("sent", "trimmed"))
        self.note_routes([_RPC], is_valid=True)

        self._payers = set[tuple[str, str]]()
        payer = dict.fromkeys(["route", "team", "family"], ())
        self._reports = counter("usage_reports", "Responses", **payer, result=())
        self._billed = counter("billed_tokens", "By the provider's count", **payer, kind=())
        self._dollars = counter("dollars", "At list prices", **payer)
        self._dollars_saved = counter("dollars_saved", "By calls that we made cheaper", **payer)
        self._dollars_added = counter("dollars_added", "By calls that we made dearer", **payer)
        self._breaks = counter("cache_breaks", "Of billed calls", **payer, cause=())

    def note_routes(self, names: Iterable[str], *, is_valid: bool) -> None:
        self._routes_valid.set(is_valid)
        for counter, others in self._by_route.items():
            for values in product(names, *others):
                counter.labels(*values)

    def add(self, record: CallRecord) -> None:
        _series(self._calls, record.method, record.code).inc()
        _series(self._seconds, record.method).observe(record.ended - record.started)
        if record.refusal:
            _series(self._refusals, record.refusal.reason).inc()
        elif record.facts.budget and not record.is_observed:
            self._add_budget(record.facts.budget)
        self._add_by_route(record)
        for warning in record.facts.warnings:
            _series(self._warnings, warning).inc()
        for lookup in record.all_lookups:
            _series(self._lookups, lookup.source, lookup.outcome).inc()
            _series(self._lookup_seconds, lookup.source).observe(lookup.seconds)
            _series(self._rejected, lookup.source).inc(lookup.result.rejected)

    def add_usage(self, billed: Billed) -> None:
        line = billed.line
        payer = line.route or _RPC, line.team or "none"
        if len(self._payers) < _MOST_PAYERS:
            self._payers.add(payer)
        labels = (*(payer if payer in self._payers else ("other", "other")), billed.family)
        _series(self._reports, *labels, "reported" if billed.is_reported else "unreported").inc()
        if not billed.is_reported:
            return
        read, written, saved = line.cache_read_tokens, line.cache_write_tokens, line.saved_dollars
        for kind, tokens in (
            ("uncached", line.input_tokens - read - written),
            ("cache_read", read),
            ("cache_write", written),
            ("output", line.output_tokens),
        ):
            _series(self._billed, *labels, kind).inc(tokens)
        _series(self._dollars, *labels).inc(line.dollars or 0)
        _series(self._dollars_saved, *labels).inc(max(0, saved or 0))
        _series(self._dollars_added, *labels).inc(max(0, -(saved or 0)))
        if line.cache_break:
            _series(self._breaks, *labels, line.cache_break).inc()

    def _add_by_route(self, record: CallRecord) -> None:
        gateway, facts = record.gateway, record.facts
        route = str(gateway.get("route", _RPC)), "yes" if record.is_observed else "no"
        if outcome := gateway.get("outcome"):
            _series(self._requests, *route, str(outcome)).inc()
        if outcome == "refused" or (record.code != "OK" and outcome != "directive_only"):
            return
        if facts.directive:
            _series(self._directives, *route, facts.directive).inc()
        if budget := facts.budget:
            labels, saved = (*route, budget.family), max(0, budget.tokens_saved)
            _series(self._prompts, *labels).inc()
            _series(self._remembering, *labels).inc(bool(budget.memories_included))
            _series(self._trimmed, *labels).inc(bool(saved))
            _series(self._route_tokens, *labels, "sent").inc(budget.tokens)
            _series(self._route_tokens, *labels, "trimmed").inc(saved)

    def _add_budget(self, budget: BudgetFacts) -> None:
        self._tokens.observe(budget.tokens)
        if budget.token_limit:
            self._limits.observe(budget.token_limit)
        self._saved.inc(max(0, budget.tokens_saved))
        self._memories.inc(budget.memories_dropped)
        self._messages.inc(budget.messages_dropped)
        for counter, label, amount in (
            (self._edits, "dropped", budget.messages_dropped),
            (self._edits, "cleared", budget.messages_cleared),
            (self._edits, "clipped", budget.messages_clipped),
            (self._edits, "escaped", budget.messages_escaped),
            (self._cache, "hit", budget.count_cache_hits),
            (self._cache, "miss", budget.count_cache_misses),
        ):
            if amount:
                _series(counter, label).inc(amount)

    def _counter(self, name: str, meaning: str, **labels: Iterable[str]) -> Counter:
        return _started(
            Counter(name, meaning, labels, "ibex_context", registry=self.registry), labels
        )

    def _route_counter(self, name: str, meaning: str, **labels: Iterable[str]) -> Counter:
        labels = {"observed": ("no", "yes"), **labels}
        counter = self._counter(name, meaning, route=(), **labels)
        self._by_route[counter] = list(labels.values())
        return counter

    def _histogram(
        self, name: str, meaning: str, buckets: tuple[float, ...], **labels: Iterable[str]
    ) -> Histogram:
        histogram = Histogram(
            name, meaning, labels, "ibex_context", registry=self.registry, buckets=buckets
        )
        return _started(histogram, labels)


@cache
def _series(metric: M, *labels: str) -> M:
    """Finding one by its labels takes longer than adding to it."""
    return metric.labels(*labels)


def _started(metric: M, labels: dict[str, Iterable[str]]) -> M:
    for values in product(*labels.values()) if labels else ():
        metric.labels(*values)
    return metric


class _DroppedLines(Collector):
    def __init__(self, count: Callable[[], int]) -> None:
        self._count = count

    def collect(self) -> Iterator[CounterMetricFamily]:
        meaning = "Log lines that could not be written"
        yield CounterMetricFamily("ibex_context_log_lines_dropped", meaning, self._count())
