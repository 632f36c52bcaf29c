# Prometheus rules. They take the server's scrape job to be called ibex-context.
groups:
  - name: ibex-context
    rules:
      - alert: IbexContextDown
        expr: up{job="ibex-context"} == 0 or absent(up{job="ibex-context"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A replica does not answer, or there is none. Envoy gives its requests a 503.
      - alert: IbexContextDirectiveAbsent
        expr: sum by (route) (increase(ibex_context_directives_total{result="absent", observed="no"}[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Calls on route {{ $labels.route }} went on without their directive.
      - alert: IbexContextRequestsNotPrepared
        expr: |
          sum by (route) (rate(ibex_context_requests_total{outcome=~"directive_only|refused", observed="no"}[5m]))
            / sum by (route) (rate(ibex_context_requests_total{observed="no"}[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 5% of requests on route {{ $labels.route }} are refused, or get only the directive.
      - alert: IbexContextOverloaded
        expr: sum(rate(ibex_context_refusals_total{reason="OVERLOADED"}[5m])) / sum(rate(ibex_context_calls_total[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of calls are turned away. Add replicas.
      - alert: IbexContextStoreFailing
        expr: |
          sum by (source) (rate(ibex_context_lookups_total{outcome!~"ok|miss"}[5m]))
            / sum by (source) (rate(ibex_context_lookups_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over 5% of {{ $labels.source }} lookups fail or time out.
      - alert: IbexContextResultsRejected
        expr: sum by (source) (increase(ibex_context_results_rejected_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} returns memories that are malformed, or someone else's."
      - alert: IbexContextRoutesFileInvalid
        expr: ibex_context_routes_file_valid == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} still has its old routes, and would not start again. Its log says why."
      - alert: IbexContextInternalErrors
        expr: sum(increase(ibex_context_refusals_total{reason="INTERNAL"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A call met a bug, or its worker died. The log line has the place.
      - alert: IbexContextCacheHitRateFell
        expr: |
          sum by (route) (rate(ibex_context_billed_tokens_total{kind="cache_read"}[30m]))
            / sum by (route) (rate(ibex_context_billed_tokens_total{kind!="output"}[30m]))
          < 0.7 * sum by (route) (rate(ibex_context_billed_tokens_total{kind="cache_read"}[1d]))
            / sum by (route) (rate(ibex_context_billed_tokens_total{kind!="output"}[1d]))
          and sum by (route) (increase(ibex_context_billed_tokens_total{kind!="output"}[30m])) > 1e6
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Route {{ $labels.route }} reads far less from the prompt cache than in the last day. `ibex-context report` ranks the causes.
