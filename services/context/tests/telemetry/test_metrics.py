import json
import re

from tests.support.servers import Server, refusal, run_cli, scrape

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def test_metrics_count_calls_and_hold_none_of_their_text():
    with Server(metrics_addr="127.0.0.1:0") as server:
        reply = server.assemble(
            model="s3cr3t",
            recent_messages=[{"role": "user", "content": text} for text in ("a " * 99, "b")],
            memories=[{"content": "s3cr3t " * 99, "category": "s3cr3t"}, {}],
            max_context_tokens=50,
            trimming="oldest_first",
        )
        refusal(server.assemble, nonce="s3cr3t!")
        refusal(server.raw, "s3cr3t", b"")
        server.inject(mode="s3cr3t")
        server.logged(method="InjectDirective")
        metrics = scrape(server)
        taken = run_cli(
            "serve", grpc_addr="127.0.0.1:0", metrics_addr=server.listening["metrics_addr"]
        )
        assert "s3cr3t" not in server.output() + str(metrics)

    counted = {
        name.removeprefix("ibex_context_"): value
        for name, value in metrics.items()
        if value and re.match(r"ibex_context_\w+_(total|count)", name)
    }
    assert counted == {
        'calls_total{code="OK",method="AssembleContext"}': 1,
        'calls_total{code="INVALID_ARGUMENT",method="AssembleContext"}': 1,
        'calls_total{code="UNIMPLEMENTED",method="unknown"}': 1,
        'calls_total{code="OK",method="InjectDirective"}': 1,
        'call_seconds_count{method="AssembleContext"}': 2,
        'call_seconds_count{method="unknown"}': 1,
        'call_seconds_count{method="InjectDirective"}': 1,
        'refusals_total{reason="INVALID_FIELD"}': 1,
        'warnings_total{warning="unknown_model"}': 1,
        'warnings_total{warning="unknown_mode"}': 1,
        "token_limit_count": 1,
        "tokens_saved_total": reply.edits[0].tokens_saved,
        'edits_total{action="dropped"}': 1,
        'count_cache_total{result="miss"}': 1,
        "prompt_tokens_count": 1,
        "memories_dropped_total": 2,
        "messages_dropped_total": 1,
        'directives_total{observed="no",result="none",route="none"}': 2,
        'prompts_total{family="other",observed="no",route="none"}': 1,
        'prompts_trimmed_total{family="other",observed="no",route="none"}': 1,
        'tokens_total{family="other",fate="sent",observed="no",route="none"}': reply.tokens_used,
        'tokens_total{family="other",fate="trimmed",observed="no",route="none"}': reply.edits[
            0
        ].tokens_saved,
    }
    assert metrics["ibex_context_prompt_tokens_sum"] == reply.tokens_used
    [line] = taken.stderr.splitlines()
    assert "IBEX_CONTEXT_METRICS_ADDR" in line


def test_there_is_no_http_port_by_default(server):
    assert "metrics_addr" not in server.listening


def test_ids_come_from_the_request_or_else_from_headers(server):
    headers = [("x-request-id", "from-header"), ("traceparent", f"00-{TRACE}-{SPAN}-01")]
    server.inject(metadata=headers)
    assert server.logged(request_id="from-header", trace_id=TRACE, span_id=SPAN)
    server.assemble(metadata=headers, request_id="from-request", trace_id="t")
    assert server.logged(request_id="from-request", trace_id="t")
    server.inject(metadata=[("traceparent", "junk")], request_id="no-trace")
    assert "trace_id" not in server.logged(request_id="no-trace")


def test_every_series_exists_from_start_up_and_the_log_says_what_was_trimmed():
    history = [{"role": role, "content": "word " * 200} for role in ["user", "assistant"] * 9]
    body = json.dumps({"model": "openai/gpt-5.6-2026-12-01", "messages": history})
    with Server(metrics_addr="127.0.0.1:0") as server:
        at_start = scrape(server).keys()
        refusal(server.prepare, body="")
        reply = server.prepare(body=body, max_input_tokens=1000, mode="?", request_id="r")
        line = server.logged(request_id="r")
        assert scrape(server).keys() == at_start
    assert (line["model_entry"], line["token_limit"]) == ("gpt-5.6", 1000)
    assert line["tokens_saved"] == sum(edit.tokens_saved for edit in reply.edits) > 0
    assert line["messages_dropped"] == len(reply.edits)


def test_the_directive_is_absent_only_if_the_model_needed_it(server):
    calls = {"absent": ("gemma-2-9b", []), "none": ("gemini-2.5-flash-preview-tts", [])}
    calls["present"] = "gpt-4o", [{"role": "user", "content": "Hi"}]
    for fate, (model, messages) in calls.items():
        body = json.dumps({"model": model, "messages": messages})
        server.prepare(body=body, directive="D", request_id=f"fate-{fate}")
        assert server.logged(request_id=f"fate-{fate}")["directive"] == fate
